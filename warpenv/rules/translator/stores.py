"""Assignments into arrays. The right side is read before the left is written."""

from dataclasses import dataclass

import numpy as np

from warpenv.rules.translator import arithmetic, ir
from warpenv.rules.translator.arrays import (
    Array,
    Shape,
    anywhere_in,
    as_array,
    as_scalar,
    as_table,
    broadcast,
    computed,
    copy_of,
    empty,
    fill,
    is_array,
    loops,
    operand,
    place_in,
    shape_of,
)
from warpenv.rules.translator.indexing import VaryingSlice, as_keys, select
from warpenv.rules.translator.ir import BOOL, Buffer, Expr, Load
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, checked_cast, const
from warpenv.rules.translator.tracing import Value, conditional, emit, frozen, trace


@dataclass(frozen=True)
class Joined:
    """An array that is made of pieces. Where it is stored at once, each piece goes straight to its place."""

    shape: Shape
    dtype: np.dtype
    pieces: list[tuple[Value, Array | Expr]]  # a key into the last axes, and what goes there

    def in_memory(self) -> Array:
        result = empty(self.shape, self.dtype, "joined")
        for key, piece in self.pieces:
            fill(select(result, key, "").array, piece)
        return result


def _loads(expr: Expr, buffer: Buffer | None) -> list[Load]:
    return [part for part in ir.parts([expr]) if isinstance(part, Load) and part.buffer is buffer]


def _reads(value: Array | Expr, buffer: Buffer | None) -> bool:
    if isinstance(value, Array):
        return value.size > 0 and bool(_loads(value.at(anywhere_in(value)), buffer))
    return bool(_loads(value, buffer))


def overlaps(target: Array, source: Array) -> bool:
    """Whether storing one element could change what a later one reads."""
    index = anywhere_in(target)
    place = place_in(target, index)

    def is_elsewhere(load: Load) -> bool:
        pairs = zip(load.indices, place.indices, strict=True)
        return any(a.bounds[1] < b.bounds[0] or b.bounds[1] < a.bounds[0] for a, b in pairs)

    return any(load != place and not is_elsewhere(load) for load in _loads(source.at(index), target.buffer))


def _note_write(target: Array) -> None:
    if target.sequence:
        raise Unsupported("a tuple or a list cannot change: make an array with np.array(…) or np.zeros(…)")
    assert target.buffer is not None
    if target.buffer.read_only:
        raise TypeError(target.buffer.read_only)
    trace().writes.append(target.buffer)
    trace().aliases.note_write(target.buffer)


def assign(target: Array, value: Value, is_gathered: bool = False) -> None:
    """`target[...] = value`, for a view."""
    _note_write(target)
    if isinstance(value, tuple | list) and target.ndim and not is_gathered and as_table(value) is None:
        items = [operand(item) for item in value]
        shape = shape_of(items)
        rest = (slice(None),) * (len(shape) - 1)
        value = Joined(shape, target.dtype, [((..., k, *rest), item) for k, item in enumerate(items)])
    if isinstance(value, Joined):
        lines_up = target.shape[target.ndim - len(value.shape) :] == value.shape and not is_gathered
        if lines_up and not any(_reads(piece, target.buffer) for _, piece in value.pieces):
            for key, piece in value.pieces:
                fill(select(target, key, "").array, piece)
            return
        value = value.in_memory()
    source = operand(value)
    if isinstance(source, Expr):
        source = checked_cast(source, target.dtype)
    elif not target.ndim:
        raise ValueError(f"one element cannot hold an array of shape {source.shape}")
    elif target.size and _reads(source, target.buffer):
        is_at_risk = is_gathered or overlaps(target, broadcast(source, target.shape))
        source = copy_of(source) if is_at_risk else source
    fill(target, source, independent=not is_gathered)


def assign_item(array: Array, key: Value, value: Value, name: str) -> None:
    """`array[key] = value`."""
    if array.buffer is None:
        array = copy_of(array)
    if (chosen := mask_in(array, key)) is not None:
        assign_where(array, chosen, one_number(value))
        return
    try:
        selection = select(array, safe_key(array, key), name)
    except VaryingSlice:
        if is_array(value) or isinstance(value, Joined):
            raise
        _fill_varying(array, as_keys(key, array.ndim, name), as_scalar(value), name)
        return
    assign(selection.array, value, selection.is_gathered)


def safe_key(array: Array, key: Value) -> tuple[Value, ...]:
    """`key`, with a copy of each array of indices that storing into `array` would change."""
    keys = [operand(each) if is_array(each) else each for each in (key if isinstance(key, tuple) else [key])]
    return tuple(
        copy_of(each) if isinstance(each, Array) and _reads(each, array.buffer) else each for each in keys
    )


def mask_in(array: Array, key: Value) -> Array | None:
    """The elements that `key` picks, if it is an array of bools over the first axes."""
    if not isinstance(key, Array | np.ndarray) or not key.ndim or key.dtype != BOOL:
        return None
    if key.shape != array.shape[: key.ndim]:
        raise IndexError(f"a mask of shape {key.shape} does not match an array of shape {array.shape}")
    mask = as_array(key)
    if mask.ndim == array.ndim:
        return mask
    return broadcast(select(mask, (..., *[None] * (array.ndim - mask.ndim)), "").array, array.shape)


def one_number(value: Value) -> Expr:
    if is_array(value) or isinstance(value, Joined):
        raise Unsupported("a[mask] can be given one number only: write a[:] = np.where(mask, new, a)")
    return as_scalar(value)


def assign_where(target: Array, chosen: Array, value: Array | Expr) -> None:
    """Store `value` in the `chosen` elements alone. It may read only the element that it replaces."""
    _note_write(target)
    if not target.size:
        return
    if overlaps(target, chosen):
        chosen = copy_of(chosen)
    source = broadcast(checked_cast(value, target.dtype) if isinstance(value, Expr) else value, target.shape)
    with loops(target.shape) as index, conditional(emit(ir.If(chosen.at(index), [], [])).then):
        emit(ir.Store(place_in(target, index), cast(source.at(index), target.dtype)))


def _fill_varying(array: Array, keys: list[Value], value: Expr, name: str) -> None:
    """A slice of any length can be filled with one number, since nothing then needs its shape."""
    whole = [slice(None) if isinstance(each, slice) else each for each in keys if each is not None]
    slices = [each for each in keys if isinstance(each, slice)]
    if any(is_array(each) for each in whole) or any(each.step is not None for each in slices):
        raise Unsupported("a slice whose length depends on data can have no step, and no array beside it")
    target = select(array, tuple(whole), name).array

    def end(given: Value, default: int, size: int) -> Expr:
        position = frozen(const(default) if given is None else as_scalar(given))
        is_negative = arithmetic.less(position, const(0))
        return frozen(arithmetic.where(is_negative, arithmetic.add(position, const(size)), position), "end")

    ends = [
        (end(each.start, 0, size), end(each.stop, size, size))
        for each, size in zip(slices, target.shape, strict=True)
    ]

    def is_inside(index: tuple[Expr, ...]) -> Expr:
        inside: Expr = const(True)
        for position, (start, stop) in zip(index, ends, strict=True):
            inside = arithmetic.bitwise_and(inside, arithmetic.greater_equal(position, start))
            inside = arithmetic.bitwise_and(inside, arithmetic.less(position, stop))
        return inside

    assign_where(target, computed(target.shape, BOOL, is_inside), value)


def assign_field(field: Array, value: Value) -> None:
    """`self.field = value`. In Python an older view would keep the old values, so it is then barred."""
    assert field.buffer is not None
    assign(field, value)
    field.buffer.generation += 1
