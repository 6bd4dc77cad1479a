"""Boards and the map strings that describe them."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SIDE = 32
MAX_HILLS = 32
MAX_TURNS = 2000
MAX_LAYERS = 4
BASE_STAMINA = 100
STAMINA_PER_HILL = 40
DIRECTIONS = {"UP": (-1, 0), "DOWN": (1, 0), "LEFT": (0, -1), "RIGHT": (0, 1)}

Symmetry = Literal["horizontal", "vertical", "origin"]


@dataclass(frozen=True)
class Board:
    """What never changes in a game."""

    walls: NDArray[np.bool_]  # (rows, cols)
    hills: NDArray[np.int64]  # (rows, cols): 0, or the hill's number, counted from 1 in order of id
    hill_ids: tuple[int, ...]  # the id of each hill in logs and map strings

    @classmethod
    def from_grids(cls, walls: NDArray, hill_ids: NDArray) -> "Board":
        """From two (rows, cols) grids, with 0 for no hill. Raises ValueError if the board is too large."""
        if walls.ndim != 2 or walls.shape != hill_ids.shape:
            raise ValueError(f"walls {walls.shape} and hills {hill_ids.shape} must be grids of one size")
        _check_size(*walls.shape)
        ids = np.unique(hill_ids[hill_ids != 0])
        if len(ids) > MAX_HILLS:
            raise ValueError(f"a board has at most {MAX_HILLS} hills, got {len(ids)}")
        hills = np.where(hill_ids == 0, 0, np.searchsorted(ids, hill_ids) + 1)
        return cls(walls.astype(bool), hills, tuple(ids.tolist()))

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.walls.shape[0], self.walls.shape[1]

    def neighbours(self) -> NDArray[np.int64]:
        """`(cells, directions)`: the cell one step away, or -1 for a wall or the edge."""
        rows, cols = self.shape
        cells = np.where(self.walls, -1, np.arange(rows * cols).reshape(rows, cols))
        framed = np.pad(cells, 1, constant_values=-1)
        shifted = [framed[1 + down :, 1 + right :][:rows, :cols] for down, right in DIRECTIONS.values()]
        return np.column_stack([grid.ravel() for grid in shifted])


@dataclass(frozen=True)
class Waves:
    """Power-ups drawn at random: at least `count` mirrored cells, every `interval` rounds."""

    interval: int
    count: int
    symmetry: Symmetry


@dataclass(frozen=True)
class Map:
    """All that a map string holds."""

    board: Board
    starts: NDArray[np.int64]  # (player, row and column)
    powerups: Waves | NDArray[np.int64]  # or a list (spawns, round and row and column)


def parse_board(map_string: str) -> Board:
    """The walls and hills of a map string."""
    fields = _fields(map_string)
    rows, cols = _integers(fields[0], "the size", 2)
    _check_size(rows, cols)
    if len(fields[3]) != rows * cols or not set(fields[3]) <= {"0", "1"}:
        raise ValueError(
            f"the map's walls must be {rows * cols} digits, 0 or 1; got {len(fields[3])} characters"
        )
    walls = np.frombuffer(fields[3].encode(), np.uint8).reshape(rows, cols) == ord("1")
    ids, cell_lists = _integers(fields[4], "the hill ids"), fields[5].split("_")
    if any(text.strip() for text in cell_lists[len(ids) :]):
        raise ValueError(f"the map has {len(ids)} hill ids, but cells for more hills")
    grid = np.zeros((rows, cols), np.int64)
    for hill, text in zip(ids, cell_lists, strict=False):
        cells = tuple(_cells(_integers(text, f"hill {hill}"), (rows, cols), f"hill {hill}").T)
        if cells[0].size and (hill == 0 or hill in grid or grid[cells].any()):
            raise ValueError(f"the map's hill {hill} needs an id other than 0, and cells, of its own")
        grid[cells] = hill
    return Board.from_grids(walls, grid)


def parse_map(map_string: str) -> Map:
    """The map that a map string describes. Raises ValueError, naming the field, if it is malformed."""
    board, fields = parse_board(map_string), _fields(map_string)
    numbers = [number for field in fields[1:3] for number in _integers(field, "a start", 2)]
    starts = _cells(numbers, board.shape, "a start")
    if board.walls[tuple(starts.T)].any() or (starts[0] == starts[1]).all():
        raise ValueError(f"the map's starts must be two different cells without walls, got {starts.tolist()}")
    if (board.neighbours()[starts @ (board.shape[1], 1)] < 0).all(axis=1).any():
        raise ValueError("a start on the map is walled in, so its player could never move")
    if fields[6] == "1":
        entries = [_integers(entry, "a power-up", 3) for entry in fields[7].split("_") if entry.strip()]
        spawns = np.array(entries, np.int64).reshape(-1, 3)
        _cells(spawns[:, 1:].ravel().tolist(), board.shape, "a power-up")
        return Map(board, starts, spawns)
    if fields[6] != "0":
        raise ValueError(f"the map's seventh field is 0 (random power-ups) or 1 (a list), got {fields[6]!r}")
    timing, _, name = fields[7].rpartition(",")
    interval, count = _integers(timing, "the power-ups' interval and count", 2)
    for symmetry in get_args(Symmetry):
        if name.strip().lower() == symmetry and interval >= 1 and count >= 0:
            return Map(board, starts, Waves(interval, count, symmetry))
    raise ValueError(
        "the map's power-ups need an interval from 1, a count from 0 and Horizontal, Vertical or Origin; "
        f"got {fields[7]!r}"
    )


def format_map(game_map: Map) -> str:
    """The inverse of `parse_map`."""

    def joined(*groups: ArrayLike) -> str:
        return "_".join(",".join(map(str, np.ravel(group))) for group in groups)

    board, powerups = game_map.board, game_map.powerups
    fields = [
        *map(joined, (board.shape, *game_map.starts)),
        "".join(np.where(board.walls.ravel(), "1", "0")),
        joined(board.hill_ids),
        joined(*(np.argwhere(board.hills == hill + 1) for hill in range(len(board.hill_ids)))),
    ]
    if isinstance(powerups, Waves):
        return "#".join([*fields, "0", f"{powerups.interval},{powerups.count},{powerups.symmetry.title()}"])
    return "#".join([*fields, "1", joined(*powerups)])


def _fields(map_string: str) -> list[str]:
    fields = [field.strip() for field in map_string.split("#")]
    if len(fields) != 8:
        raise ValueError(f"a map string has 8 fields joined by '#', got {len(fields)}")
    return fields


def _integers(text: str, what: str, count: int | None = None) -> list[int]:
    try:
        numbers = np.array([int(part) for part in text.split(",") if part.strip()], np.int32).tolist()
    except (ValueError, OverflowError):
        raise ValueError(f"the map needs 32-bit integers for {what}, got {text[:40]!r}") from None
    if count is not None and len(numbers) != count:
        raise ValueError(f"the map needs {count} integers for {what}, got {text[:40]!r}")
    return numbers


def _cells(numbers: list[int], shape: tuple[int, int], what: str) -> NDArray[np.int64]:
    if len(numbers) % 2:
        raise ValueError(f"the map needs pairs of row and column for {what}, got {len(numbers)} numbers")
    cells = np.array(numbers, np.int64).reshape(-1, 2)
    check_on_board(cells, shape, what)
    return cells


def check_on_board(cells: NDArray, shape: tuple[int, int], what: str) -> None:
    """Raise ValueError, naming `what`, unless every (…, row and column) of `cells` is within `shape`."""
    outside = ((cells < 0) | (cells >= shape)).any(axis=-1)
    if outside.any():
        raise ValueError(f"{what} is at {cells[outside][0].tolist()}, off the {shape[0]}×{shape[1]} board")


def _check_size(rows: int, cols: int) -> None:
    if not (1 <= rows <= MAX_SIDE and 1 <= cols <= MAX_SIDE):
        raise ValueError(f"a board is at most {MAX_SIDE}×{MAX_SIDE} and not empty, got {rows}×{cols}")
