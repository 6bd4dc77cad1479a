"""From the drawing of a kitchen, with a character for each cell, to its floor plan."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from warpenv.envs.drawings import mistake, rows_of
from warpenv.envs.overcooked import things

CHEF = "A"
ONION_SYMBOLS = {
    " ": things.FLOOR,
    CHEF: things.FLOOR,
    "W": things.COUNTER,
    "X": things.SERVING,
    "P": things.POT,
    "B": things.PLATE_PILE,
    "O": things.FIRST_PILE,
}
RECIPE_SYMBOLS = ONION_SYMBOLS | {"R": things.INDICATOR, "L": things.BUTTON}
RECIPE_SYMBOLS |= {str(kind): things.FIRST_PILE + kind for kind in range(10)}
NEEDED = {"chef": CHEF, "pot": "P", "plate pile": "B", "serving place": "X"}
LONGEST_SIDE, MOST_CHARACTERS = 64, 65_536

Cell = tuple[int, int]  # a row and a column


class FloorPlan(NamedTuple):
    """The part of a kitchen that never changes."""

    stations: np.ndarray  # (rows, columns)
    starts: tuple[Cell, ...]  # of the chefs, in their order

    def cells_of(self, station: int) -> tuple[Cell, ...]:
        """The cells that have this station, in reading order."""
        return tuple((row, column) for row, column in np.argwhere(self.stations == station).tolist())

    def room_around(self, start: Cell) -> np.ndarray:
        """(rows, columns) bools: the floor that can be reached from `start`."""
        room, waiting = np.zeros(self.stations.shape, bool), [start]
        while waiting:
            row, column = cell = waiting.pop()
            if self.stations[cell] == things.FLOOR and not room[cell]:
                room[cell] = True
                waiting += [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]
        return room


def drawing_in(path: Path, symbols: Mapping[str, int]) -> str:
    """The drawing in a UTF-8 file. Raises ValueError if it cannot be read, and as `read_drawing` does."""
    try:
        with path.expanduser().open(encoding="utf-8") as file:
            drawing = file.read(MOST_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text: save it in that encoding") from None
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error.strerror}") from None
    read_drawing(drawing, symbols)  # now, while an error can still name the file
    return "\n".join(rows_of(drawing))


def read_drawing(drawing: str, symbols: Mapping[str, int]) -> FloorPlan:
    """The floor plan, with the chefs in reading order. Blank lines and space around a row are left out.

    Raises ValueError, which shows the cell, unless it is a closed rectangle in which a soup can be served.
    """
    if len(drawing) > MOST_CHARACTERS:
        raise ValueError(f"a drawing has at most {MOST_CHARACTERS:,} characters")
    rows = rows_of(drawing)
    if not rows:
        raise ValueError("the drawing is empty")
    if max(len(rows), *map(len, rows)) > LONGEST_SIDE:
        raise ValueError(f"a drawing has at most {LONGEST_SIDE} rows and {LONGEST_SIDE} columns")
    _check_cells(rows, symbols)
    stations = np.array([[symbols[symbol] for symbol in row] for row in rows])
    for name, symbol in NEEDED.items():
        if symbol not in "".join(rows):
            raise ValueError(f"the drawing has no {name} ({symbol})")
    if stations.max() < things.FIRST_PILE:
        raise ValueError("the drawing has no pile of ingredients (O)")
    starts = tuple((row, column) for row, column in np.ndindex(stations.shape) if rows[row][column] == CHEF)
    return FloorPlan(stations, starts)


def _check_cells(rows: list[str], symbols: Mapping[str, int]) -> None:
    cells = [(row, column, symbol) for row, text in enumerate(rows) for column, symbol in enumerate(text)]
    for row, column, symbol in cells:
        if symbol not in symbols:
            known = f"a space and {', '.join(each for each in symbols if each != ' ')}"
            raise mistake(rows, row, column, f"{symbol!r} stands for nothing; the symbols are {known}")
    height, width = len(rows), max(map(len, rows))
    for row, text in enumerate(rows):
        if len(text) < width:
            reason = f"this row has {len(text)} cells and the longest has {width}; neither end can be floor"
            raise mistake(rows, row, len(text), reason)
    for row, column, symbol in cells:
        if symbols[symbol] == things.FLOOR and not (0 < row < height - 1 and 0 < column < width - 1):
            raise mistake(rows, row, column, "the edge cannot be floor; close it with a counter (W)")
