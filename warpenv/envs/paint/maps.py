"""The built-in maps. `#` is a wall, `A` and `B` are the starts, and a digit is a hill's cell."""

import numpy as np

from warpenv.envs.paint.board import Board, Map, Waves, format_map

_NO_POWERUPS = Waves(1, 0, "origin")
_DRAWINGS = {
    "courtyard": (
        Waves(20, 2, "origin"),
        """
        A.......
        ......11
        ..#...1.
        ...22...
        ...22...
        .3...#..
        33......
        .......B
        """,
    ),
    "bridges": (
        Waves(40, 4, "vertical"),
        """
        .......#.......
        ..11...#...22..
        ..11.......22..
        .......#.......
        ...#..333..#...
        A..#..333..#..B
        ...#..333..#...
        .......#.......
        ..44.......55..
        ..44...#...55..
        .......#.......
        """,
    ),
    "orchard": (
        Waves(50, 6, "horizontal"),
        """
        ..........A..........
        .....................
        ..#...#.......#...#..
        ...111.........222...
        ...111...###...222...
        ...111.........222...
        ..#...#.......#...#..
        .....................
        ........#...#........
        .........333.........
        ####.....333.....####
        .........333.........
        ........#...#........
        .....................
        ..#...#.......#...#..
        ...444.........555...
        ...444...###...555...
        ...444.........555...
        ..#...#.......#...#..
        .....................
        ..........B..........
        """,
    ),
}


def _rows(drawing: str) -> list[str]:
    lines = [line.split() for line in drawing.strip().splitlines() if line.strip()]
    if len(lines) == 1:
        return lines[0]
    for words in lines:
        if len(words) > 1 and max(map(len, words)) > 1:
            raise ValueError(
                f"the line {' '.join(words)!r} may be one row or several: "
                "put each row on a line, with a space between all of its cells or none"
            )
    return ["".join(words) for words in lines]


def map_from_drawing(drawing: str, powerups: Waves = _NO_POWERUPS) -> str:
    """The map string of a drawing, which has a row on each line, or is one line with spaces between rows.

    With a row on each line, there may be a space between cells. Raises ValueError for any other drawing.
    """
    rows = _rows(drawing)
    marks = "".join(rows)
    if len(set(map(len, rows))) != 1 or sorted(c for c in marks if c not in "#.123456789") != ["A", "B"]:
        raise ValueError("a drawing has rows of one length, an A and a B, and otherwise only #, . and 1 to 9")
    grid = np.array(list(marks)).reshape(len(rows), -1)
    board = Board.from_grids(grid == "#", np.where(np.strings.isdigit(grid), grid, "0").astype(int))
    return format_map(Map(board, np.vstack([np.argwhere(grid == start) for start in "AB"]), powerups))


MAPS = {name: map_from_drawing(drawing, powerups) for name, (powerups, drawing) in _DRAWINGS.items()}
