"""The schema of several frames of an observation."""

from collections.abc import Mapping
from typing import Any

from warpenv.schema import checks
from warpenv.schema.base import Observation
from warpenv.schema.containers import Array


def stacked(observation: Observation, k: int) -> Any:
    """The schema of `k` frames, oldest first: vectors are joined end to end, images along their channels.

    A vector element of shape `(size,)` gives an `Array` of shape `(k * size,)`, and a dict gives a dict.
    Raises ValueError if `k` is below 1, or if it is above 1 and the observation has `Tokens`.
    """
    k = checks.count(k, 1, "the number of stacked frames")
    if isinstance(observation, Mapping):
        return {name: stacked(part, k) for name, part in observation.items()}
    if k == 1:
        return observation
    return Array(observation, k) if observation.nestable else observation.stacked_tensor(k)
