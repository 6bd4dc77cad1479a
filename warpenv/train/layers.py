"""The linear layers, activations and stacks of them that networks are made of."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Callable[[Tensor], Tensor]
AnyModule = TypeVar("AnyModule", bound=nn.Module)

INITS = ("gaussian", "uniform")
TENSOR_CORE_TILE = 8  # a GPU's bfloat16 products are fastest on multiples of this
FEW_OUTPUTS = 48  # with at most this many, a CPU's product is up to twice as fast with the rows innermost
_MINUS_ONE = torch.tensor(-1.0, device="cpu")


def _sigmoid_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


ACTIVATIONS: dict[str, Activation] = {
    "elu": F.elu,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "gelu": _sigmoid_gelu,
}


def quick_tanh(x: Tensor) -> Tensor:
    """tanh, up to rounding. On some CPUs torch's own is ten times slower than its sigmoid."""
    if x.is_cuda:
        return x.tanh()
    if x.requires_grad:
        return _QuickTanh.apply(x)
    return _TanhOfMembers.apply(x) if _may_learn_in_vmap(x) else _tanh_values(x)


def _may_learn_in_vmap(tensor: Tensor) -> bool:
    """`torch.vmap` hides whether a tensor needs a gradient. The compiler has its own ways to a quick one."""
    return not tensor.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling()


def quick_tanh_(x: Tensor) -> Tensor:
    """The same in place, on a CPU and without a gradient."""
    return torch.add(_MINUS_ONE, x.add_(x).sigmoid_(), alpha=2, out=x)


def _tanh_values(x: Tensor) -> Tensor:
    if torch.compiler.is_compiling() and x.dtype == torch.bfloat16:
        # Lambert's continued fraction needs no exponential, and is right to 1e-4: finer than bfloat16.
        y = x.float().clamp(-4.97, 4.97)
        square = y * y
        numerator = 135135 + square * (17325 + square * (378 + square))
        denominator = 135135 + square * (62370 + square * (3150 + square * 28))
        return (y * numerator / denominator).bfloat16()
    sigmoid = (x + x).sigmoid_()
    return torch.add(_MINUS_ONE, sigmoid, alpha=2)  # 2 σ(2x) - 1, in one pass


class _QuickTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = _tanh_values(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


class _TanhOfMembers(torch.autograd.Function):
    """Calls `quick_tanh` outside `torch.vmap`, so that its gradient takes one pass and not three."""

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return _tanh_values(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int], x: Tensor) -> tuple[Tensor, int]:
        return quick_tanh(x), in_dims[0]


class _FewOutputsOfMembers(torch.autograd.Function):
    """x Wᵀ under `torch.vmap`, whose own gradient has layouts that a CPU takes four times as long over."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return (weight @ x.T).T

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return gradient @ weight, gradient.T @ x


def kaiming_(layer: nn.Linear | nn.Conv2d, init: str) -> None:
    """Draw weights of variance 2 / fan-in, from a Gaussian or uniformly, and zero the biases."""
    if layer.weight.numel():
        draw = {"gaussian": nn.init.kaiming_normal_, "uniform": nn.init.kaiming_uniform_}[init]
        draw(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Linear(nn.Linear):
    """An encoder's linear layer, with Kaiming weights. It may have no inputs, as after a Null."""

    def __init__(self, inputs: int, outputs: int, init: str) -> None:
        self.init = init
        super().__init__(inputs, outputs)

    def reset_parameters(self) -> None:
        kaiming_(self, self.init)


