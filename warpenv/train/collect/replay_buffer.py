"""A replay buffer that never leaves the device."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from warpenv.runtime.memory import room_for
from warpenv.sim.trees import flattened
from warpenv.train.collect.rows import each_part, take
from warpenv.train.draws import TORCH_DRAWS, Draws
from warpenv.train.seeds import ONE_SEED, Seeds

LARGEST_DRAW = 1 << 62  # so far beyond any capacity that the remainders of draws are uniform


class ReplayBuffer:
    """Keeps the latest `capacity` entries. Only `state` and `restore` wait for the device.

    A batch of entries is a dict whose values are (entries, ...) tensors, dicts of such, or None. `like` is
    such a batch. Raises OutOfMemoryError, which starts with `what` and gives the size, if they cannot fit.
    With several `seeds`, each has a buffer: `like` has their axis, and `Seeds.each` runs the methods.
    """

    def __init__(self, like: Mapping[str, Any], capacity: int, what: str, seeds: Seeds = ONE_SEED) -> None:
        parts = [part for _, part in flattened(dict(like), "")]
        device = parts[0].device
        self.capacity = capacity
        self.added = torch.zeros(seeds.axis, dtype=torch.int64, device=device)  # entries, over the whole run

        def column(part: Tensor) -> Tensor:
            entry = part.shape[len(seeds.axis) + 1 :]
            return part.new_zeros(*seeds.axis, capacity + 1, *entry)  # the last place takes what is not kept

        self.nbytes = capacity * sum(part.select(len(seeds.axis), 0).nbytes for part in parts)
        with room_for(what, self.nbytes, device):
            self.columns = {name: each_part(part, column) for name, part in like.items()}
        seeds.own(self, "added", "columns")

    @property
    def size(self) -> Tensor:
        """The number of entries that it holds, as a scalar on the device."""
        return self.added.clamp(max=self.capacity)

    def add(self, entries: Mapping[str, Any], kept: Tensor) -> None:
        """Add the entries where `kept`, (entries,), is true, over the oldest. At most `capacity` at once."""
        places = torch.where(kept, (self.added + kept.cumsum(0) - 1) % self.capacity, self.capacity)
        values = dict(flattened(dict(entries), ""))
        for name, column in flattened(self.columns, ""):
            column[places] = values[name]
        self.added += kept.sum()

    def sample(self, count: int, draws: Draws = TORCH_DRAWS) -> dict[str, Any]:
        """`count` entries, drawn uniformly with replacement. An empty buffer gives zeros."""
        places = draws.integers(LARGEST_DRAW, count, self.added.device) % self.size.clamp(min=1)
        return {name: take(column, places) for name, column in self.columns.items()}

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint keeps: the part that is filled."""
        size = int(self.size)
        columns = {name: column[:size] for name, column in flattened(self.columns, "entries")}
        return columns | {"added": self.added}

    def restore(self, stored: Mapping[str, Tensor]) -> None:
        """Take back the `state` of a buffer of the same capacity."""
        self.added.copy_(stored["added"])
        for name, part in self.state().items():
            part.copy_(stored[name])
