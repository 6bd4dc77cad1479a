"""Reading ByteFight match logs."""

import gzip
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, AliasGenerator, AliasPath, BaseModel, ConfigDict, Field, ValidationError

from warpenv.envs.paint.board import MAX_LAYERS, MAX_TURNS, Board, check_on_board, parse_board
from warpenv.errors import describe_invalid

MAX_LOG_BYTES = 64 << 20  # unpacked; a game of full length takes under 1 MB, or 4 MB when indented
_LABELS = {"PLAYER_1": 1.0, "PLAYER_2": 0.0, "TIE": 0.5}

_Integer = Annotated[int, Field(ge=-(2**31), lt=2**31)]
_Sign = Annotated[int, Field(ge=-1, le=1)]
_Paint = Annotated[int, Field(ge=-MAX_LAYERS, le=MAX_LAYERS)]
_Stamina = Annotated[list[Annotated[int, Field(ge=-1, lt=2**31)]], Field(fail_fast=True)]
_Positions = Annotated[list[tuple[_Integer, _Integer]], Field(fail_fast=True)]


class LogFields(BaseModel):
    """Fields of a log, at the top level or under `game_log`."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(
            validation_alias=lambda name: AliasChoices(name, AliasPath("game_log", name))
        ),
        loc_by_alias=False,
    )


class _Log(LogFields):
    p1_stamina: _Stamina
    p2_stamina: _Stamina
    p1_max_stamina: _Stamina
    p2_max_stamina: _Stamina
    p1_loc: _Positions
    p2_loc: _Positions
    paint_updates: list[dict[_Integer, _Paint]] = Field(fail_fast=True)
    beacon_updates: list[dict[_Integer, _Sign]] = Field(fail_fast=True)
    powerup_updates: list[dict[_Integer, bool]] = Field(fail_fast=True)
    hill_updates: list[dict[_Integer, _Sign]] | None = None
    parity_playing: list[_Sign] | None = None
    map_string: str | None = None
    walls: list[list[bool]] | None = None
    hill_mapping: list[list[_Integer]] | None = None
    result: str | None = None
    reason: str | None = None


class Updates(NamedTuple):
    """From `frame` on, `key` (a cell in row-major order, or a hill counted from 0) has `value`."""

    frame: NDArray[np.int64]
    key: NDArray[np.int64]
    value: NDArray[np.int64]


@dataclass(frozen=True)
class Match:
    """A checked log. Frame 0 comes before the bid, and one more follows each turn."""

    board: Board
    stamina: NDArray[np.int64]  # (player, frames)
    max_stamina: NDArray[np.int64]  # (player, frames)
    position: NDArray[np.int64]  # (player, frames, row and column)
    cells: dict[str, Updates]  # paint, beacon and powerup
    holders: Updates | None
    first_mover: int | None  # +1 for player 1; 0 where no turn was played; None where the log does not say
    result: str
    reason: str

    @property
    def frames(self) -> int:
        """One more than the number of turns."""
        return self.stamina.shape[1]

    @property
    def label(self) -> float:
        """1 if player 1 won, 0 if player 2 did, and 0.5 for a tie."""
        if self.result not in _LABELS:
            raise ValueError(
                f"the result is {self.result!r}, not {', '.join(_LABELS)}: the match has no label"
            )
        return _LABELS[self.result]


LogSource = str | os.PathLike[str] | Mapping[str, Any]
FieldsT = TypeVar("FieldsT", bound=LogFields)


def read_fields(model: type[FieldsT], log: LogSource) -> FieldsT:
    """The fields of `model` from a log. Raises ValueError if one is missing or malformed."""
    try:
        if isinstance(log, Mapping):
            return model.model_validate(dict(log))
        return model.model_validate_json(read_text(Path(log)))
    except ValidationError as error:
        names_a_field = error.errors(include_input=False)[0]["loc"]
        reasons = describe_invalid(error)
        raise ValueError(reasons if names_a_field else f"not a match log: {reasons}") from None


def read_text(path: Path) -> str:
    """A plain or gzipped file's text. Raises ValueError if it is damaged, or too large for a log."""
    with path.open("rb") as file:
        try:
            with gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file as stream:
                data = stream.read(MAX_LOG_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"the gzip data is damaged: {error}") from None
    if len(data) > MAX_LOG_BYTES:
        raise ValueError(f"a log holds at most {MAX_LOG_BYTES >> 20} MB")
    return data.decode(json.detect_encoding(data))


