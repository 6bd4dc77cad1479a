"""Cutting a rollout into minibatches. A sampler gives row numbers, which `Experience` gathers.

With several seeds, `Seeds.each` runs a sampler's methods, and they give each seed rows of its own.
"""

import math

import torch
from torch import Tensor

from warpenv.train.collect.experience import Experience

MIN_BLOCKS = 256  # a minibatch of rows is drawn from at least this many separate places


class RowSampler:
    """Gives shuffled rows, for a network without memory.

    A large batch moves in blocks of up to `largest_block` neighbours, which are quicker to sort and gather.
    With `whole_replicas`, the agents of a replica at one time stay side by side, and count as one neighbour.
    Raises ValueError if the rollout has fewer samples than `minibatches`.
    """

    def __init__(
        self, experience: Experience, minibatches: int, largest_block: int, whole_replicas: bool = False
    ) -> None:
        self.minibatches, self.largest_block = minibatches, largest_block
        self.whole_replicas, self.draws = whole_replicas, experience.policy.draws
        self.unit = experience.policy.agents if whole_replicas else 1  # rows that stay together
        self.size = experience.size
        self.padding_row = self.size  # of the last time, when nobody acts: a loss must give it no weight
        if minibatches > self.size:
            name = experience.policy.name
            raise ValueError(f"{self.size} samples of {name!r} cannot make {minibatches} minibatches")
        first_rows = torch.arange(0, self.size, self.unit, device=experience.alive.device)
        self.all_rows = experience.own_rows(self.padded(first_rows))

    def padded(self, first_rows: Tensor) -> Tensor:
        """The rows of the units that begin at `first_rows`, and padding that makes equal minibatches."""
        missing = -len(first_rows) % self.minibatches if len(first_rows) else self.minibatches
        first_rows = torch.nn.functional.pad(first_rows, (0, missing), value=self.padding_row)
        return runs_of_rows(first_rows, self.unit)

    def epoch(self, rows: Tensor) -> Tensor:
        """Each of the `padded` rows once, in a new order: (minibatches, rows)."""
        if self.minibatches == 1:
            return rows[None]
        length = len(rows) // self.minibatches // self.unit
        block = 1
        while 2 * block * MIN_BLOCKS <= length:
            block *= 2
        blocks = rows.view(-1, self.unit * math.gcd(block, self.largest_block, length))
        return blocks.index_select(0, self.draws.permutation(len(blocks), rows.device)).view(
            self.minibatches, -1
        )


class SequenceSampler:
    """Gives each agent's whole sequence of steps, for a network with memory.

    With `whole_replicas`, a replica's agents stay side by side in one minibatch, as a mixer needs them.
    Raises ValueError unless the sequences, or the replicas, divide into `minibatches`.
    """

    def __init__(self, experience: Experience, minibatches: int, whole_replicas: bool = False) -> None:
        times, envs, agents = experience.alive.shape
        device, seeds = experience.alive.device, experience.seeds
        self.minibatches, self.whole_replicas = minibatches, whole_replicas
        self.draws = experience.policy.draws
        self._units = torch.arange(envs * agents, device=device).view(-1, agents if whole_replicas else 1)
        self._first_row_of_step = torch.arange(times, device=device)[:, None] * envs * agents
        seeds.deal(self, "_units")
        if (count := len(self._units) // seeds.count) % minibatches:
            units = f"{count} {'replicas' if whole_replicas else 'sequences'}"
            raise ValueError(
                f"{units} of {experience.policy.name!r} cannot make {minibatches} minibatches. With memory "
                "each stays whole, so set `minibatches` to a number that divides them"
            )

    def epoch(self) -> Tensor:
        """Each sequence once, in a new order: (minibatches, steps, sequences).

        The rows of the first step also number the sequences in `Experience.first_memory`.
        """
        shuffled = self._units[self.draws.permutation(len(self._units), self._units.device)]
        return shuffled.view(self.minibatches, 1, -1) + self._first_row_of_step[:-1]

    def in_order(self) -> Tensor:
        """Every sequence, unshuffled and up to the last time: (minibatches, steps + 1, sequences)."""
        return self._units.view(self.minibatches, 1, -1) + self._first_row_of_step


def runs_of_rows(first_rows: Tensor, length: int) -> Tensor:
    """Each of `first_rows`, along their last axis, followed by the next `length - 1` rows."""
    if length == 1:
        return first_rows
    return (first_rows[..., None] + torch.arange(length, device=first_rows.device)).flatten(-2)
