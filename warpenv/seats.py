"""Seats: naming some of an environment's agents, and how each fared in a game that is won or lost."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from warpenv.declare.spec import Group

Seats = dict[str, np.ndarray]  # for every group, bool (agents,): the agents that are meant
Returns = Mapping[str, np.ndarray]  # by group: (episodes, agents)

TIE_TOLERANCE = 1e-3  # returns are float32 sums
MAX_SEATS = 10  # of a group whose agents are reported one by one


def seats_named(groups: Mapping[str, Group], names: Iterable[str]) -> Seats:
    """The agents that any of the names stands for: `GROUP`, `GROUP.INDEX` or `GROUP.FIRST-LAST`.

    Raises ValueError for an unknown group, and for an index that the group does not have.
    """
    seats = {name: np.zeros(group.size, bool) for name, group in groups.items()}
    for name in names:
        group, dot, indices = name.partition(".")
        if group not in groups:
            raise ValueError(f"no group is named {group!r}; the groups are {', '.join(groups)}")
        first, last = 0, groups[group].size - 1
        if match := re.fullmatch(r"(\d+)(?:-(\d+))?", indices):
            first, last = int(match[1]), int(match[2] or match[1])
        if (dot and not match) or not first <= last < groups[group].size:
            raise ValueError(
                f"there is no seat {name!r}: write {group}, {group}.INDEX or {group}.FIRST-LAST, "
                f"with indices from 0 to {groups[group].size - 1}"
            )
        seats[group][first : last + 1] = True
    return seats


def returns_by_seat(runs: Sequence[Returns]) -> list[dict[str, np.ndarray]]:
    """For each run, the (episodes,) returns of each seat.

    A group that is a team, since it has other groups beside it and its agents always earn the same, is one
    seat. So is a large group. In any other, each agent is the seat `GROUP.INDEX`.
    """
    by_seat: list[dict[str, np.ndarray]] = [{} for _ in runs]
    for group, first in runs[0].items():
        agents = first.shape[1]
        is_team = len(runs[0]) > 1 and all(np.ptp(run[group], axis=1).max() < TIE_TOLERANCE for run in runs)
        for seats, run in zip(by_seat, runs, strict=True):
            if is_team or not 1 < agents <= MAX_SEATS:
                seats[group] = run[group].mean(1, dtype=float)
            else:
                seats |= {f"{group}.{agent}": run[group][:, agent].astype(float) for agent in range(agents)}
    return by_seat


def are_competitive(runs: Sequence[Returns]) -> bool:
    """Whether these episodes show a constant-sum game, in which one seat's gain is another's loss."""
    seats = np.concatenate([np.stack(list(each.values()), -1) for each in returns_by_seat(runs)])
    if seats.shape[1] < 2:
        return False
    by_agent = np.concatenate([np.concatenate(list(run.values()), -1) for run in runs]).sum(1, dtype=float)
    tolerance = TIE_TOLERANCE * max(1.0, abs(seats).max() / 100)
    varies, is_unequal = np.ptp(seats, axis=0).max() > tolerance, np.ptp(seats, axis=1).max() > tolerance
    # Episodes that are all alike have a constant sum in any game, so theirs must be 0.
    return is_unequal and any(
        np.ptp(total) < tolerance and (varies or abs(total[0]) < tolerance)
        for total in (seats.sum(1), by_agent)
    )


def winners(returns: np.ndarray) -> np.ndarray:
    """Who wins each episode, for (episodes, seats) returns: those with the most, unless all have as much."""
    leading = returns > returns.max(1, keepdims=True) - TIE_TOLERANCE
    return leading & ~leading.all(1, keepdims=True)
