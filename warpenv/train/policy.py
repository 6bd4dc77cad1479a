"""One group's policy: normalisers, a model, and the distribution over its actions."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from warpenv import schema
from warpenv.schema import Actions, Element, Observation
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.train.distributions import MaskedMultiCategorical
from warpenv.train.networks import ActorCritic, Dense, Inputs, ModelSpec
from warpenv.train.normalisers import RunningMoments
from warpenv.train.runs.config import NetworkConfig

Parts = Tensor | Mapping[str, Tensor]
Action = dict[str, Tensor]  # "discrete" (..., branches) and "continuous" (..., n), whichever the group has
ModelFactory = Callable[[ModelSpec], nn.Module]

MAX_DEVIATIONS = 10.0  # where a normalised observation is clipped
MAX_JOINED_STATE = 16_384  # values; beyond it a central critic needs the environment's own global state


def each_part(parts: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Apply a function to a tensor, or to each tensor of a dict."""
    if isinstance(parts, Tensor):
        return function(parts)
    return {name: function(part) for name, part in parts.items()}


def central_state(sim: Simulator) -> Element:
    """What a central critic sees: the global state, or else every agent's observation, end to end."""
    if sim.global_state is not None:
        return sim.global_state
    seen = [(group.observation, group.size) for group in sim.groups.values()]
    sizes = [each.size * agents for each, agents in seen if isinstance(each, Element) and each.nestable]
    size = sum(sizes)
    if len(sizes) < len(seen) or size > MAX_JOINED_STATE:
        raise ValueError(
            "central_critic needs an environment with a global state, or with vector observations "
            f"of at most {MAX_JOINED_STATE:,} values over all its agents"
        )
    return schema.Continuous(size)


