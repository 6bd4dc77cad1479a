"""The network of one group's policy: normalisers, a model, and the distribution over its actions."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from warpenv import schema
from warpenv.policies import GroupActions
from warpenv.schema import Element
from warpenv.sim.simulator import Simulator
from warpenv.train.distributions import Action, ActionDistribution
from warpenv.train.layers import Dense
from warpenv.train.networks import ActorCritic, Inputs, ModelFactory, ModelSpec, NetworkConfig
from warpenv.train.normalisers import Normaliser, RunningMoments

MAX_JOINED_STATE = 16_384  # values; beyond it a central critic needs the environment's own global state


def central_state(sim: Simulator) -> Element:
    """What a central critic sees: the global state, or else every agent's observation, end to end.

    Raises ValueError where those observations are not all vectors, or are too many values.
    """
    if sim.global_state is not None:
        return sim.global_state
    sizes = [
        group.observation.size * group.size
        for group in sim.groups.values()
        if isinstance(group.observation, Element) and group.observation.nestable
    ]
    if len(sizes) < len(sim.groups) or sum(sizes) > MAX_JOINED_STATE:
        raise ValueError(
            "central_critic needs an environment with a global state, or with vector observations "
            f"of at most {MAX_JOINED_STATE:,} values over all its agents"
        )
    return schema.Continuous(sum(sizes))


class PolicyNetwork(nn.Module):
    """The weights and normalisers of the group `name`. Its methods work on rows, and draw nothing.

    `model` builds a model in place of `ActorCritic`. A mask is (rows, choices), or None to allow everything.
    Outputs of the wrong shape from the model are a ValueError.
    """

    centre: Tensor  # of each continuous action's range
    half_width: Tensor

    def __init__(
        self, sim: Simulator, name: str, config: NetworkConfig, model: ModelFactory | None = None
    ) -> None:
        super().__init__()
        group = sim.groups[name]
        self.name, self.config, self.group = name, config, group
        self.actions, self.agents = group.actions, group.size
        self.outputs = self.actions.num_choices + self.actions.num_continuous

        state = central_state(sim) if config.central_critic else None
        spec = ModelSpec(group.observation, group.size, self.outputs, state, config)
        self.own_model = model is not None
        built: Any = ActorCritic(spec) if model is None else model(spec)
        self.model: Any = built
        self.memory_size: int = built.memory_size if self._model_has("recur") else 0

        self.observation_normaliser = Normaliser(group.observation if config.normalise_observations else None)
        self.state_normaliser = Normaliser(state if config.normalise_observations else None)
        self.value_moments = RunningMoments()

        low, high = torch.tensor(self.actions.low), torch.tensor(self.actions.high)
        self.log_std = nn.Parameter(torch.full_like(low, math.log(config.initial_std))) if len(low) else None
        self.register_buffer("centre", low / 2 + high / 2, persistent=False)
        self.register_buffer("half_width", high / 2 - low / 2, persistent=False)
        self.autocasts = False
        self.to(sim.device).eval()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.centre.device

    def use_bfloat16(self, pad_layers: bool) -> None:
        """Run the model's products in bfloat16. Weights, distributions and losses stay in float32."""
        self.autocasts = True
        for layer in self.modules():
            if isinstance(layer, Dense):
                layer.padded = pad_layers

    def forward(self, inputs: Inputs, mask: Tensor | None) -> tuple[ActionDistribution, Tensor]:
        """The distribution over actions, and the (rows,) values in the critic's own, normalised, units."""
        with self._precision():
            outputs, values = self.model(self._normalised(inputs))
        rows = inputs.agent.shape[0]
        return self._distribution(outputs, mask, rows), values.float().reshape(rows)

    def decide(self, inputs: Inputs, mask: Tensor | None) -> tuple[ActionDistribution, Tensor | None]:
        """The distribution over actions, and the next memory: (rows, memory_size), or None without any."""
        inputs, memory = self._normalised(inputs), None
        with self._precision(acting=True):
            if self.memory_size:
                outputs, memory = self.model.recur(inputs)
            elif self._model_has("actor"):
                outputs = self.model.actor(inputs)
            else:
                outputs, _ = self.model(inputs)
        return self._distribution(outputs, mask, inputs.agent.shape[0]), memory

    def value(self, inputs: Inputs) -> Tensor:
        """Expected discounted returns, (rows,), in the units of the reward."""
        inputs = self._normalised(inputs)
        with self._precision():
            values = self.model.critic(inputs) if self._model_has("critic") else self.model(inputs)[1]
        return self.value_moments.restore(values.float().reshape(inputs.agent.shape))

    def for_simulator(self, action: Action) -> GroupActions:
        """An action with any leading axes, laid out and scaled as `Simulator.step` takes it."""
        parts = dict(action)
        if len(self.actions.branches) == 1:
            parts["discrete"] = action["discrete"].squeeze(-1)
        if "continuous" in action:
            parts["continuous"] = torch.addcmul(self.centre, action["continuous"], self.half_width)
        return parts if len(parts) > 1 else next(iter(parts.values()))

    def _model_has(self, method: str) -> bool:
        return hasattr(type(self.model), method)  # on the class, since a layer may be called `actor` too

    def _precision(self, acting: bool = False) -> AbstractContextManager:
        # On a CPU, the casts cost more than they save on the rows of one step.
        if not self.autocasts or (acting and not self.centre.is_cuda):
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def _normalised(self, inputs: Inputs) -> Inputs:
        state = None if inputs.state is None else self.state_normaliser(inputs.state)
        return Inputs(self.observation_normaliser(inputs.obs), inputs.agent, state, inputs.memory)

    def _distribution(self, outputs: Tensor, mask: Tensor | None, rows: int) -> ActionDistribution:
        if outputs.shape != (rows, self.outputs):
            raise ValueError(
                f"the model of {self.name!r} must give outputs of shape (rows, {self.outputs}); "
                f"for {rows} rows it gave {tuple(outputs.shape)}"
            )
        return ActionDistribution(outputs.float(), mask, self.log_std, self.actions)
