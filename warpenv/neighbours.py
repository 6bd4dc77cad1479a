"""The nearest-neighbour search: `find_nearest` for Python rules, and the fields that the C++ one needs."""

import math

import numpy as np
from numpy.typing import ArrayLike

from warpenv.declare.spec import Field, Scratch

_SPACE_PER_POINT = 10  # the header checks at compile time that this is enough


def space_for(num_points: int) -> int:
    """The integers that a search among `num_points` works in."""
    return _SPACE_PER_POINT * (num_points + 1)


def neighbour_fields(num_points: int, /, **results: int) -> dict[str, Field]:
    """Scratch for searches among `num_points`. Each `name=k` adds a result: ids of shape (k, num_points)."""
    return {
        "neighbour_space": Scratch(int, space_for(num_points)),
        **{name: Scratch(int, k, num_points) for name, k in results.items()},
    }


def find_nearest(
    x: ArrayLike,
    y: ArrayLike,
    k: int,
    seeks: ArrayLike = True,
    targets: ArrayLike = True,
    within: float = math.inf,
) -> np.ndarray:
    """The ids of each point's k nearest others, as (points, k), with −1 where there are no more.

    `x`, `y` and the masks `seeks` and `targets` are (points,). Only targets closer than `within` are
    found, and ties go to the lower id. Compiled rules call warpenv/neighbours.cuh in place of this.
    """
    x, y = np.asarray(x, np.float32), np.asarray(y, np.float32)
    seeking, is_target = (np.broadcast_to(mask, x.shape).astype(bool) for mask in (seeks, targets))
    nearest = np.full((len(x), k), -1, np.int32)
    with np.errstate(all="ignore"):
        too_far = np.float32(max(within, 0)) ** 2
        for point in np.flatnonzero(seeking):
            squared = (x - x[point]) ** 2 + (y - y[point]) ** 2
            found = np.flatnonzero(is_target & (squared < too_far) & (np.arange(len(x)) != point))
            found = found[np.argsort(squared[found], kind="stable")[:k]]
            nearest[point, : len(found)] = found
    return nearest
