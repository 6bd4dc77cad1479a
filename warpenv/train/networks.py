"""The built-in model: the schema's encoder, then an actor and a critic of dense layers."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator
from torch import Tensor, nn

from warpenv.schema import Observation
from warpenv.train.central import encoder_before_dense, repeated
from warpenv.train.layers import MLP, Dense, quick_tanh
from warpenv.train.memory import MEMORIES

Width = Annotated[int, Field(ge=1, le=16_384)]
# What the outputs mean. The algorithm chooses it. Only the first comes with a critic.
Head = Literal["actor_critic", "q_values", "squashed_gaussian"]


class NetworkSettings(BaseModel):
    """The settings of a group that shape its network."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    hidden: tuple[Width, ...] = (64, 64)  # widths of the hidden layers
    activation: Literal["tanh", "relu"] = "tanh"
    layer_norm: bool = False  # normalise each hidden layer before its activation
    memory: Literal["none", "gru", "mingru", "lstm"] = "none"  # a recurrent layer after the hidden ones
    memory_width: Width = 64
    head_hidden: tuple[Width, ...] = ()  # hidden layers after the trunk, in each head
    shared_trunk: bool = False  # actor and critic share the encoder, the hidden layers and the memory
    share_weights: bool = True  # false gives each agent of the group a network of its own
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


class NetworkConfig(NetworkSettings):
    """What a policy is built from. A checkpoint keeps it with the weights, so playing needs no algorithm."""

    head: Head = "actor_critic"


class Inputs(NamedTuple):
    """What a model is given. Each row is one agent of one replica at one step.

    With `starts`, the rows are (steps, sequences), flattened, and the memories are those before the first
    step, (sequences, size). With `whole_replicas`, each replica's agents are neighbouring rows, in order, and
    `state` has one row for each replica.
    """

    obs: Tensor | Mapping[str, Tensor]  # (rows, *shape), normalised where that was asked for
    agent: Tensor  # (rows,) the agent's index in its group
    state: Any = None  # (rows, *shape) or a dict of such, for a central critic; never when acting
    memory: Tensor | None = None  # (rows, memory_size) for a model that has memory
    critic_memory: Tensor | None = None  # the same for a critic that has a memory of its own
    starts: Tensor | None = None  # (steps, sequences), true where memory is zeroed before the step
    whole_replicas: bool = False
    action: Tensor | None = None  # (rows, values) for a critic of actions
    batch_sizes: tuple[int, ...] | None = None  # in place of `starts`, where sequences are `Packed`


class ModelSpec(NamedTuple):
    """What a model is built for."""

    observation: Observation
    agents: int
    outputs: int  # a logit for each choice, then a mean for each continuous action; or as `config.head` says
    state: Observation | None  # what a central critic sees
    config: NetworkConfig


ModelFactory = Callable[[ModelSpec], nn.Module]


def hidden_layers(widths: Sequence[int], config: NetworkConfig) -> MLP:
    """Layers from `widths[0]` features to `widths[-1]`, with the activation and layer norm of `config`."""

    def layer(inputs: int, outputs: int) -> nn.Module:
        dense = Dense(inputs, outputs, gain=math.sqrt(2))
        return nn.Sequential(dense, nn.LayerNorm(outputs)) if config.layer_norm else dense

    return MLP(widths, layer, quick_tanh if config.activation == "tanh" else torch.relu)


