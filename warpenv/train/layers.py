"""The linear layers and activations that encoders are made of."""

import copy
import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

INITS = ("gaussian", "uniform")
AnyModule = TypeVar("AnyModule", bound=nn.Module)


def _sigmoid_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": F.elu,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "gelu": _sigmoid_gelu,
}


def kaiming_(layer: nn.Linear | nn.Conv2d, init: str) -> None:
    """Draw weights of variance 2 / fan-in, from a Gaussian or uniformly, and zero the biases."""
    if layer.weight.numel():
        draw = {"gaussian": nn.init.kaiming_normal_, "uniform": nn.init.kaiming_uniform_}[init]
        draw(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Linear(nn.Linear):
    """A linear layer with Kaiming weights. It may have no inputs, as after a Null."""

    def __init__(self, inputs: int, outputs: int, init: str) -> None:
        self.init = init
        super().__init__(inputs, outputs)

    def reset_parameters(self) -> None:
        kaiming_(self, self.init)


class CompressedLinear(nn.Module):
    """A frozen linear layer that keeps each weight in 16 bits, as a whole number of its row's step."""

    levels: Tensor
    step: Tensor
    bias: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach().float()
        step = torch.linalg.vector_norm(weight, math.inf, dim=1, keepdim=True) / torch.iinfo(torch.int16).max
        step.clamp_(min=torch.finfo(torch.float32).tiny)
        self.register_buffer("levels", (weight / step).round().to(torch.int16))
        self.register_buffer("step", step)
        self.register_buffer("bias", None if layer.bias is None else layer.bias.detach().float())

    @property
    def weight(self) -> Tensor:
        return self.levels * self.step

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


def compressed(network: AnyModule) -> AnyModule:
    """A copy of a trained network for inference, whose linear layers take half the memory.

    Each weight moves by about 1/65,534 of the largest in its row at most. Nothing in the copy trains.
    """
    network = copy.deepcopy(network).requires_grad_(False).eval()
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear) and layer.in_features:
                setattr(parent, name, CompressedLinear(layer))
    return network
