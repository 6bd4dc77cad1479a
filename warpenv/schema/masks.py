"""Action masks made in Python, where true means allowed, and ML-Agents' form, where it means forbidden."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpenv.schema import checks
from warpenv.schema.actions import Actions, Discrete


@dataclass(frozen=True)
class ActuatorMask:
    """One actuator's share of a mask. It counts its own branches from 0 and can reach no others."""

    name: str
    _branches: list[NDArray[np.bool_]]

    def set_enabled(self, branch: int, choice: int, enabled: ArrayLike) -> None:
        """Allow or forbid a choice; the last write wins. `enabled` is one bool, or one for each agent.

        Raises ValueError for a branch or a choice that this actuator does not have.
        """
        name = self.name or "the actions"
        own = self._branches[checks.index(branch, len(self._branches), f"branch of {name}")]
        own[..., checks.index(choice, own.shape[-1], f"choice on branch {branch} of {name}")] = enabled


class MaskWriter:
    """Builds a mask of shape (*batch_shape, choices), in which everything starts allowed."""

    def __init__(self, actions: Actions, batch_shape: Sequence[int] = ()) -> None:
        self.actions = Actions(actions)
        self._mask = np.ones((*batch_shape, self.actions.num_choices), bool)

    def actuator(self, name: str = "") -> ActuatorMask:
        """The writer of one actuator's branches. Raises ValueError if it is unknown or continuous."""
        first = self.actions.branch_offset(name)
        actuator = self.actions.actuators[name]
        if not isinstance(actuator, Discrete):
            raise ValueError(f"the actuator {name!r} is continuous, so it has no mask")
        return ActuatorMask(name, _by_branch(self._mask, self.actions)[first : first + len(actuator.sizes)])

    def reset(self) -> None:
        """Allow everything again."""
        self._mask[...] = True

    def mask(self) -> NDArray[np.bool_]:
        """A copy of the mask, `(*batch_shape, choices)`. Raises ValueError if a branch allows nothing."""
        return _usable(self._mask.copy(), self.actions)


def to_mlagents(mask: ArrayLike, actions: Actions) -> list[NDArray[np.bool_]]:
    """A mask as in `DecisionSteps.action_mask`: an array for each branch, true = forbidden.

    `mask` is `(..., choices)`, and each result is `(..., the branch's size)`. Raises ValueError for another
    width, or if a branch allows nothing.
    """
    actions = Actions(actions)
    return _by_branch(~_usable(_booleans(mask), actions), actions)


def from_mlagents(
    forbidden: Sequence[ArrayLike] | NDArray | None, actions: Actions, batch_shape: Sequence[int] = ()
) -> NDArray[np.bool_]:
    """A mask from one of ML-Agents' forms: a list with an array for each branch, or one flat array.

    None, its form for no mask at all, allows everything to a batch of `batch_shape`.

    The result is `(..., choices)`. Raises ValueError for other sizes, or if a branch allows nothing.
    """
    actions = Actions(actions)
    if forbidden is None:
        return MaskWriter(actions, batch_shape).mask()
    if not isinstance(forbidden, Sequence) or not any(np.ndim(part) for part in forbidden):  # it is flat
        return _usable(~_booleans(forbidden), actions)
    branches = [_booleans(part) for part in forbidden]
    sizes = tuple(branch.shape[-1] for branch in branches)
    if sizes != actions.branches:
        raise ValueError(f"expected masks for branches of sizes {actions.branches}, got {sizes}")
    return _usable(~np.concatenate(branches, -1), actions)


def _booleans(mask: Any) -> NDArray[np.bool_]:
    array = np.atleast_1d(mask.cpu() if hasattr(mask, "cpu") else mask)
    if not np.isin(array, (0, 1)).all():
        raise ValueError(f"a mask holds only true and false, got {checks.show(mask)}")
    return array.astype(bool)


def _by_branch(mask: NDArray[np.bool_], actions: Actions) -> list[NDArray[np.bool_]]:
    return [mask[..., start:end] for start, end in pairwise(actions.starts)]


def _usable(mask: NDArray[np.bool_], actions: Actions) -> NDArray[np.bool_]:
    if mask.shape[-1] != actions.num_choices:
        raise ValueError(f"expected a mask of {actions.num_choices} choices, got shape {mask.shape}")
    owners = [
        f"branch {branch} of {name or 'the actions'}"
        for name, actuator in actions.actuators.items()
        if isinstance(actuator, Discrete)
        for branch in range(len(actuator.sizes))
    ]
    for owner, branch in zip(owners, _by_branch(mask, actions), strict=True):
        stuck = np.argwhere(~branch.any(-1)).tolist()
        if stuck:
            place_in_batch = f" at {stuck[0]}" if stuck[0] else ""
            raise ValueError(f"nothing is allowed on {owner}{place_in_batch}")
    return mask
