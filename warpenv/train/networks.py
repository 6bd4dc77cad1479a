"""The built-in model: the schema's encoder, then an actor and a critic of dense layers."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator
from torch import Tensor, nn

from warpenv.schema import Observation
from warpenv.train.encoders import build_encoder
from warpenv.train.layers import MLP, Dense, quick_tanh

Width = Annotated[int, Field(ge=1, le=16_384)]


class NetworkConfig(BaseModel):
    """What a policy is built from. A checkpoint keeps it beside the weights."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    hidden: tuple[Width, ...] = (64, 64)  # widths of the hidden layers
    activation: Literal["tanh", "relu"] = "tanh"
    shared_trunk: bool = False  # actor and critic share the encoder and hidden layers
    agent_embedding: Width | Literal[0] = 0  # width of an embedding of the agent's index
    central_critic: bool = False  # the critic also sees the whole replica
    normalise_observations: bool = True
    normalise_values: bool = True
    initial_std: PositiveFloat = 0.6  # of continuous actions, in half-widths of the range
    model: str | None = None  # `module:factory` of your own torch model

    @model_validator(mode="after")
    def _check_trunk(self) -> Self:
        if self.shared_trunk and self.central_critic:
            raise ValueError("a central critic cannot share its trunk with the actor")
        return self


class Inputs(NamedTuple):
    """What a model is given. Each row is one agent of one replica at one step."""

    obs: Tensor | Mapping[str, Tensor]  # (rows, *shape), normalised where that was asked for
    agent: Tensor  # (rows,) the agent's index in its group
    state: Tensor | None = None  # (rows, *shape) for a central critic, never when acting
    memory: Tensor | None = None  # (rows, memory_size) for a model that has memory


class ModelSpec(NamedTuple):
    """What a model is built for."""

    observation: Observation
    agents: int
    outputs: int  # a logit for each choice, then a mean for each continuous action
    state: Observation | None  # what a central critic sees
    config: NetworkConfig


ModelFactory = Callable[[ModelSpec], nn.Module]


class Trunk(nn.Module):
    """The encoders, joined with the agent's embedding, and the hidden layers. Gives (rows, output_size)."""

    def __init__(self, spec: ModelSpec, sees_state: bool) -> None:
        super().__init__()
        config = spec.config
        self.encoder, width = _encoder(spec.observation)
        self.state_encoder, state_width = _encoder(spec.state) if sees_state and spec.state else (None, 0)
        self.sees_state = state_width > 0
        self.embedding = nn.Embedding(spec.agents, config.agent_embedding) if config.agent_embedding else None
        widths = [width + state_width + config.agent_embedding, *config.hidden]
        activation = quick_tanh if config.activation == "tanh" else torch.relu
        self.layers = MLP(widths, partial(Dense, gain=math.sqrt(2)), activation)
        self.output_size = self.layers.output_size

    def forward(self, inputs: Inputs) -> Tensor:
        parts: list[Any] = [inputs.obs if self.encoder is None else self.encoder(inputs.obs)]
        if self.sees_state:
            parts.append(inputs.state if self.state_encoder is None else self.state_encoder(inputs.state))
        if self.embedding is not None:
            parts.append(self.embedding(inputs.agent))
        return self.layers(parts[0] if len(parts) == 1 else torch.cat(parts, -1))


def _encoder(observation: Observation) -> tuple[nn.Module | None, int]:
    """A flat encoder only scales and shifts, which the first dense layer can do, so it is left out."""
    encoder = build_encoder(observation)
    return (None if encoder.flat else encoder), encoder.output_size


class ActorCritic(nn.Module):
    """Gives (rows, outputs) for the action distribution and (rows,) values. A user's model does the same."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.actor_trunk = Trunk(spec, sees_state=False)
        self.critic_trunk = None if spec.config.shared_trunk else Trunk(spec, sees_state=True)
        self.actor_head = Dense(self.actor_trunk.output_size, spec.outputs, gain=0.01)
        self.critic_head = Dense(self._trunk_of_critic().output_size, 1, gain=1.0)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        features = self.actor_trunk(inputs)
        critic_features = features if self.critic_trunk is None else self.critic_trunk(inputs)
        return self.actor_head(features), self.critic_head(critic_features).squeeze(-1)

    def actor(self, inputs: Inputs) -> Tensor:
        """The (rows, outputs) alone."""
        return self.actor_head(self.actor_trunk(inputs))

    def critic(self, inputs: Inputs) -> Tensor:
        """The (rows,) values alone."""
        return self.critic_head(self._trunk_of_critic()(inputs)).squeeze(-1)

    def _trunk_of_critic(self) -> Trunk:
        return self.actor_trunk if self.critic_trunk is None else self.critic_trunk