class Trunk(nn.Module):
    """The encoders, joined with the agent's embedding, then the hidden layers, then the memory.

    It gives (rows, output_size). `memory_size` is 0 if it has no memory.
    """

    def __init__(self, spec: ModelSpec, sees_state: bool) -> None:
        super().__init__()
        config = spec.config
        self.encoder, width = encoder_before_dense(spec.observation)
        self.state_encoder, state_width = None, 0
        if sees_state and spec.state:
            self.state_encoder, state_width = encoder_before_dense(spec.state)
        self.embedding = nn.Embedding(spec.agents, config.agent_embedding) if config.agent_embedding else None
        self.input_widths = [width, state_width, config.agent_embedding]
        self.layers = hidden_layers([sum(self.input_widths), *config.hidden], config)
        self.memory, self.memory_size, self.output_size = None, 0, self.layers.output_size
        if config.memory != "none":
            self.memory = MEMORIES[config.memory](self.layers.output_size, config.memory_width)
            self.memory_size, self.output_size = self.memory.size, self.memory.width

    def forward(self, inputs: Inputs) -> Tensor:
        return self.recur(inputs)[0]

    def recur(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """The features, and the memory after each row: (rows, memory_size), or None without any.

        Raises ValueError if it has memory and `inputs` has none.
        """
        features = self._hidden(inputs)
        if self.memory is None:
            return features, None
        if inputs.memory is None:
            raise ValueError("a network with memory needs `Inputs.memory`: train it on sequences, not rows")
        if inputs.batch_sizes is not None:
            return self.memory.packed(features, inputs.memory, inputs.batch_sizes)
        return self.memory(features, inputs.memory, inputs.starts)

    def _hidden(self, inputs: Inputs) -> Tensor:
        own = [self.encoder(inputs.obs)]
        if self.embedding is not None:
            own.append(self.embedding(inputs.agent))
        if self.state_encoder is None:
            return self.layers(_joined(own))
        state = self.state_encoder(inputs.state)
        if not self.layers:
            state = repeated(state, len(own[0]) // len(state))
            return self.layers(_joined([own[0], state, *own[1:]]))
        return self.layers((_joined(own), state), apply_first=self._with_state_of_replica)

    def _with_state_of_replica(self, layer: Any, parts: tuple[Tensor, Tensor]) -> Tensor:
        """The first layer on (own, state), joined. The state's share is computed once for each replica."""
        own, state = parts
        has_norm = isinstance(layer, nn.Sequential)
        dense = layer[0] if has_norm else layer
        for_obs, for_state, for_embedding = dense.matrix().split(self.input_widths)
        by_replica = torch.addmm(dense.bias, state, for_state)
        by_agent = (own @ torch.cat([for_obs, for_embedding])).unflatten(0, (len(state), -1))
        total = (by_agent + by_replica[:, None]).flatten(0, 1)
        return layer[1](total) if has_norm else total


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


class ActorCritic(nn.Module):
    """Gives (rows, outputs) for the action distribution and (rows,) values. A user's model does the same.

    For a head that comes without a critic, it has only `actor` and `recur`.
    """

    takes_sequences = takes_whole_replicas = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        config = spec.config
        self.actor_trunk = Trunk(spec, sees_state=False)
        has_critic = config.head == "actor_critic"
        self.critic_trunk = Trunk(spec, sees_state=True) if has_critic and not config.shared_trunk else None
        self.memory_size = self.actor_trunk.memory_size
        self.critic_memory_size = 0 if self.critic_trunk is None else self.critic_trunk.memory_size
        self.actor_layers = hidden_layers([self.actor_trunk.output_size, *config.head_hidden], config)
        self.actor_head = Dense(self.actor_layers.output_size, spec.outputs, gain=0.01)
        if has_critic:
            critic_features = (self.critic_trunk or self.actor_trunk).output_size
            self.critic_layers = hidden_layers([critic_features, *config.head_hidden], config)
            self.critic_head = Dense(self.critic_layers.output_size, 1, gain=1.0)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        features = self.actor_trunk(inputs)
        values = self._values(features) if self.critic_trunk is None else self.critic(inputs)
        return self._outputs(features), values

    def actor(self, inputs: Inputs) -> Tensor:
        """The (rows, outputs) alone."""
        return self.recur(inputs)[0]

    def critic(self, inputs: Inputs) -> Tensor:
        """The (rows,) values alone."""
        return self.recur_critic(inputs)[0]

    def recur(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the actor's memory after each row."""
        features, memories = self.actor_trunk.recur(inputs)
        return self._outputs(features), memories

    def recur_critic(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """The values, and the memory that the critic reads, after each row."""
        if self.critic_trunk is None:
            features, memories = self.actor_trunk.recur(inputs)
        else:
            features, memories = self.critic_trunk.recur(inputs._replace(memory=inputs.critic_memory))
        return self._values(features), memories

    def _outputs(self, features: Tensor) -> Tensor:
        return self.actor_head(self.actor_layers(features))

    def _values(self, features: Tensor) -> Tensor:
        return self.critic_head(self.critic_layers(features)).squeeze(-1)
