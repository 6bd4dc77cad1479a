"""The nearest-neighbour search."""

import math
from collections.abc import Callable

from warpenv import neighbours
from warpenv.rules.translator import ir
from warpenv.rules.translator.arrays import as_array, as_scalar, broadcast, empty, fill, operand
from warpenv.rules.translator.indexing import known_integer, transposed
from warpenv.rules.translator.ir import BOOL, FLOAT, INT
from warpenv.rules.translator.scalars import cast
from warpenv.rules.translator.tracing import Value, emit

_CALL = "find_nearest({0}, {team}, {1}, {2}, {3}, py::flags({4}), py::flags({5}), {6})"


def find_nearest(
    x: Value, y: Value, k: Value, seeks: Value = True, targets: Value = True, within: Value = math.inf
) -> Value:
    points = as_array(x)
    count, wanted = points.size, known_integer(k, "the number of neighbours")
    if points.ndim != 1 or not count or wanted < 1:
        raise ValueError("find_nearest takes coordinates of shape (points,), and a k of at least 1")
    arrays = [empty((neighbours.space_for(count),), INT, "search"), empty((wanted, count), INT, "nearest")]
    for given, dtype in ((points, FLOAT), (y, FLOAT), (seeks, BOOL), (targets, BOOL)):
        arrays.append(empty((count,), dtype, "points"))
        fill(arrays[-1], broadcast(operand(given), (count,)))
    buffers = tuple(array.buffer for array in arrays if array.buffer)
    emit(ir.Routine(_CALL, buffers, (cast(as_scalar(within), FLOAT),), needs_team=True))
    return transposed(arrays[1], [1, 0])


FUNCTIONS: dict[object, Callable[..., Value]] = {neighbours.find_nearest: find_nearest}
