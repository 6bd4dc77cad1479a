"""The arrays that interpreted rules are given."""

from typing import Any

import numpy as np


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, np.unsignedinteger | np.int8 | np.int16)
    return int(value) if is_narrow else value


class Cells(np.ndarray):
    """A numpy array, but for two things in which compiled rules have settled what numpy leaves awkward.

    One element of a narrow integer type is a Python int, which does not wrap round. And sorts are stable.
    """

    def __getitem__(self, key: Any) -> Any:
        return _widened(super().__getitem__(key))

    def __array_wrap__(self, result: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        if not result.ndim:
            return _widened(result.view(np.ndarray)[()])
        return as_cells(result.astype(np.int64) if result.dtype == np.uint64 else result)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        result = super().__array_function__(function, types, args, keywords)
        return as_cells(result) if isinstance(result, np.ndarray) and result.ndim else result

    def argsort(self, axis: Any = -1, kind: Any = None, order: Any = None, **ignored: Any) -> Any:
        return super().argsort(axis, "stable", order)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __str__(self) -> str:
        return str(self.view(np.ndarray))


def as_cells(array: np.ndarray, is_writable: bool = True) -> np.ndarray:
    """A view of `array`."""
    cells = array if isinstance(array, Cells) and is_writable else array.view(Cells)
    if not is_writable:
        cells.flags.writeable = False
    return cells
