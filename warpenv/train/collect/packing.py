"""Packing sequences, so that a network with memory runs only on the rows that count."""

from typing import NamedTuple

import torch
from torch import Tensor


class Packed(NamedTuple):
    """Stretches of rows, each from one start of memory to the next, laid out as in torch's `PackedSequence`.

    The first row of every stretch comes first, longest stretch first, then every second row, and so on.
    """

    rows: Tensor
    batch_sizes: tuple[int, ...]  # how many stretches have a first row, a second row, and so on

    def flatten(self) -> Tensor:
        """The rows, as `flatten` gives them for sequences that are not packed."""
        return self.rows


Batch = Tensor | Packed  # rows, (steps, sequences) of them, or those packed


def pack(sequences: Tensor, starts: Tensor, counted: Tensor) -> Packed:
    """The `counted` rows of `sequences`, cut where memory `starts`. All three are (steps, sequences).

    A row that counts must be a start, or at the first step, or follow a row that counts. The very first row
    is always kept, so that the result is never empty. It reads from the device.
    """
    begins, counted = starts.clone(), counted.clone()
    begins[0] = counted[0, 0] = True
    # From here on, the stretches lie end to end.
    rows, begins = sequences.T[counted.T], begins.T[counted.T]
    stretch = begins.cumsum(0) - 1
    age = torch.arange(len(rows), device=rows.device) - begins.nonzero().squeeze(1)[stretch]
    rank = stretch.bincount().argsort(descending=True, stable=True).argsort()
    batch_sizes = age.bincount()
    place = (batch_sizes.cumsum(0) - batch_sizes)[age] + rank[stretch]
    return Packed(torch.empty_like(rows).scatter_(0, place, rows), tuple(batch_sizes.tolist()))


def unpack(values: Tensor, packed: Packed, sequences: Tensor) -> Tensor:
    """Values for the rows of `packed`, as values for all rows of `sequences`, with 0 for those left out."""
    rows = sequences.flatten()
    place_of_row = rows.new_empty(int(rows.max()) + 1).scatter_(0, rows, torch.arange(len(rows)))
    return values.new_zeros(len(rows), *values.shape[1:]).index_copy(0, place_of_row[packed.rows], values)
