"""An embedding encoder for token observations."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, embedding

from warpenv.schema import Numbers, Tokens
from warpenv.schema.alphabets import Feature
from warpenv.train.layers import Linear, lookup

REACH = 2  # a pointer's window extends this far along each axis
NEAR = 4  # offsets between pointers are told apart up to this far along each axis


class TokenEncoder(nn.Module):
    """Maps tokens `(..., size)` to `(..., encoded_size)`: embeddings, joined in order, and one ELU layer.

    A token's embedding is the sum of its features' embeddings, so rare combinations learn from common ones.
    A pointer adds the window around its place, and its offset from the pointer before it, so that what is
    learned in one place holds in all. With `pooled`, each segment of more tokens than that is averaged.
    """

    rows_of_token: Tensor

    def __init__(self, tokens: Tokens, init: str = "gaussian", pooled: int | None = None) -> None:
        super().__init__()
        self.output_size, embedding_size = tokens.encoded_size, tokens.embedding_size
        features = [feature for alphabet in tokens.alphabets for _, feature in alphabet.features]
        rows = [torch.zeros(1, embedding_size), *(_initial_rows(part, embedding_size) for part in features)]
        self.rows = nn.Parameter(torch.cat(rows))
        self.register_buffer("rows_of_token", _rows_of_token(tokens), persistent=False)
        grids = dict.fromkeys(segment.points_into for _, segment in tokens.segments if segment.points_into)
        pointers = [_Pointers(tokens, grid) for grid in grids]
        self.pointers = nn.ModuleList(pointers)
        self.sizes = [segment.size for _, segment in tokens.segments]
        self.averaged = [pooled is not None and size > pooled for size in self.sizes]
        width = sum(1 if averaged else size for size, averaged in zip(self.sizes, self.averaged, strict=True))
        self.sizes.append(sum(each.width for each in pointers))
        self.linear = Linear((width + self.sizes[-1]) * embedding_size, self.output_size, init)

    def forward(self, tokens: Tensor) -> Tensor:
        """Float features `(..., encoded_size)` of integer tokens `(..., size)`."""
        table = embedding(self.rows_of_token.T, self.rows, padding_idx=0).sum(0)
        looks = [pointers(tokens) for pointers in self.pointers]
        windows = [window for window, _ in looks]
        embedded = lookup(table, torch.cat([tokens, *windows], -1))  # (..., tokens, embedding_size)
        if any(self.averaged):
            parts = zip(embedded.split(self.sizes, -2), [*self.averaged, False], strict=True)
            embedded = torch.cat([part.mean(-2, True) if averaged else part for part, averaged in parts], -2)
        encoded = self.linear(embedded.flatten(-2))
        for _, embedded_offsets in looks:
            encoded = encoded + embedded_offsets
        return elu(encoded)


class _Pointers(nn.Module):
    """The segments that point into one grid."""

    positions: Tensor
    first_tokens: Tensor
    window: Tensor
    extents: Tensor
    strides: Tensor
    offset_strides: Tensor
    offset_starts: Tensor

    def __init__(self, tokens: Tokens, grid: str) -> None:
        super().__init__()
        names = [name for name, segment in tokens.segments if segment.points_into == grid]
        shape, span = tokens.segment(grid).shape, 2 * NEAR + 1
        self.start, self.nothing = tokens.slices[grid].start, tokens.vocabulary_size
        tables = {
            "positions": [np.arange(tokens.size)[tokens.slices[name]] for name in names],  # (pointers, axes)
            "first_tokens": [[tokens.offset(name)] for name in names],
            "window": list(product(range(-REACH, REACH + 1), repeat=len(shape))),  # (places, axes)
            "extents": shape,
            "strides": [math.prod(shape[axis + 1 :]) for axis in range(len(shape))],
            "offset_strides": span ** np.arange(len(shape)),
            "offset_starts": span ** len(shape) * np.arange(len(names) - 1),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(np.array(table)), persistent=False)
        self.width = len(names) * len(self.window)
        self.offsets = nn.Parameter(
            torch.randn(max(len(names) - 1, 1) * span ** len(shape), tokens.encoded_size)
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The windows' tokens `(..., width)`, and the embedded offsets `(..., encoded_size)`."""
        places = tokens[..., self.positions] - self.first_tokens  # (..., pointers, axes)
        around = (places[..., None, :] + self.window).flatten(-3, -2)
        inside = ((around >= 0) & (around < self.extents)).all(-1)
        window = tokens.gather(-1, self.start + (around * self.strides).sum(-1) * inside)
        offsets = ((places.diff(dim=-2).clamp(-NEAR, NEAR) + NEAR) * self.offset_strides).sum(-1)
        embedded_offsets = lookup(self.offsets, offsets + self.offset_starts).sum(-2)
        return window.where(inside, self.nothing), embedded_offsets


def _rows_of_token(tokens: Tokens) -> Tensor:
    """The rows that add up to each token, and to one more for "off the grid". Row 0 is padding."""
    most = max(len(alphabet.features) for alphabet in tokens.alphabets)
    table = np.zeros((tokens.vocabulary_size + 1, most), np.int64)
    row = 1
    for alphabet, first in tokens.alphabets.items():
        for column, index in enumerate(np.unravel_index(np.arange(len(alphabet)), alphabet.sizes)):
            table[first : first + len(alphabet), column] = row + index
            row += alphabet.sizes[column]
    return torch.from_numpy(table)


def _initial_rows(feature: Feature, width: int) -> Tensor:
    """Random rows for names. Numbers get waves of their value, so that near numbers start out alike."""
    count = len(feature)
    if not isinstance(feature, Numbers):
        return torch.randn(count, width) * math.sqrt(0.5)
    half_periods = torch.logspace(0, math.log2(max(count / 8, 2)), width, base=2)
    angles = math.pi * torch.linspace(0, 1, count)[:, None] * half_periods
    return torch.cos(angles + 2 * math.pi * torch.rand(width))