def _measured_columns(element: Element) -> np.ndarray:
    """Which values may be standardised: numbers outside Sets and Ors, whose encoders read flags."""
    if isinstance(element, schema.And | schema.Encoding | schema.Array) and element.size:
        columns = np.concatenate([_measured_columns(part) for part in element.parts])
        return np.tile(columns, element.size // len(columns))
    return np.full(element.size, isinstance(element, schema.Continuous))


class _VectorNormaliser(nn.Module):
    measured: Tensor

    def __init__(self, measured: np.ndarray) -> None:
        super().__init__()
        self.moments, self.whole = RunningMoments(len(measured)), bool(measured.all())
        self.register_buffer("measured", torch.from_numpy(measured), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        standardised = self.moments(values).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return standardised if self.whole else torch.where(self.measured, standardised, values)


class Normaliser(nn.Module):
    """Standardises the continuous values of an observation. Flags, images and tokens pass unchanged."""

    def __init__(self, observation: Observation | None) -> None:
        super().__init__()
        elements = observation if isinstance(observation, Mapping) else {"": observation}
        columns = {name: _measured_columns(each) for name, each in elements.items() if each and each.nestable}
        self.names = [name for name in columns if columns[name].any()]
        self.vectors: Any = nn.ModuleList(_VectorNormaliser(columns[name]) for name in self.names)

    def forward(self, parts: Any) -> Any:
        if not self.names:
            return parts
        if isinstance(parts, Tensor):
            return self.vectors[0](parts)
        return parts | {name: self.vectors[i](parts[name]) for i, name in enumerate(self.names)}

    def update(self, parts: Any, counted: Tensor) -> None:
        for name, vector in zip(self.names, self.vectors, strict=True):
            vector.moments.update(parts if isinstance(parts, Tensor) else parts[name], counted)


class ActionDistribution:
    """Masked choices on the branches, and independent Gaussians in which ±1 are the ends of each range."""

    def __init__(
        self, outputs: Tensor, mask: Tensor | None, log_std: Tensor | None, actions: Actions
    ) -> None:
        self.rows, self.choices, self.gaussian = len(outputs), None, None
        if log_std is not None:
            outputs, mean = outputs.split([outputs.shape[-1] - len(log_std), len(log_std)], -1)
            self.gaussian = mean, log_std
        if actions.branches:
            self.choices = MaskedMultiCategorical(outputs, mask, actions.branches)

    def draw(self, greedy: bool = False) -> Action:
        action = {}
        if self.choices is not None:
            action["discrete"] = (self.choices.mode() if greedy else self.choices.sample()).view(
                self.rows, -1
            )
        if self.gaussian is not None:
            mean, log_std = self.gaussian
            action["continuous"] = mean if greedy else mean + log_std.exp() * torch.randn_like(mean)
        return action

    def log_prob(self, action: Action) -> Tensor:
        terms = [] if self.choices is None else [self.choices.log_prob(action["discrete"])]
        if self.gaussian is not None:
            mean, log_std = self.gaussian
            deviations = (action["continuous"] - mean) / log_std.exp()
            terms.append(-(0.5 * deviations.square() + log_std + 0.5 * math.log(math.tau)).sum(-1))
        return sum(terms[1:], terms[0])

    def entropy(self) -> Tensor:
        terms = [] if self.choices is None else [self.choices.entropy()]
        if self.gaussian is not None:
            terms.append((self.gaussian[1] + 0.5 * math.log(math.tau * math.e)).sum().expand(self.rows))
        return sum(terms[1:], terms[0])


class Policy(nn.Module):
    """The policy of the group `name`. Its methods work on rows; `play` takes a whole `Step`."""

    centre: Tensor
    half_width: Tensor

    def __init__(
        self, sim: Simulator, name: str, config: NetworkConfig, model: ModelFactory | None = None
    ) -> None:
        super().__init__()
        group = sim.groups[name]
        self.name, self.config, self.actions, self.agents = name, config, group.actions, group.size
        self.own_model = model is not None
        self.outputs = self.actions.num_choices + self.actions.num_continuous
        state = central_state(sim) if config.central_critic else None
        self.model: Any = (model or ActorCritic)(
            ModelSpec(group.observation, group.size, self.outputs, state, config)
        )
        self.observation_normaliser = Normaliser(group.observation if config.normalise_observations else None)
        self.state_normaliser = Normaliser(state if config.normalise_observations else None)
        self.value_moments = RunningMoments()
        low, high = torch.tensor(self.actions.low), torch.tensor(self.actions.high)
        self.log_std = nn.Parameter(torch.full_like(low, math.log(config.initial_std))) if len(low) else None
        self.register_buffer("centre", low / 2 + high / 2, persistent=False)
        self.register_buffer("half_width", high / 2 - low / 2, persistent=False)
        self.autocasts = False
        self.to(sim.device).eval()

    def use_bfloat16(self, pad_layers: bool) -> None:
        """Run the model's products in bfloat16. Weights, distributions and losses stay in float32."""
        self.autocasts = True
        for layer in self.modules():
            if isinstance(layer, Dense):
                layer.padded = pad_layers

    def _precision(self, acting: bool = False) -> AbstractContextManager:
        # On a CPU, the casts cost more than they save on the rows of one step.
        if not self.autocasts or (acting and not self.centre.is_cuda):
            return nullcontext()
        return torch.autocast(self.centre.device.type, torch.bfloat16, cache_enabled=False)

    def _normalised(self, inputs: Inputs) -> Inputs:
        state = None if inputs.state is None else self.state_normaliser(inputs.state)
        return Inputs(self.observation_normaliser(inputs.obs), inputs.agent, state)

    def _distribution(self, outputs: Tensor, mask: Tensor | None, rows: int) -> ActionDistribution:
        if outputs.shape != (rows, self.outputs):
            raise ValueError(
                f"the model of {self.name!r} must give outputs of shape (rows, {self.outputs}); "
                f"for {rows} rows it gave {tuple(outputs.shape)}"
            )
        return ActionDistribution(outputs.float(), mask, self.log_std, self.actions)

    def forward(self, inputs: Inputs, mask: Tensor | None) -> tuple[ActionDistribution, Tensor]:
        """The distribution over actions, and the values in the critic's own, normalised, units."""
        with self._precision():
            outputs, values = self.model(self._normalised(inputs))
        rows = inputs.agent.shape[0]
        return self._distribution(outputs, mask, rows), values.float().reshape(rows)

    def distribution(self, inputs: Inputs, mask: Tensor | None) -> ActionDistribution:
        inputs = self._normalised(inputs)
        with self._precision(acting=True):
            outputs = self.model.actor(inputs) if self._has_part("actor") else self.model(inputs)[0]
        return self._distribution(outputs, mask, inputs.agent.shape[0])

    def value(self, inputs: Inputs) -> Tensor:
        """Expected discounted returns, in the units of the reward."""
        inputs = self._normalised(inputs)
        with self._precision():
            values = self.model.critic(inputs) if self._has_part("critic") else self.model(inputs)[1]
        return self.value_moments.restore(values.float().reshape(inputs.agent.shape))

    def _has_part(self, name: str) -> bool:
        """Whether the model has a method of that name; a layer called `actor` is not one."""
        return hasattr(type(self.model), name)

    def for_simulator(self, action: Action) -> Parts:
        """Actions of shape (envs, agents, ...) as `Simulator.step` takes them."""
        parts = dict(action)
        if len(self.actions.branches) == 1:
            parts["discrete"] = action["discrete"].squeeze(-1)
        if "continuous" in action:
            parts["continuous"] = torch.addcmul(self.centre, action["continuous"], self.half_width)
        return parts if len(parts) > 1 else parts.popitem()[1]

    @torch.no_grad()
    def play(self, step: Step, greedy: bool = False) -> Parts:
        """This group's actions for `Simulator.step`: sampled, or the likeliest. Masks hold either way."""
        envs = len(step.terminated)
        obs = each_part(step.obs[self.name], lambda part: part.flatten(0, 1))
        mask = step.action_mask[self.name].flatten(0, 1) if self.actions.branches else None
        agent = torch.arange(self.agents, device=self.centre.device).repeat(envs)
        action = self.distribution(Inputs(obs, agent), mask).draw(greedy)
        return self.for_simulator(each_part(action, lambda part: part.unflatten(0, (envs, self.agents))))
