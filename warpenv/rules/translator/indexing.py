"""numpy's subscripts, and the other ways to view an array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from warpenv.rules.translator import arithmetic
from warpenv.rules.translator.affine import Affine, affine, known_difference
from warpenv.rules.translator.arrays import (
    Array,
    Index,
    Shape,
    anywhere_in,
    as_array,
    as_scalar,
    broadcast,
    element,
    is_array,
    reindexed,
    stand_in,
    what_is,
)
from warpenv.rules.translator.ir import BOOL, INT, Const, Expr, Load, Op
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, const, guarded, in_range, is_number
from warpenv.rules.translator.tracing import Value, frozen, frozen_index


class VaryingSlice(Unsupported):
    """A slice whose length depends on data."""


def known_integer(value: Value, what: str) -> int:
    """Raises Unsupported if `value` depends on data or on a setting that can change."""
    if isinstance(value, Const) and value.dtype.kind != "f":
        return int(value.value)
    if isinstance(value, Expr):
        raise Unsupported(
            f"{what} must be known when the rules are compiled, and this one is known only as they run. "
            "If it is a setting, annotate it as Size; if it is data, use the largest size and a mask"
        )
    if not isinstance(value, int | np.integer):
        raise TypeError(
            f"{what} must be an integer, and this is {value if is_number(value) else what_is(value)}"
        )
    return int(value)


def known_shape(value: Value) -> Shape:
    extents = value if isinstance(value, tuple | list) else (value,)
    return tuple(known_integer(extent, "the size of an array") for extent in extents)


def known_axis(axis: Value, ndim: int) -> int:
    return int(np.lib.array_utils.normalize_axis_index(known_integer(axis, "an axis"), ndim))


def stepped(start: Expr, step: int, index: Expr) -> Expr:
    """start + step × index."""
    return arithmetic.add(start, arithmetic.multiply(index, const(step)))


def _window(given: slice, size: int, name: str) -> tuple[Expr, int, int]:
    """A slice's first index, its step and its length."""
    step = 1 if given.step is None else known_integer(given.step, "the step of a slice")
    ends = [None if end is None else as_scalar(end) for end in (given.start, given.stop)]
    if any(end is not None and end.dtype.kind == "f" for end in ends):
        raise TypeError("the ends of a slice must be integers: write int(…), and divide with //")
    if all(end is None or isinstance(end, Const) for end in ends):
        first, last = (None if end is None else int(end.bounds[0]) for end in ends)
        covered = range(size)[first:last:step]
        return const(covered.start if covered else 0), step, len(covered)
    start, stop = ends
    span = None if start is None or stop is None else known_difference(stop, start)
    if start is None or span is None or step < 0:
        raise VaryingSlice(
            "the length of this slice depends on data. Write a window as a[i : i + 3], with a length that "
            "is known, or take all of the array and a mask such as np.arange(len(a)) < n"
        )
    length = len(range(0, span, step))
    if span > size:
        raise IndexError(f"a window of {span} does not fit {name}, whose axis has {size} entries")
    if not length:
        return const(0), step, 0
    start = frozen(cast(start, INT), "start")
    if start.bounds[0] >= 0 and start.bounds[1] <= size - span:
        return start, step, length
    # Two negative ends count from the far edge, as in numpy.
    from_end = arithmetic.less(start, const(-span))
    start = frozen(arithmetic.where(from_end, arithmetic.add(start, const(size)), start), "start")
    inside = arithmetic.bitwise_and(
        arithmetic.greater_equal(start, const(0)), arithmetic.less_equal(start, const(size - span))
    )
    message = f"a window of {span} runs off the edge of {name}, whose axis has {size} entries: pad the array"
    return frozen(guarded(start, inside, message, (0, size - span)), "start"), step, length


@dataclass(frozen=True)
class Selection:
    """What a subscript picks."""

    array: Array  # a view, even where numpy would give a number or a copy
    is_element: bool
    is_gathered: bool  # it has integer arrays, so numpy copies and an element may be picked twice

    def value(self) -> Array | Expr:
        if self.is_element:
            return element(self.array, ())
        return replace(self.array, buffer=None, is_cheap=False) if self.is_gathered else self.array