def read_match(log: LogSource | Match) -> Match:
    """Read a log from a path (JSON, plain or gzipped) or from the parsed JSON.

    Raises ValueError for a log that is broken, and OSError for a file that cannot be read.
    """
    if isinstance(log, Match):
        return log
    fields = read_fields(_Log, log)
    frames = len(fields.p1_stamina)
    if not 1 <= frames <= MAX_TURNS + 1:
        raise ValueError(f"a match has 1 to {MAX_TURNS + 1} frames, got {frames}")
    for name, value in fields:
        per_frame = name.startswith(("p1_", "p2_")) or name.endswith("_updates")
        if per_frame and value is not None and len(value) != frames:
            raise ValueError(f"{name} has {len(value)} frames, but p1_stamina has {frames}")
    board = _board(fields)
    position = _flat(chain(fields.p1_loc, fields.p2_loc)).reshape(2, frames, 2)
    check_on_board(position, board.shape, "a player")
    cells = {name: _updates(getattr(fields, f"{name}_updates")) for name in ("paint", "beacon", "powerup")}
    for name, updates in cells.items():
        _check_known(updates, (updates.key >= 0) & (updates.key < board.walls.size), name, "cell")
    return Match(
        board,
        np.array([fields.p1_stamina, fields.p2_stamina]),
        np.array([fields.p1_max_stamina, fields.p2_max_stamina]),
        position,
        cells,
        None if fields.hill_updates is None else _holders(_updates(fields.hill_updates), board),
        _first_mover(fields, frames),
        (fields.result or "").strip().upper(),
        (fields.reason or "").strip().upper(),
    )


def _board(fields: _Log) -> Board:
    if fields.map_string and fields.map_string.strip():
        return parse_board(fields.map_string)
    if fields.walls is None or fields.hill_mapping is None:
        raise ValueError("the log needs a map_string, or both walls and hill_mapping")
    if len({len(row) for row in fields.walls + fields.hill_mapping}) > 1:
        raise ValueError("the rows of walls and hill_mapping differ in length")
    return Board.from_grids(np.array(fields.walls), np.array(fields.hill_mapping))


def _first_mover(fields: _Log, frames: int) -> int | None:
    """`parity_playing` can be wrong on the last frame, so where that is frame 1, see who moved."""
    if frames == 1:
        return 0
    first_moved = fields.p1_loc[0] != fields.p1_loc[1]
    second_moved = fields.p2_loc[0] != fields.p2_loc[1]
    if frames == 2 and first_moved != second_moved:
        return 1 if first_moved else -1
    if fields.parity_playing is None or len(fields.parity_playing) < 2:
        return None
    return fields.parity_playing[1] or None


def _flat(groups: Iterable[Iterable[int]]) -> NDArray[np.int64]:
    return np.fromiter(chain.from_iterable(groups), np.int64)


def _updates(frames: list[dict[int, int]]) -> Updates:
    frame = np.repeat(np.arange(len(frames)), np.fromiter(map(len, frames), np.int64))
    changed = list(filter(None, frames))
    return Updates(frame, _flat(changed), _flat(map(dict.values, changed)))


def _holders(updates: Updates, board: Board) -> Updates:
    _check_known(updates, np.isin(updates.key, board.hill_ids), "hill", "hill")
    return updates._replace(key=np.searchsorted(board.hill_ids, updates.key))


def _check_known(updates: Updates, known: NDArray[np.bool_], name: str, kind: str) -> None:
    if not known.all():
        frame, index = updates.frame[~known][0], updates.key[~known][0]
        raise ValueError(f"{name}_updates.{frame}: the board has no {kind} {index}")
