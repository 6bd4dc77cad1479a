"""What a central critic or a mixer sees of a whole replica, and the encoder of that."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from warpenv import schema
from warpenv.schema import Element, Observation
from warpenv.sim.simulator import Simulator
from warpenv.train.encoders import build_encoder
from warpenv.train.layers import Dense

MAX_JOINED_STATE = 16_384  # values; beyond it, a layer that the agents share narrows each one's observation
AGENT_WIDTH = 64  # of that layer


class EveryObservation(dict[str, Element]):
    """A state that is every agent's observation. Each part is (replicas, agents[key], *shape).

    A key is a group's name, or `GROUP/PART` where the group observes a dict.
    """

    def __init__(self, sim: Simulator) -> None:
        super().__init__()
        self.agents: dict[str, int] = {}
        for name, group in sim.groups.items():
            parts = _by_key({name: group.observation})
            self.update(parts)
            self.agents |= dict.fromkeys(parts, group.size)


def _by_key(by_group: Mapping[str, Any]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for group, seen in by_group.items():
        if isinstance(seen, Mapping):
            parts |= {f"{group}/{name}": part for name, part in seen.items()}
        else:
            parts[group] = seen
    return parts


def central_state(sim: Simulator) -> Observation:
    """The schema of the state: the environment's global state, or else all agents' observations.

    Those are one vector, end to end, if they are vectors of at most `MAX_JOINED_STATE` values in all.
    Otherwise they are an `EveryObservation`.
    """
    if sim.global_state is not None:
        return sim.global_state
    sizes = [
        group.observation.size * group.size
        for group in sim.groups.values()
        if isinstance(group.observation, Element) and group.observation.nestable
    ]
    if len(sizes) < len(sim.groups) or sum(sizes) > MAX_JOINED_STATE:
        return EveryObservation(sim)
    return schema.Continuous(sum(sizes))


def joined_observations(state: Observation | None, obs: Mapping[str, Any]) -> Any:
    """The values of a `central_state` that is no global state, from each group's (replicas, agents, ...)."""
    if isinstance(state, EveryObservation):
        return _by_key(obs)
    return torch.cat([part.flatten(1) for part in obs.values()], -1)


def repeated(state: Any, agents: int) -> Any:
    """A state with a row for each replica, as one with a row for each of their `agents`."""
    if isinstance(state, Tensor):
        return state.repeat_interleave(agents, 0)
    return {key: repeated(part, agents) for key, part in state.items()}


def encoder_before_dense(observation: Observation) -> tuple[nn.Module, int]:
    """The encoder of an observation or a `central_state`, to (rows, width), and that width.

    A flat encoder only scales and shifts, which the dense layer after it can do, so it is left out.
    """
    if isinstance(observation, EveryObservation):
        return _EveryObservationEncoder(observation), AGENT_WIDTH * sum(observation.agents.values())
    encoder = build_encoder(observation)
    return (nn.Identity() if encoder.flat else encoder), encoder.output_size


class _EveryObservationEncoder(nn.Module):
    """Encodes each agent's observation with weights that its group shares, and joins them in order."""

    def __init__(self, state: EveryObservation) -> None:
        super().__init__()
        self.keys = list(state)
        encoders, widths = zip(*map(encoder_before_dense, state.values()), strict=True)
        self.encoders = nn.ModuleList(encoders)
        self.layers = nn.ModuleList(Dense(width, AGENT_WIDTH, gain=math.sqrt(2)) for width in widths)

    def forward(self, state: Mapping[str, Tensor]) -> Tensor:
        parts = []
        for key, encoder, layer in zip(self.keys, self.encoders, self.layers, strict=True):
            by_agent = layer(encoder(state[key].flatten(0, 1))).relu()
            parts.append(by_agent.reshape(len(state[key]), -1))
        return torch.cat(parts, -1)
