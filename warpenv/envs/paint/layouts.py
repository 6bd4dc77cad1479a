"""How a position is laid out as tokens. The tokenizer and the kernel both read cells from these tables."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from warpenv.envs.paint.board import (
    BASE_STAMINA,
    MAX_HILLS,
    MAX_LAYERS,
    MAX_SIDE,
    MAX_TURNS,
    STAMINA_PER_HILL,
    Board,
)
from warpenv.schema import Alphabet, Names, Numbers, Segment, Tokens

LayoutName = Literal["compact", "full", "fitted"]

COMPACT_SIDE = 31
COMPACT_MAX_STAMINA = 380
# The n-th move since the turn began, or since a beacon trip, costs 10n: no stamina pays for this many.
MAX_MOVES = 63

# Everything about one cell. Its place in this alphabet, from player 1's side, is the cell's "code".
CELL = Alphabet(
    "cell",
    {
        "place": Names("outside", "wall", "floor", *(f"hill_{n}" for n in range(1, MAX_HILLS + 1))),
        "powerup": Numbers(0, 1),
        "beacon": Numbers(-1, 1, signed=True),
        "paint": Numbers(-MAX_LAYERS, MAX_LAYERS, signed=True),
    },
)
# What one unit of each feature adds to a code.
CELL_STRIDES = {name: math.prod(CELL.sizes[axis + 1 :]) for axis, (name, _) in enumerate(CELL.features)}
_MARKS = [*map(str, range(1, MAX_LAYERS + 1)), "beacon"]
_COMPACT_CELL = Alphabet(
    "cell",
    {
        "powerup": Numbers(0, 1),
        "hill": Numbers(0, 1),
        "content": Names(
            "wall",
            "empty",
            *(f"{side}_{mark}" for side in ("my", "opponent") for mark in _MARKS[:-1]),
            "my_beacon",
            "opponent_beacon",
            swap={f"my_{mark}": f"opponent_{mark}" for mark in _MARKS},
        ),
    },
)


@dataclass(frozen=True)
class TokenLayout:
    """The tokens that a player sees, and how a cell's code becomes one of them."""

    name: LayoutName
    tokens: Tokens
    cell_index: NDArray[np.int64]  # by code: the place in the alphabet of the segment "cells"

    @property
    def grid(self) -> tuple[int, ...]:
        """The rows and columns of the segment "cells"."""
        return self.tokens.segment("cells").shape

    def empty_codes(self, board: Board) -> NDArray[np.int64]:
        """The codes of an unpainted board, padded to the grid."""
        rows, cols = board.shape
        if rows > self.grid[0] or cols > self.grid[1]:
            raise ValueError(
                f"a {rows}×{cols} board does not fit the {self.grid[0]}×{self.grid[1]} grid "
                f"of the {self.name} layout; use the full layout"
            )
        place = np.full(self.grid, "outside", object)
        hills = np.where(board.hills > 0, np.strings.add("hill_", board.hills.astype(str)), "floor")
        place[:rows, :cols] = np.where(board.walls, "wall", hills)
        return CELL.index({"place": place, "powerup": 0, "beacon": 0, "paint": 0})


def get_layout(name: str, board: Board | None = None) -> TokenLayout:
    """A layout by name. `fitted` is `full` cut to the size of `board`."""
    if name == "compact":
        return _compact()
    if name == "full":
        return _complete("full", MAX_SIDE, MAX_SIDE, MAX_HILLS)
    if name != "fitted":
        raise ValueError(f"the layout is compact, full or fitted; got {name!r}")
    if board is None:
        raise ValueError("the fitted layout depends on the board, so it serves only one map at a time")
    return _complete("fitted", *board.shape, max(len(board.hill_ids), 1))


def _header(stamina: Numbers, side: int) -> dict[str, Segment | Alphabet]:
    amount, position = Alphabet("stamina", stamina), Alphabet("position", Numbers(0, side - 1))
    return {
        "start": Alphabet("start", Numbers(0, 0)),
        "my_stamina": Segment(amount, swap="opponent_stamina"),
        "my_max_stamina": Segment(amount, swap="opponent_max_stamina"),
        "opponent_stamina": amount,
        "opponent_max_stamina": amount,
        "my_position": Segment(position, (2,), swap="opponent_position", points_into="cells"),
        "opponent_position": Segment(position, (2,), points_into="cells"),
        "turn": Alphabet("turn", Numbers(0, MAX_TURNS)),
    }


@cache
def _compact() -> TokenLayout:
    cell = CELL.value(np.arange(len(CELL)))
    free = ~np.isin(cell["place"], ["outside", "wall"])
    sign = np.where(cell["beacon"] != 0, cell["beacon"], cell["paint"])
    mark = np.where(cell["beacon"] != 0, "beacon", np.abs(cell["paint"]).astype(str))
    content = np.where(sign == 0, "empty", np.strings.add(np.where(sign > 0, "my_", "opponent_"), mark))
    values = {
        "powerup": cell["powerup"] * free,
        "hill": np.strings.startswith(cell["place"], "hill"),
        "content": np.where(free, content, "wall"),
    }
    header = _header(Numbers(0, COMPACT_MAX_STAMINA), COMPACT_SIDE)
    tokens = Tokens(header | {"cells": Segment(_COMPACT_CELL, (COMPACT_SIDE, COMPACT_SIDE))})
    return TokenLayout("compact", tokens, _COMPACT_CELL.index(values))


@cache
def _complete(name: LayoutName, rows: int, cols: int, hills: int) -> TokenLayout:
    side = Alphabet("side", Numbers(-1, 1, signed=True))
    segments = _header(Numbers(-1, BASE_STAMINA + STAMINA_PER_HILL * hills), max(rows, cols)) | {
        "to_move": Segment(side),
        "moves": Segment(Alphabet("moves", Numbers(0, MAX_MOVES))),
        "hill_holders": Segment(side, (hills,)),
        "cells": Segment(CELL, (rows, cols)),
    }
    return TokenLayout(name, Tokens(segments), np.arange(len(CELL)))
