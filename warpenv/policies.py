"""Policies that need no training, for any environment."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from warpenv.declare.environment import Environment
from warpenv.declare.spec import Group
from warpenv.seats import Seats, seats_named
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step

GroupActions = (
    torch.Tensor | Mapping[str, torch.Tensor]
)  # (envs, agents, ...), as `Simulator.step` takes them
Player = Callable[[Step], GroupActions]  # plays one group
PolicyFunction = Callable[[Step], ActionDict]  # plays every group
# Writes the actions of some rows, by group, into the actions of all. A row is an agent of a replica.
RowPlayer = Callable[[Step, Mapping[str, torch.Tensor], ActionDict], None]


@dataclass(frozen=True)
class FixedPolicy:
    """How to make a policy for a simulator, and the settings that this simulator must have.

    `build_for_rows` is for a costly policy, which would rather not play the agents that others play.
    """

    build: Callable[[Simulator], PolicyFunction]
    settings: Mapping[str, Any] = field(default_factory=dict)
    build_for_rows: Callable[[Simulator, Iterable[str]], RowPlayer] | None = None  # of those groups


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
    """`policy`, except that each group or seat in `others`, such as `players.1`, is played by that policy.

    Raises ValueError for policies that need different settings. Building it raises ValueError for an unknown
    group or seat, and for one that is named twice.
    """

    def build(sim: Simulator) -> PolicyFunction:
        rest = {name: ~taken for name, taken in seats_named(sim.groups, others).items()}
        return LineUp(sim, [(policy, rest), *zip(others.values(), seats_of(sim.groups, others), strict=True)])

    return FixedPolicy(build, joint_settings([policy, *others.values()])) if others else policy


def seats_of(groups: Mapping[str, Group], names: Iterable[str]) -> list[Seats]:
    """The seats of each name. Raises ValueError for a wrong name, and for an agent that two of them mean."""
    seats = {name: seats_named(groups, [name]) for name in names}
    for group in groups:
        if np.any(sum(each[group] for each in seats.values()) > 1):
            clashing = [name for name, each in seats.items() if each[group].any()]
            raise ValueError(f"an agent is given to two policies, among {', '.join(clashing)}")
    return list(seats.values())


def joint_settings(policies: Iterable[FixedPolicy]) -> dict[str, Any]:
    """The settings of a simulator that all can play. Raises ValueError if two of them need different ones."""
    settings: dict[str, Any] = {}
    for policy in policies:
        for name, value in policy.settings.items():
            if name in settings and not np.array_equal(settings[name], value):
                raise ValueError(
                    f"these policies cannot share a simulator: one needs {name}={settings[name]}, "
                    f"and another {name}={value}"
                )
            settings[name] = value
    return settings


class LineUp:
    """A policy made of several, which each play their own seats: by group, (agents,) or (envs, agents)."""

    def __init__(self, sim: Simulator, seated: Sequence[tuple[FixedPolicy, Seats]]) -> None:
        self._sim = sim
        self._players: list[tuple[RowPlayer, dict[str, torch.Tensor]]] = []
        for policy, seats in seated:
            rows = {name: _rows(sim, chosen) for name, chosen in seats.items() if chosen.any()}
            if rows:
                self._players.append((_row_player(sim, policy, list(rows)), rows))

    def __call__(self, step: Step) -> ActionDict:
        actions = self._sim.inputs.empty()
        for part in self._sim.inputs.flatten(actions):
            part.zero_()
        for player, rows in self._players:
            if any(map(len, rows.values())):
                player(step, rows, actions)
        return actions

    def dismiss(self, replicas: torch.Tensor) -> None:
        """Play no more in the `replicas`, which is bool (envs,). Their actions are 0 from now on."""
        if replicas.any():
            for _, rows in self._players:
                for name, own in rows.items():
                    rows[name] = own[~replicas[own // self._sim.groups[name].size]]


def _rows(sim: Simulator, chosen: np.ndarray) -> torch.Tensor:
    by_replica = np.broadcast_to(chosen, (sim.num_envs, chosen.shape[-1]))
    return torch.tensor(np.flatnonzero(by_replica), device=sim.device)


def _row_player(sim: Simulator, policy: FixedPolicy, groups: Iterable[str]) -> RowPlayer:
    if policy.build_for_rows is not None:
        return policy.build_for_rows(sim, groups)
    play = policy.build(sim)
    return lambda step, rows, actions: put_rows(sim, play(step), rows, actions)


def put_rows(
    sim: Simulator, played: ActionDict, rows: Mapping[str, torch.Tensor], actions: ActionDict
) -> None:
    """Copy some rows, by group, from actions in any form that `sim.step` takes into the `actions` of all."""
    played = sim.inputs.by_group(played)
    _, parts = sim.inputs.pack(actions | {name: played[name] for name in rows}, flags=0)
    for leaf, target, part in zip(sim.inputs.leaves, sim.inputs.flatten(actions), parts, strict=True):
        if (own := rows.get(leaf.path[0])) is not None:
            target.flatten(0, 1)[own] = part.flatten(0, 1)[own].to(target.dtype)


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
        discrete = first_allowed(step.action_mask[name], actions.branches, unless=int(value))
        return {"discrete": discrete, "continuous": continuous} if actions.num_continuous else discrete

    return play


def first_allowed(mask: torch.Tensor, branches: Sequence[int], unless: int = 0) -> torch.Tensor:
    """The first choice that a (..., choices) mask allows on each branch, `unless` it allows that one.

    It is (...) for one branch, and (..., branches) for several.
    """
    choices = [
        allowed.byte().argmax(-1).masked_fill_(allowed[..., unless], unless)
        for allowed in mask.split(list(branches), -1)
    ]
    return choices[0] if len(choices) == 1 else torch.stack(choices, -1)
