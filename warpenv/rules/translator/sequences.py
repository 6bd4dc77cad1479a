"""Tuples, lists and ranges, whose lengths are always known."""

from dataclasses import dataclass, replace

import numpy as np

from warpenv.rules.translator.arrays import (
    Array,
    as_array,
    as_scalar,
    as_table,
    item,
    note_shared,
    shape_of,
    table_of,
    what_is,
)
from warpenv.rules.translator.cells import like, settled
from warpenv.rules.translator.ir import INT, Const, Expr, Origin
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, coming_from, const, in_range, is_number
from warpenv.rules.translator.tracing import Value, frozen

MOST_SPELT_OUT = 16  # values of a table's row that become a tuple of their own


@dataclass(frozen=True, eq=False)
class Undecided:
    """A value that the compiled rules cannot hold. That matters only if it is used."""

    what: str

    def __repr__(self) -> str:
        return f"{self.what}, which depends on data"

    def __bool__(self) -> bool:
        raise Unsupported(f"this is {self!r}. Only numbers, arrays, tuples of them and agents can")

    def __eq__(self, other: object) -> bool:
        return bool(self)


def unpacked(value: Value) -> list[Value]:
    """The items of a tuple or an array, as `a, b = value` takes them."""
    if isinstance(value, Array) and value.ndim:
        value = value if value.is_cheap else settled(value)
        return [spelt_out(item(value, const(k))) for k in range(value.shape[0])]
    if isinstance(value, Expr | Array) or is_number(value):
        raise TypeError("one number cannot be unpacked")
    if not isinstance(value, tuple | list | range | np.ndarray | str):
        raise TypeError(f"{what_is(value)} cannot be unpacked: loop over it, or make a tuple")
    return list(value)


def spelt_out(value: Value) -> Value:
    """A short row of a table as the tuple or list that it is in Python."""
    if isinstance(value, Array) and value.sequence and value.size <= MOST_SPELT_OUT:
        return value.sequence(unpacked(value))
    return value


def _innermost_type(sequence: Value) -> type:
    while isinstance(sequence[0], tuple | list) and sequence[0]:
        sequence = sequence[0]
    return list if isinstance(sequence, list) else tuple


def pick(sequence: tuple | list | range, index: Expr, name: str) -> Value:
    """`sequence[index]`, where the index is known only as the rules run."""
    if isinstance(index, Const):
        return sequence[int(index.value)]
    if index.dtype == bool:
        index = cast(index, INT)
    return _picked(sequence, frozen(in_range(index, len(sequence), name), "index"), name)


def _picked(items: tuple | list | range, index: Expr, name: str) -> Value:
    first = items[0]
    if isinstance(first, tuple | list):
        if any(not isinstance(each, tuple | list) or len(each) != len(first) for each in items):
            raise Unsupported(f"the rows of {name} differ in length: pad them, or pick one with `if`")
        table = as_table(items) if len(first) > MOST_SPELT_OUT or shape_of(first)[1:] else None
        if table is None:  # each column has a type of its own
            return like(first, [_picked(column, index, name) for column in zip(*items, strict=True)])
        return spelt_out(item(replace(table_of(table), sequence=_innermost_type(items)), index))
    if all(isinstance(each, Expr | Array | np.ndarray) or is_number(each) for each in items):
        picked = item(as_array(items), index)
        if isinstance(picked, Array):
            for original in items:
                note_shared(picked, original)
            return picked
        origins = {as_scalar(each).origin for each in items}
        return coming_from(picked, origins.pop() if len(origins) == 1 else Origin.EITHER)
    if all(each is first for each in items):
        return first
    return Undecided(f"an item of {name} that is {what_is(first)} or the like")
