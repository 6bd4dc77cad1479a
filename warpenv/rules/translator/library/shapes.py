"""numpy's ways to view, join and rearrange arrays."""

from collections.abc import Callable
from functools import partial

import numpy as np

from warpenv.rules.translator import arithmetic, indexing
from warpenv.rules.translator.arrays import (
    Array,
    Index,
    as_array,
    as_scalar,
    broadcast,
    elementwise,
    joined_type,
    operand,
    reindexed,
    shape_of,
    stand_in,
    table_of,
)
from warpenv.rules.translator.cells import settled
from warpenv.rules.translator.indexing import known_axis, known_integer, known_shape
from warpenv.rules.translator.library.creation import eye, own_copy
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import const, in_range
from warpenv.rules.translator.sequences import unpacked
from warpenv.rules.translator.stores import Joined
from warpenv.rules.translator.tracing import Value, frozen

_ALL = slice(None)


def reshape(a: Value, shape: Value) -> Array:
    return indexing.reshaped(as_array(a), known_shape(shape))


def ravel(a: Value) -> Array:
    return reshape(a, -1)


def transpose(a: Value, axes: Value = None) -> Array:
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else axes
    return indexing.transposed(array, [known_axis(axis, array.ndim) for axis in order])


def swapaxes(a: Value, axis1: Value, axis2: Value) -> Array:
    array = as_array(a)
    order, first, second = (
        list(range(array.ndim)),
        known_axis(axis1, array.ndim),
        known_axis(axis2, array.ndim),
    )
    order[first], order[second] = second, first
    return indexing.transposed(array, order)


def moveaxis(a: Value, source: Value, destination: Value) -> Array:
    array = as_array(a)
    order = list(range(array.ndim))
    moved = order.pop(known_axis(source, array.ndim))
    order.insert(known_axis(destination, array.ndim), moved)
    return indexing.transposed(array, order)


def expand_dims(a: Value, axis: Value) -> Array:
    array = as_array(a)
    place = known_axis(axis, array.ndim + 1)
    return indexing.reshaped(array, (*array.shape[:place], 1, *array.shape[place:]))


def squeeze(a: Value, axis: Value = None) -> Array:
    array = as_array(a)
    dropped = range(array.ndim) if axis is None else [known_axis(axis, array.ndim)]
    shape = [
        extent for k, extent in enumerate(array.shape) if k not in dropped or (extent != 1 and axis is None)
    ]
    return indexing.reshaped(array, tuple(shape))


def flip(m: Value, axis: Value = None) -> Array:
    array = as_array(m)
    flipped = range(array.ndim) if axis is None else [known_axis(axis, array.ndim)]
    key = tuple(slice(None, None, -1) if k in flipped else _ALL for k in range(array.ndim))
    return indexing.select(array, key, "the array").array


def _along(array: Array, axis: int, extent: int, source: Callable[[Value], Value]) -> Array:
    """A new array, whose element i along `axis` is element `source(i)` of `array`."""

    def source_index(index: Index) -> Index:
        return (*index[:axis], source(index[axis]), *index[axis + 1 :])

    return own_copy(reindexed(array, (*array.shape[:axis], extent, *array.shape[axis + 1 :]), source_index))


def roll(a: Value, shift: Value, axis: Value = None) -> Array:
    array = as_array(a)
    if axis is None:
        return own_copy(indexing.reshaped(roll(ravel(array), shift, 0), array.shape))
    along = known_axis(axis, array.ndim)
    size = const(max(1, array.shape[along]))
    back = frozen(arithmetic.modulo(arithmetic.negative(as_scalar(shift)), size), "shift")
    return _along(
        array, along, array.shape[along], lambda i: arithmetic.modulo(arithmetic.add(i, back), size)
    )


def repeat(a: Value, repeats: Value, axis: Value = None) -> Array:
    array = ravel(a) if axis is None else as_array(a)
    along, times = known_axis(axis or 0, array.ndim), known_integer(repeats, "the number of repeats")
    return _along(
        array, along, array.shape[along] * times, lambda i: arithmetic.floor_divide(i, const(times))
    )


def tile(A: Value, reps: Value) -> Array:
    times, array = known_shape(reps), as_array(A)
    array = indexing.reshaped(array, (1,) * (len(times) - array.ndim) + array.shape)
    for axis, count in enumerate(times, array.ndim - len(times)):
        size = array.shape[axis]
        array = _along(array, axis, size * count, lambda i, size=size: arithmetic.modulo(i, const(size)))  # type: ignore[misc]
    return array


def _joined(pieces: list[Array], axis: int) -> Joined:
    first = pieces[0].shape
    if any(each.shape[:axis] + each.shape[axis + 1 :] != first[:axis] + first[axis + 1 :] for each in pieces):
        shapes = ", ".join(str(each.shape) for each in pieces)
        raise ValueError(f"arrays of shapes {shapes} cannot be joined along axis {axis}")
    placed, end = [], 0
    for piece in pieces:
        start, end = end, end + piece.shape[axis]
        placed.append(((..., slice(start, end), *[_ALL] * (len(first) - axis - 1)), piece))
    return Joined((*first[:axis], end, *first[axis + 1 :]), joined_type(pieces), list(placed))


