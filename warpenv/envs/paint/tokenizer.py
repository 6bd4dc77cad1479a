"""From a match to tokens, seen from player 1's side."""

import operator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpenv.envs.paint.layouts import CELL_STRIDES, TokenLayout, get_layout
from warpenv.envs.paint.logs import LogSource, Match, Updates, read_match
from warpenv.schema import Tokens


class TokenizedMatch(NamedTuple):
    """Every frame of a match, from one player's side."""

    tokens: NDArray[np.int32]  # (frames, size)
    labels: NDArray[np.float32]  # (frames,): player 1's result
    schema: Tokens

    def flipped(self) -> "TokenizedMatch":
        """The same match from the other player's side."""
        return TokenizedMatch(self.schema.flip(self.tokens), 1 - self.labels, self.schema)


@dataclass(frozen=True)
class SparseTokens:
    """A match's tokens in a small part of their size: few cells change from one frame to the next."""

    header: NDArray[np.int32]  # (frames, tokens before the cells)
    empty: NDArray[np.int32]  # (cells,)
    steps: Updates  # by how much a cell's token rises

    def expand(self) -> NDArray[np.int32]:
        """All the tokens, (frames, size)."""
        frames, width = self.header.shape
        tokens = np.zeros((frames, width + len(self.empty)), np.int32)
        tokens[0, width:] = self.empty
        frame, cell, rise = self.steps
        np.add.at(tokens.ravel(), frame * tokens.shape[1] + width + cell, rise.astype(np.int32))
        for before, row in pairwise(tokens):  # several times as fast as cumsum down the columns
            row += before
        tokens[:, :width] = self.header
        return tokens


def tokenize_match(log: LogSource | Match, layout: str = "compact") -> TokenizedMatch:
    """Every frame of a log (a path, or the parsed JSON), with the match's result as its label.

    Raises ValueError for a log that is broken, has no result or does not fit the layout.
    """
    match = read_match(log)
    labels = np.full(match.frames, match.label, np.float32)
    chosen = get_layout(layout, match.board)
    return TokenizedMatch(sparse_tokens(match, chosen).expand(), labels, chosen.tokens)


def tokenize_turn(log: LogSource | Match, turn: int, layout: str = "compact") -> NDArray[np.int32]:
    """One frame's tokens, (size,), counted from the end if `turn` is negative. The match needs no result.

    Raises ValueError for a log that is broken, or has no such turn.
    """
    match = read_match(log)
    if not -match.frames <= operator.index(turn) < match.frames:
        raise ValueError(f"the match has turns 0 to {match.frames - 1}, got {turn}")
    sparse = sparse_tokens(match, get_layout(layout, match.board))
    frame, cell, rise = sparse.steps
    cells, past = sparse.empty.copy(), frame <= turn % match.frames
    np.add.at(cells, cell[past], rise[past].astype(np.int32))
    return np.concatenate([sparse.header[turn], cells])


def sparse_tokens(match: Match, layout: TokenLayout) -> SparseTokens:
    """Player 1's view of a match. Raises ValueError if it does not fit the layout."""
    empty = layout.empty_codes(match.board).ravel()
    token_of_code = (layout.cell_index + layout.tokens.offset("cells")).astype(np.int32)
    # A code is a weighted sum of the cell's features, so their changes add up to its changes.
    parts = [_rises(match.cells[name], CELL_STRIDES[name]) for name in match.cells]
    frame, cell, rise = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((frame, cell))
    frame, cell, rise = frame[order], cell[order], rise[order]
    row, col = np.divmod(cell, match.board.shape[1])
    cell = row * layout.grid[1] + col
    total_before = np.cumsum(rise) - rise
    code_before = empty[cell] + total_before - total_before[np.searchsorted(cell, cell)]
    steps = Updates(frame, cell, token_of_code[code_before + rise] - token_of_code[code_before])
    return SparseTokens(_header(match, layout), token_of_code[empty], steps)


def _rises(updates: Updates, scale: int = 1) -> Updates:
    """New values, which start from 0, as scaled differences from the old ones."""
    order = np.argsort(updates.key, kind="stable")
    frame, key, value = (column[order] for column in updates)
    before = np.where(np.diff(key, prepend=-1) == 0, np.roll(value, 1), 0)
    return Updates(frame, key, scale * (value - before))


def _header(match: Match, layout: TokenLayout) -> NDArray[np.int32]:
    turn = np.arange(match.frames)
    # The compact layout counts stamina left, and a dead player (-1) has none.
    stamina = np.maximum(match.stamina, 0) if layout.name == "compact" else match.stamina
    values = {"start": np.zeros_like(turn), "turn": turn}
    for player, side in enumerate(("my", "opponent")):
        values[f"{side}_stamina"] = stamina[player]
        values[f"{side}_max_stamina"] = match.max_stamina[player]
        values[f"{side}_position"] = match.position[player]
    if layout.name != "compact":
        if match.holders is None or match.first_mover is None:
            raise ValueError(f"the {layout.name} layout needs the log's hill_updates and parity_playing")
        frame, hill, rise = _rises(match.holders)
        holders = np.zeros((match.frames, layout.tokens.segment("hill_holders").size), np.int64)
        holders[frame, hill] = rise
        values["hill_holders"] = holders.cumsum(axis=0)
        values["to_move"] = np.where(turn % 2 == 0, match.first_mover, -match.first_mover)
        values["to_move"][0] = 0  # before the bids
        values["moves"] = np.zeros_like(turn)
    try:
        parts = [
            layout.tokens.encode_segment(name, values[name])
            for name in layout.tokens.slices
            if name != "cells"
        ]
    except ValueError as error:
        advice = "; use the full layout" if layout.name == "compact" else ""
        raise ValueError(f"in the {layout.name} layout, {error}{advice}") from None
    return np.column_stack(parts)
