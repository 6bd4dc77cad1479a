"""Gymnasium spaces for schemas, actions and groups."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from warpenv.declare.spec import Group
from warpenv.schema import Actions, Observation

Axes = tuple[int, ...]  # those before one agent's: none, or (agents,)


def ordered_dict(entries: Mapping[str, spaces.Space]) -> spaces.Dict:
    """A Dict space that keeps the order of its entries."""
    return spaces.Dict(list(entries.items()))  # from a mapping, Dict would sort the keys


def observation_space(
    observation: Observation, axes: Axes = (), bounds: tuple[ArrayLike, ArrayLike] | None = None
) -> spaces.Space:
    """A Box of shape `(*axes, *observation.shape)`, or a Dict. `bounds` default to the type's range."""
    if isinstance(observation, Mapping):
        return ordered_dict({name: observation_space(part, axes) for name, part in observation.items()})
    shape, dtype = (*axes, *observation.shape), observation.dtype
    if bounds is None:
        highest = getattr(observation, "vocabulary_size", 256) - 1  # of tokens, or of bytes
        bounds = (-np.inf, np.inf) if dtype.kind == "f" else (0, highest)
    low, high = (np.broadcast_to(np.asarray(bound, dtype), shape) for bound in bounds)
    return spaces.Box(low, high, shape, dtype.type)


def zero_padded_observation_space(group: Group) -> spaces.Space:
    """One agent's space, widened where need be to hold the zeros that stand for a dead agent."""
    bounds = group.bounds
    if bounds is not None and group.mortal:
        bounds = np.minimum(bounds[0], 0), np.maximum(bounds[1], 0)
    return observation_space(group.observation, bounds=bounds)


def action_space(actions: Actions, axes: Axes = ()) -> spaces.Space:
    """Discrete, MultiDiscrete or Box, or a Dict of "discrete" and "continuous" for actions of both kinds."""
    kinds: dict[str, spaces.Space] = {}
    if len(actions.branches) == 1:
        choices = actions.branches[0]
        kinds["discrete"] = spaces.MultiDiscrete(np.full(axes, choices)) if axes else spaces.Discrete(choices)
    elif actions.branches:
        kinds["discrete"] = spaces.MultiDiscrete(np.tile(actions.branches, (*axes, 1)))
    if actions.num_continuous:
        low, high = (
            np.tile(np.array(bound, np.float32), (*axes, 1)) for bound in (actions.low, actions.high)
        )
        kinds["continuous"] = spaces.Box(low, high)
    return ordered_dict(kinds) if len(kinds) > 1 else next(iter(kinds.values()))


def group_space(group: Group, axes: Axes) -> spaces.Dict:
    """A group's observation and, where it has discrete actions, its mask."""
    entries = {"observation": observation_space(group.observation, axes, group.bounds)}
    if group.actions.branches:
        entries["action_mask"] = spaces.Box(0, 1, (*axes, group.actions.num_choices), np.int8)
    return ordered_dict(entries)
