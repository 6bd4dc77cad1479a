"""Random starts that both games draw, in Python rules."""

from typing import Any

import numpy as np


def distinct_cells(random: Any, count: int, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns, each (count,), of different cells. `random` is the rules' `self.random`.

    This is Floyd's sampling, which draws once for each cell that it picks, and not for the whole board.
    """
    cells = np.full(count, -1)
    for i in range(count):
        last = rows * columns - count + i
        cell = random.integer(last + 1)
        cells[i] = last if cell in cells else cell
    return divmod(random.permutation(cells), columns)
