"""Attributes and subscripts, to read and to assign."""

from types import MethodType

import numpy as np

from warpenv.rules.objects.base import Exposed
from warpenv.rules.translator import indexing, stores
from warpenv.rules.translator.arrays import Array, as_array, what_is
from warpenv.rules.translator.ir import Const, Expr
from warpenv.rules.translator.library.methods import ATTRIBUTES, METHODS
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.sequences import pick, spelt_out
from warpenv.rules.translator.static import Running, is_known
from warpenv.rules.translator.tracing import Value

_FIXED_SIZE = "make an array of the greatest size with np.zeros, and keep a count beside it"
_CHANGES_A_LIST = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "add", "update"}
_ADVICE = {
    **dict.fromkeys(("append", "push", "pop"), f"An array's size is fixed: {_FIXED_SIZE}"),
    **dict.fromkeys(("allow", "forbid", "allow_only", "set"), "Assign to it, as in mask[choice] = False"),
    "tolist": "Use the array as it is",
    "nonzero": "The size of its result would depend on data: use np.where(mask, a, b), argmax or a loop",
}


def attribute(owner: Value, name: str) -> Value:
    """`owner.name`."""
    if isinstance(owner, tuple | list | dict | set) and name in _CHANGES_A_LIST:
        raise Unsupported(f"a {type(owner).__name__} cannot grow or change in the rules: {_FIXED_SIZE}")
    if isinstance(owner, Expr | Array) or (isinstance(owner, np.ndarray) and name in METHODS):
        if name in METHODS:
            return MethodType(METHODS[name], owner)
        if name in ATTRIBUTES:
            return ATTRIBUTES[name](owner)
        if name == "value" and isinstance(owner, Expr):  # of an IntEnum
            return owner
        advice = _ADVICE.get(name, f"An array has {', '.join(sorted([*ATTRIBUTES, *METHODS]))}")
        raise AttributeError(f"in the rules, {what_is(owner)} has no .{name}. {advice}")
    if isinstance(owner, Running):
        raise AttributeError(f"{owner!r} has no .{name}")
    return getattr(owner, name)


def set_attribute(owner: Value, name: str, value: Value) -> None:
    """`owner.name = value`."""
    if not isinstance(owner, Exposed):
        raise Unsupported(f"{what_is(owner)} cannot change in the rules: keep what changes in a State field")
    setattr(owner, name, value)


def _plain(key: Value) -> Value:
    """With each index that has turned out to be known as a Python number."""
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    return int(key.value) if isinstance(key, Const) and key.dtype.kind == "i" else key


def subscript(owner: Value, key: Value, name: str) -> Value:
    """`owner[key]`, where messages call the owner `name`."""
    key = _plain(key)
    if isinstance(owner, Exposed):
        return owner[key]
    if isinstance(owner, Array) or (isinstance(owner, np.ndarray) and not is_known(key)):
        if isinstance(owner, Array) and owner.sequence and isinstance(key, tuple):
            raise TypeError("a tuple or a list takes one index at a time: write a[i][j], or make it an array")
        return spelt_out(
            indexing.subscript(owner if isinstance(owner, Array) else as_array(owner), key, name)
        )
    if isinstance(owner, Expr) and isinstance(key, tuple) and not key:  # as one of numpy's scalars allows
        return owner
    if isinstance(owner, Expr | Running):
        raise TypeError(f"{name} is {what_is(owner)}, which takes no index")
    if is_known(key):
        return owner[key]
    if isinstance(owner, tuple | list | range) and isinstance(key, Expr):
        return pick(owner, key, name)
    if isinstance(owner, tuple | list | range):
        raise Unsupported(
            f"{name} is a {type(owner).__name__}, and takes one number as an index: make it an array"
        )
    if isinstance(owner, dict):
        raise Unsupported(
            "a dict cannot be looked up as the rules run: use a tuple or an array, with an index"
        )
    raise Unsupported(f"{name} is {what_is(owner)}, which cannot be indexed as the rules run: use an array")


def set_subscript(owner: Value, key: Value, value: Value, name: str) -> None:
    """`owner[key] = value`."""
    if isinstance(owner, Exposed):
        owner[_plain(key)] = value
    elif isinstance(owner, Array | np.ndarray):
        stores.assign_item(owner if isinstance(owner, Array) else as_array(owner), key, value, name)
    elif isinstance(owner, tuple | list | dict):
        raise Unsupported(
            f"{name} is a {type(owner).__name__}, and cannot change: make an array with np.zeros"
        )
    else:
        raise TypeError(f"{name} is {what_is(owner)}, which takes no index")