class Dense(nn.Module):
    """A policy's linear layer, from (rows, inputs) to (rows, outputs), with orthogonal weights.

    `weight` has its shorter side first, since the product for its gradient is then several times faster.
    """

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.padded = False  # set by the policy, for bfloat16 on a GPU
        weight = torch.empty(min(inputs, outputs), max(inputs, outputs))
        self.weight = nn.Parameter(nn.init.orthogonal_(weight, gain))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def matrix(self) -> Tensor:
        """The weights as (inputs, outputs)."""
        return self.weight if self.inputs <= self.outputs else self.weight.mT

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and self.outputs <= FEW_OUTPUTS and self.outputs < self.inputs:
            if _may_learn_in_vmap(self.weight) and not torch.is_autocast_enabled("cpu"):
                return _FewOutputsOfMembers.apply(x, self.weight) + self.bias
            if self.outputs > 1:
                return torch.addmm(self.bias[:, None], self.weight, x.T).T
        more_inputs = -self.inputs % TENSOR_CORE_TILE
        more_outputs = -self.outputs % TENSOR_CORE_TILE
        if not self.padded or not (more_inputs or more_outputs):
            return torch.addmm(self.bias, x, self.matrix())
        x = F.pad(x, (0, more_inputs)) if more_inputs else x
        bias = F.pad(self.bias, (0, more_outputs))
        matrix = F.pad(self.matrix(), (0, more_outputs, 0, more_inputs))
        return torch.addmm(bias, x, matrix)[:, : self.outputs]


class MLP(nn.ModuleList):
    """Linear layers from `widths[0]` features to `widths[-1]`, each followed by the activation.

    `make_layer(inputs, outputs)` builds one layer. With a single width there is no layer at all.
    """

    def __init__(
        self, widths: Sequence[int], make_layer: Callable[[int, int], nn.Module], activation: Activation
    ) -> None:
        super().__init__(make_layer(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.activation, self.output_size = activation, widths[-1]

    def forward(self, x: Any, apply_first: Callable[[nn.Module, Any], Tensor] | None = None) -> Tensor:
        """`apply_first(layer, x)` stands in for the first layer's call, so an encoder can fold into it."""
        for depth, layer in enumerate(self):
            x = apply_first(layer, x) if depth == 0 and apply_first is not None else layer(x)
            x = self.activation(x)
        return x


def lookup(table: Tensor, indices: Tensor) -> Tensor:
    """The rows of a (rows, width) table at `indices`: (*indices.shape, width)."""
    if not table.is_cpu:
        return F.embedding(indices, table)
    # On a CPU the gradient of this takes 0.4 times as long as that of `embedding`.
    width = table.shape[-1]
    return table.gather(0, indices.long().reshape(-1, 1).expand(-1, width)).view(*indices.shape, width)


class CompressedLinear(nn.Module):
    """A frozen linear layer that keeps each weight in 16 bits, as a whole number of its row's step.

    `weight` is (outputs, inputs), and `bias` is (outputs,) or None. An axis of members may come first.
    """

    levels: Tensor
    step: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        weight = weight.detach().float().contiguous()
        largest = torch.linalg.vector_norm(weight, math.inf, dim=-1, keepdim=True)
        step = (largest / torch.iinfo(torch.int16).max).clamp_(min=torch.finfo(torch.float32).tiny)
        self.register_buffer("levels", (weight / step).round().to(torch.int16))
        self.register_buffer("step", step)
        self.register_buffer("bias", None if bias is None else bias.detach().float())

    @property
    def weight(self) -> Tensor:
        """The weights in float32, (outputs, inputs)."""
        return self.levels * self.step

    def matrix(self) -> Tensor:
        """The weights as (inputs, outputs), as `Dense` gives them."""
        return self.weight.T

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


def compressed(network: AnyModule) -> AnyModule:
    """A copy of a trained encoder, policy or other module, whose linear layers take half the memory.

    Each weight moves by about 1/65,534 of the largest in its row at most. Nothing in the copy trains.
    """
    return _with_compressed_layers(copy.deepcopy(network).requires_grad_(False)).eval()


def _with_compressed_layers(module: Any) -> Any:
    if isinstance(module, nn.Linear) and module.in_features:
        return CompressedLinear(module.weight, module.bias)
    if isinstance(module, Dense) and module.inputs:
        return CompressedLinear(module.matrix().mT, module.bias)
    for name, child in module.named_children():
        setattr(module, name, _with_compressed_layers(child))
    return module
