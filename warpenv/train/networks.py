"""The built-in model: the schema's encoder, then an actor and a critic of dense layers."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from warpenv.schema import Observation
from warpenv.train.encoders import build_encoder
from warpenv.train.runs.config import NetworkConfig

TENSOR_CORE_TILE = 8


class Inputs(NamedTuple):
    """What a model is given. Each row is one agent of one replica at one step."""

    obs: Tensor | Mapping[str, Tensor]  # (rows, *shape), normalised where that was asked for
    agent: Tensor  # (rows,) the agent's index in its group
    state: Tensor | None = None  # (rows, *shape) for a central critic, never when acting


class ModelSpec(NamedTuple):
    """What a model is built for."""

    observation: Observation
    agents: int
    outputs: int  # a logit for each choice, then a mean for each continuous action
    state: Observation | None  # what a central critic sees
    config: NetworkConfig


class _Tanh(torch.autograd.Function):
    """tanh as 2σ(2x) - 1: on some CPUs torch's own is ten times slower than its sigmoid."""

    @staticmethod
    def values(x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() and x.dtype == torch.bfloat16:
            # Lambert's continued fraction needs no exponential, and is right to 1e-4: finer than bfloat16.
            y = x.float().clamp(-4.97, 4.97)
            q = y * y
            above, below = 135135 + q * (17325 + q * (378 + q)), 135135 + q * (62370 + q * (3150 + q * 28))
            return (y * above / below).bfloat16()
        return torch.rsub((x + x).sigmoid_(), -1, alpha=-2)

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = _Tanh.values(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


def tanh(x: Tensor) -> Tensor:
    if x.is_cuda:
        return x.tanh()
    return _Tanh.apply(x) if x.requires_grad else _Tanh.values(x)


class Dense(nn.Module):
    """A linear layer with orthogonal weights, laid out for narrow inputs and outputs."""

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.outputs, self.widens = outputs, inputs <= outputs
        self.padded = False  # set by the policy, for bfloat16 on a GPU
        # With the shorter side as rows, the product for the weights' gradient is several times faster.
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(sorted((inputs, outputs))), gain))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight if self.widens else self.weight.T
        more_in, more_out = -weight.shape[0] % TENSOR_CORE_TILE, -self.outputs % TENSOR_CORE_TILE
        if not self.padded or not (more_in or more_out):
            return torch.addmm(self.bias, x, weight)
        x = F.pad(x, (0, more_in)) if more_in else x
        y = torch.addmm(F.pad(self.bias, (0, more_out)), x, F.pad(weight, (0, more_out, 0, more_in)))
        return y[:, : self.outputs]


class Trunk(nn.Module):
    """Encoders, joined with the agent's embedding, and the hidden layers."""

    def __init__(self, spec: ModelSpec, sees_state: bool) -> None:
        super().__init__()
        self.encoder, width = _encoder(spec.observation)
        self.state_encoder, state_width = _encoder(spec.state) if sees_state and spec.state else (None, 0)
        self.sees_state = state_width > 0
        embedding = spec.config.agent_embedding
        self.embedding = nn.Embedding(spec.agents, embedding) if embedding else None
        widths = [width + state_width + embedding, *spec.config.hidden]
        self.layers = nn.ModuleList(Dense(*ends, gain=2**0.5) for ends in pairwise(widths))
        self.activation = tanh if spec.config.activation == "tanh" else torch.relu
        self.output_size = widths[-1]

    def forward(self, inputs: Inputs) -> Tensor:
        parts: list[Any] = [inputs.obs if self.encoder is None else self.encoder(inputs.obs)]
        if self.sees_state:
            parts.append(inputs.state if self.state_encoder is None else self.state_encoder(inputs.state))
        if self.embedding is not None:
            parts.append(self.embedding(inputs.agent))
        x = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        for layer in self.layers:
            x = self.activation(layer(x))
        return x


def _encoder(observation: Observation) -> tuple[nn.Module | None, int]:
    """A flat encoder only scales and shifts, which the first dense layer can do, so it is left out."""
    encoder = build_encoder(observation)
    return None if encoder.flat else encoder, encoder.output_size


class ActorCritic(nn.Module):
    """Gives (rows, outputs) for the action distribution and (rows,) values. A user's model does the same."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.actor_trunk = Trunk(spec, sees_state=False)
        self.critic_trunk = None if spec.config.shared_trunk else Trunk(spec, sees_state=True)
        self.actor_head = Dense(self.actor_trunk.output_size, spec.outputs, gain=0.01)
        self.critic_head = Dense((self.critic_trunk or self.actor_trunk).output_size, 1, gain=1.0)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        features = self.actor_trunk(inputs)
        critic_features = features if self.critic_trunk is None else self.critic_trunk(inputs)
        return self.actor_head(features), self.critic_head(critic_features).squeeze(-1)

    def actor(self, inputs: Inputs) -> Tensor:
        return self.actor_head(self.actor_trunk(inputs))

    def critic(self, inputs: Inputs) -> Tensor:
        return self.critic_head((self.critic_trunk or self.actor_trunk)(inputs)).squeeze(-1)
