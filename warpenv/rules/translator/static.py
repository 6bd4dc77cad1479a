"""What is known while translating, and can be worked out by Python itself."""

import builtins
import enum
import math
from dataclasses import replace

import numpy as np

from warpenv.rules.objects.base import Exposed
from warpenv.rules.translator.arrays import Array, table_of
from warpenv.rules.translator.ir import Expr
from warpenv.rules.translator.tracing import Value

_PURE_BUILTINS = "abs all any bool chr divmod float frozenset int len max min ord pow round str sum tuple"
_PURE = {getattr(builtins, name) for name in _PURE_BUILTINS.split()}
_CHANGES_ITS_ARGUMENT = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}
_READING_METHODS = {"count", "get", "index", "items", "keys", "values", "bit_count", "bit_length"}


class Running:
    """The base of the translator's own values that exist only as the rules run."""


def is_known(value: Value) -> bool:
    """Whether Python can have the value itself, now."""
    if isinstance(value, tuple | list):
        return all(map(is_known, value))
    if isinstance(value, slice):
        return is_known((value.start, value.stop, value.step))
    return not isinstance(value, Expr | Array | Exposed | Running)


def is_pure(function: Value) -> bool:
    """Whether its result depends on its arguments alone, and it changes none of them."""
    if isinstance(function, type):
        return function in _PURE or issubclass(
            function, enum.Enum | np.generic | np.dtype | np.finfo | np.iinfo
        )
    module = getattr(function, "__module__", None) or ""
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc) or owner is math or hasattr(function, "cache_info"):
        return True
    if isinstance(owner, str | tuple | list | dict | range | int):
        return isinstance(owner, str) or function.__name__ in _READING_METHODS
    if module in ("numpy", "numpy.linalg"):
        return function not in _CHANGES_ITS_ARGUMENT and not function.__name__.startswith(("save", "set"))
    return owner is builtins and function in _PURE


def fresh_if_array(result: Value) -> Value:
    """An array that Python has just made is the rules' own, and they may change it."""
    if isinstance(result, np.ndarray) and result.ndim:
        return replace(table_of(result), buffer=None)
    return result
