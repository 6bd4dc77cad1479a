"""Policies that need no training, for any environment."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from warpenv.declare.environment import Environment
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step

GroupActions = (
    torch.Tensor | Mapping[str, torch.Tensor]
)  # (envs, agents, ...), as `Simulator.step` takes them
Player = Callable[[Step], GroupActions]  # plays one group
PolicyFunction = Callable[[Step], ActionDict]  # plays every group


@dataclass(frozen=True)
class FixedPolicy:
    """How to make a policy for a simulator, and the settings that this simulator must have."""

    build: Callable[[Simulator], PolicyFunction]
    settings: Mapping[str, Any] = field(default_factory=dict)


def random_policy(sim: Simulator) -> PolicyFunction:
    """Uniformly random legal actions, drawn from the simulator's seed."""
    return lambda step: sim.sample_actions()


def constant_policy(sim: Simulator, actions: float | Mapping[str, float]) -> PolicyFunction:
    """One value for every action, or one for each group's (0 for a group left out).

    Where the choice is masked, the branch's first allowed choice is played. Raises ValueError for an unknown
    group, or a value that is not one of a group's choices.
    """
    values = actions if isinstance(actions, Mapping) else dict.fromkeys(sim.groups, actions)
    _require_groups(sim, values)
    players = {name: constant_player(sim, name, values.get(name, 0)) for name in sim.groups}
    return lambda step: {name: play(step) for name, play in players.items()}


def with_groups_played_by(policy: FixedPolicy, others: Mapping[str, FixedPolicy]) -> FixedPolicy:
    """`policy`, except that each group in `others` plays as that policy would play it.

    Building it raises ValueError for an unknown group.
    """
    settings = dict(policy.settings)
    for other in others.values():
        settings |= other.settings

    def build(sim: Simulator) -> PolicyFunction:
        _require_groups(sim, others)
        play, replacements = policy.build(sim), {name: other.build(sim) for name, other in others.items()}
        return lambda step: play(step) | {name: each(step)[name] for name, each in replacements.items()}

    return FixedPolicy(build, settings) if others else policy


def _require_groups(sim: Simulator, names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in sim.groups]:
        raise ValueError(f"no group is named {unknown[0]!r}; the groups are {', '.join(sim.groups)}")


def find_policy(env: Environment, name: str, data: Path | None = None) -> FixedPolicy:
    """`random`, `constant:VALUE`, `constant:GROUP=VALUE,…`, or one that the environment offers.

    `data` is handed to the environment's `fixed_policies`. Raises ValueError for any other name.
    """
    kind, _, text = name.partition(":")
    if name == "random":
        return FixedPolicy(random_policy)
    if kind == "constant":
        try:
            actions = _constants(text)
        except ValueError:
            raise ValueError(f"policy {name!r}: expected constant:VALUE or constant:GROUP=VALUE,…") from None
        return FixedPolicy(lambda sim: constant_policy(sim, actions))
    offered = env.fixed_policies(data)
    if name not in offered:
        known = ", ".join(["random", "constant:VALUE", "constant:GROUP=VALUE,…", *offered])
        raise ValueError(f"no policy is named {name!r}; the policies are {known}")
    return offered[name]


def _constants(text: str) -> float | dict[str, float]:
    if "=" not in text:
        return float(text)
    pairs = (pair.split("=") for pair in text.split(","))
    return {group: float(value) for group, value in pairs}


def random_player(sim: Simulator, name: str) -> Player:
    """Uniformly random legal actions for the group `name`, drawn from the simulator's seed."""
    actions = sim.inputs.empty()
    return lambda step: sim.sample_actions(out=actions)[name]


def constant_player(sim: Simulator, name: str, value: float) -> Player:
    """`constant_policy` for the group `name` alone."""
    actions, agents = sim.groups[name].actions, (sim.num_envs, sim.groups[name].size)
    if not math.isfinite(value):
        raise ValueError(f"the constant action of group {name!r} must be finite, got {value}")
    if actions.branches and value not in range(min(actions.branches)):
        raise ValueError(f"group {name!r} has the choices 0 to {min(actions.branches) - 1}, got {value:g}")
    continuous = torch.full((*agents, actions.num_continuous), float(value), device=sim.device)
    if not actions.branches:
        return lambda step: continuous

    def play(step: Step) -> GroupActions:
        wanted, choices = int(value), []
        for allowed in step.action_mask[name].split(list(actions.branches), -1):
            first_allowed = allowed.byte().argmax(-1)
            choices.append(first_allowed.masked_fill_(allowed[..., wanted], wanted))
        discrete = choices[0] if len(choices) == 1 else torch.stack(choices, -1)
        return {"discrete": discrete, "continuous": continuous} if actions.num_continuous else discrete

    return play