def concatenate(arrays: Value, axis: Value = 0) -> Joined:
    pieces = [ravel(each) if axis is None else as_array(each) for each in unpacked(arrays)]
    if len({each.ndim for each in pieces}) != 1 or not pieces[0].ndim:
        raise ValueError("concatenate needs arrays with one number of axes: write a lone number as [x]")
    return _joined(pieces, known_axis(axis or 0, pieces[0].ndim))


def stack(arrays: Value, axis: Value = 0) -> Joined:
    pieces = [operand(each) for each in unpacked(arrays)]
    count, *shape = shape_of(pieces)
    along = known_axis(axis, len(shape) + 1)
    placed = [((..., k, *[_ALL] * (len(shape) - along)), piece) for k, piece in enumerate(pieces)]
    return Joined((*shape[:along], count, *shape[along:]), joined_type(pieces), list(placed))


def _at_least(value: Value, ndim: int) -> Array:
    array = as_array(value)
    return indexing.reshaped(array, (1,) * (ndim - array.ndim) + array.shape)


def hstack(tup: Value) -> Joined:
    pieces = [_at_least(each, 1) for each in unpacked(tup)]
    return concatenate(pieces, min(1, pieces[0].ndim - 1))


def column_stack(tup: Value) -> Joined:
    pieces = [_at_least(each, 1) for each in unpacked(tup)]
    return concatenate([expand_dims(each, 1) if each.ndim == 1 else each for each in pieces], 1)


def _repeating(mode: str) -> Value:
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise Unsupported("np.pad in the rules has the modes constant, edge, wrap, reflect and symmetric")
    return mode


def _entry(table: Array, position: Value) -> Value:
    return table.at((position,))


def broadcast_to(array: Value, shape: Value) -> Array:
    values = broadcast(operand(array), known_shape(shape))
    return own_copy(values) if values.buffer is None else stand_in(values)


def diag(v: Value) -> Array:
    array = as_array(v)
    if array.ndim == 2:
        return reindexed(array, (min(array.shape),), lambda index: (index[0], index[0]))
    if array.ndim != 1:
        raise ValueError("np.diag takes an array with one axis or two")
    return as_array(elementwise(arithmetic.where, eye(array.size, dtype=bool), array, const(0, array.dtype)))


def rot90(m: Value, k: Value = 1) -> Array:
    array = as_array(m)
    for _ in range(known_integer(k, "the number of turns") % 4):
        array = swapaxes(flip(array, 1), 0, 1)
    return array


def append(arr: Value, values: Value, axis: Value = None) -> Joined:
    return concatenate((arr, values), axis)


def pad(array: Value, pad_width: Value, mode: str = "constant", constant_values: Value = 0) -> Array | Joined:
    inner = as_array(array)
    widths = np.broadcast_to(pad_width, (inner.ndim, 2)).tolist()
    if mode != "constant":  # numpy itself says which element each one repeats
        for axis, width in enumerate(widths):
            sources = table_of(np.pad(np.arange(inner.shape[axis]), width, _repeating(mode)))
            inner = _along(inner, axis, sources.size, partial(_entry, sources))
        return inner
    shape = tuple(before + size + after for size, (before, after) in zip(inner.shape, widths, strict=True))
    middle = tuple(
        slice(before, before + size) for size, (before, _) in zip(inner.shape, widths, strict=True)
    )
    return Joined(shape, inner.dtype, [((...,), as_scalar(constant_values)), ((..., *middle), inner)])


def unravel_index(indices: Value, shape: Value) -> tuple[Value, ...]:
    extents = known_shape(shape)
    flat = settled(
        elementwise(partial(in_range, size=int(np.prod(extents)), name="the shape"), indices), "flat"
    )
    return tuple(elementwise(partial(_coordinate, extents, axis), flat) for axis in range(len(extents)))


def _coordinate(extents: tuple[int, ...], axis: int, flat: Value) -> Value:
    return indexing.unflattened(flat, extents)[axis]


FUNCTIONS: dict[object, Callable[..., Value]] = {
    **{getattr(np, each.__name__): each for each in (reshape, ravel, transpose, swapaxes, moveaxis, squeeze)},
    **{
        getattr(np, each.__name__): each
        for each in (expand_dims, flip, roll, repeat, tile, pad, unravel_index)
    },
    **{
        getattr(np, each.__name__): each
        for each in (concatenate, stack, hstack, column_stack, append, diag, rot90)
    },
    np.vstack: lambda tup: concatenate([_at_least(each, 2) for each in unpacked(tup)]),
    np.broadcast_to: broadcast_to,
    np.broadcast_shapes: lambda *shapes: np.broadcast_shapes(*map(known_shape, shapes)),
    np.shape: shape_of,
    np.ndim: lambda a: len(shape_of(a)),
    np.size: lambda a: int(np.prod(shape_of(a))),
}
