"""Maps: what a cell can hold, the benchmark's map, and reading a drawing."""

import numpy as np

from warpenv.envs.drawings import mistake, rows_of

# A cell is a set of these flags. Flag k is channel k of what a worker sees.
NUM_FLAGS = 7
STONE, WOOD, HOUSE, WATER, STONE_SOURCE, WOOD_SOURCE, ON_MAP = (1 << k for k in range(NUM_FLAGS))
RESOURCES = STONE, WOOD  # wherever an array has an axis of resources, they are in this order
SYMBOLS = {".": 0, "@": WATER, "S": STONE_SOURCE | STONE, "W": WOOD_SOURCE | WOOD}
LONGEST_SIDE = 256

LAYOUTS = {
    # The map of Zheng et al. (2020), which is `quadrant_25x25_20each_30clump` in Salesforce's `ai-economist`.
    "quadrant": """
        WWWWW..W....@.W..........
        WW.W........@.W......W.WW
        .W..........@.........W.W
        SW.S.S......@............
        ............@...W......W.
        .SS......................
        .S.......................
        .........................
        .........................
        S......S....@............
        ............@............
        ............@............
        @@@@@....@@@@@@@....@@@@@
        .S..........@............
        S.S.........@............
        ...S........@............
        SS.......................
        .SS......................
        SS.......................
        ..S......................
        ............@............
        ............@............
        ............@............
        ............@............
        S...........@............
    """,
}


def read_layout(layout: str) -> np.ndarray:
    """The (rows, columns) flags of a named layout, or of a drawing. In a lone line, spaces part the rows.

    Raises ValueError for an unknown name, an unknown symbol, uneven rows, or a map without both resources.
    """
    rows = rows_of(LAYOUTS.get(layout, layout))
    if len(rows) == 1:
        rows = rows[0].split()
    if len(rows) < 2:
        raise ValueError(
            f"no layout is named {layout[:40]!r}: give {', '.join(LAYOUTS)}, or a drawing of several rows"
        )
    if max(len(rows), *map(len, rows)) > LONGEST_SIDE:
        raise ValueError(f"a layout has at most {LONGEST_SIDE} rows and {LONGEST_SIDE} columns")
    for number, row in enumerate(rows):
        for column, symbol in enumerate(row):
            if symbol not in SYMBOLS:
                reason = f"{symbol!r} stands for nothing; the symbols are S, W, @, and '.' for bare ground"
                raise mistake(rows, number, column, reason)
        if len(row) != len(rows[0]):
            reason = f"this row has {len(row)} cells and the first has {len(rows[0])}; bare ground is '.'"
            raise mistake(rows, number, min(len(row), len(rows[0])), reason)
    cells = np.array([[ON_MAP | SYMBOLS[symbol] for symbol in row] for row in rows], np.uint8)
    if not all((cells & resource).any() for resource in RESOURCES):
        raise ValueError("a layout needs a source of stone, S, and a source of wood, W")
    return cells


def start_cells(cells: np.ndarray, num_workers: int) -> np.ndarray:
    """The (row, column) of each worker, from the least skilled up. Each quarter of them lines a corner.

    Raises ValueError if two would share a cell, or one would start in water or off the map.
    """
    rows, columns = cells.shape
    top_right, bottom_left = (0, columns - 1, -1), (rows - 1, 0, 1)  # a corner, and the way along its row
    top_left, bottom_right = (0, 0, 1), (rows - 1, columns - 1, -1)
    starts: list[tuple[int, int]] = []
    quarters = [4 * rank // num_workers for rank in range(num_workers)]
    for rank, quarter in enumerate(quarters):
        row, column, inwards = (top_right, bottom_left, top_left, bottom_right)[quarter]
        column += inwards * quarters[:rank].count(quarter)
        if not 0 <= column < columns or (row, column) in starts:
            raise ValueError(f"a layout of {columns} columns is too narrow for {num_workers} workers")
        if cells[row, column] & WATER:
            raise ValueError(
                f"a worker starts in row {row + 1}, column {column + 1}, where the layout has water"
            )
        starts.append((row, column))
    return np.array(starts)