def as_keys(key: Value, ndim: int, name: str) -> list[Value]:
    """One entry for each axis, besides those that are None. An Ellipsis stays, and stands for nothing."""
    keys = list(key) if isinstance(key, tuple) else [key]
    used = sum(each is not None and each is not Ellipsis for each in keys)
    if used > ndim:
        raise IndexError(f"too many indices: {name} has {ndim} {'axis' if ndim == 1 else 'axes'}")
    ellipses = [place for place, each in enumerate(keys) if each is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("a subscript can have only one ellipsis")
    gap = ellipses[0] if ellipses else len(keys)
    keys[gap:gap] = [slice(None)] * (ndim - used)
    return keys


def select(array: Array, key: Value, name: str) -> Selection:
    """`array[key]`, where faults call the array `name`."""
    keys = [as_array(each) if is_array(each) else each for each in as_keys(key, array.ndim, name)]
    lists = [each for each in keys if isinstance(each, Array) and each.ndim]
    if any(each.dtype == BOOL for each in lists):
        raise Unsupported(
            "the size of a[mask] depends on data. Keep the shape, as in np.where(mask, a, 0).sum(), "
            "or loop and test each element"
        )
    gathered = np.broadcast_shapes(*(each.shape for each in lists))
    # The axes of the integer arrays stand where those do, or first if anything else comes between them.
    advanced = [at for at, each in enumerate(keys) if not isinstance(each, slice | None | type(...))]
    is_apart = bool(lists) and advanced[-1] - advanced[0] >= len(advanced)
    shape: list[int] = list(gathered) if is_apart else []
    first_gathered = 0
    pickers: list[Callable[[Index], Expr]] = []
    for place, each in enumerate(keys):
        if lists and not is_apart and place == advanced[0]:
            first_gathered = len(shape)
            shape += gathered
        if each is None:
            shape.append(1)
        elif isinstance(each, slice):
            start, step, length = _window(each, array.shape[len(pickers)], name)
            pickers.append(_along(start, step, len(shape)))
            shape.append(length)
        elif is_array(each):
            axes = slice(first_gathered, first_gathered + len(gathered))
            pickers.append(_looked_up(broadcast(each, gathered), axes, array.shape[len(pickers)], name))
        elif each is not Ellipsis:
            pickers.append(_fixed(frozen_index(in_range(as_scalar(each), array.shape[len(pickers)], name))))
    view = reindexed(array, tuple(shape), lambda index: tuple(pick(index) for pick in pickers))
    return Selection(view, not shape and not any(each is Ellipsis for each in keys), bool(lists))


def _fixed(position: Expr) -> Callable[[Index], Expr]:
    return lambda _: position


def _along(start: Expr, step: int, axis: int) -> Callable[[Index], Expr]:
    return lambda index: stepped(start, step, index[axis])


def _looked_up(positions: Array, axes: slice, size: int, name: str) -> Callable[[Index], Expr]:
    return lambda index: in_range(positions.at(index[axes]), size, name)


def subscript(array: Array, key: Value, name: str) -> Array | Expr:
    """The value of `array[key]`."""
    return select(array, key, name).value()


def transposed(array: Array, axes: Sequence[int]) -> Array:
    """Axis k of the result is axis `axes[k]` of the array."""
    if sorted(axes) != list(range(array.ndim)):
        raise ValueError(f"the axes {tuple(axes)} do not match an array of shape {array.shape}")
    shape = tuple(array.shape[axis] for axis in axes)
    return reindexed(array, shape, lambda index: tuple(index[axes.index(axis)] for axis in range(len(axes))))


def flat_index(index: Index, shape: Shape) -> Expr:
    """The place of an element in C's order."""
    total: Expr = const(0)
    for position, extent in zip(index, shape, strict=True):
        total = _joined(total, position, const(extent))
    return total


def _joined(row: Expr, column: Expr, width: Expr) -> Expr:
    """row × width + column. It undoes `unflattened`, whose divisions would keep a loop from vectorising."""
    if isinstance(column, Op) and column.name == "modulo" and column.args[1] == width:
        whole = column.args[0]
        quotient = arithmetic.floor_divide(whole, width)
        if row == quotient:
            return whole
        if isinstance(row, Op) and row.name == "add" and row.args[1] == quotient:
            row, column = row.args[0], whole
    return arithmetic.add(arithmetic.multiply(row, width), column)


def unflattened(flat: Expr, shape: Shape) -> Index:
    """The inverse of `flat_index`."""
    index: list[Expr] = []
    for extent in reversed(shape):
        if extent == 1:
            index.append(const(0))
        else:
            index.append(arithmetic.modulo(flat, const(extent)) if flat.bounds[1] >= extent else flat)
            flat = arithmetic.floor_divide(flat, const(extent))
    return tuple(reversed(index))


def reshaped(array: Array, wanted: Shape) -> Array:
    """The same elements in C's order. One extent may be −1."""
    given = math.prod(extent for extent in wanted if extent != -1)
    shape = tuple(array.size // max(given, 1) if extent == -1 else extent for extent in wanted)
    if math.prod(shape) != array.size or min(shape, default=0) < 0 or wanted.count(-1) > 1:
        raise ValueError(f"cannot reshape an array of shape {array.shape} into shape {wanted}")
    if not array.size:
        return replace(array, shape=shape, table=None)
    if shape == array.shape:
        return array
    runs = _matching_runs(array.shape, shape)
    merges = any(sum(extent > 1 for extent in array.shape[old]) > 1 for old, _ in runs)
    if merges and array.buffer is not None and not is_contiguous(array):
        array = stand_in(array)  # numpy may or may not copy it
    old_shape = array.shape

    def source_index(index: Index) -> Index:
        pieces = (unflattened(flat_index(index[new], shape[new]), old_shape[old]) for old, new in runs)
        return tuple(position for piece in pieces for position in piece)

    return reindexed(array, shape, source_index)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """The shortest runs of axes, in both shapes, that hold the same elements. A split needs no division."""
    ends_in_old = {math.prod(old[:end]): end for end in range(len(old) + 1)}
    ends_in_new = {math.prod(new[:end]): end for end in range(len(new) + 1)}
    runs, old_start, new_start = [], 0, 0
    for count in sorted(ends_in_old.keys() & ends_in_new.keys()):
        runs.append((slice(old_start, ends_in_old[count]), slice(new_start, ends_in_new[count])))
        old_start, new_start = ends_in_old[count], ends_in_new[count]
    return runs


def is_contiguous(view: Array) -> bool:
    """Whether a view's elements follow each other in its buffer, in C's order."""
    index = anywhere_in(view)
    place = view.at(index)
    if not isinstance(place, Load):
        return True
    in_buffer, in_view = Affine({}), affine(flat_index(index, view.shape))
    for position, extent in zip(place.indices, place.buffer.shape, strict=True):
        in_buffer = in_buffer * extent + affine(position)
    return all(in_buffer.terms.get(term) == factor for term, factor in in_view.terms.items())
