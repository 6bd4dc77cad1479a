"""numpy's ways to make an array."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from warpenv.rules.translator import arithmetic
from warpenv.rules.translator.affine import known_difference
from warpenv.rules.translator.arrays import (
    Array,
    as_array,
    as_own_number,
    as_scalar,
    broadcast,
    computed,
    converted,
    is_array,
    operand,
    shape_of,
    stand_in,
)
from warpenv.rules.translator.indexing import known_integer, known_shape
from warpenv.rules.translator.ir import BOOL, Const, Expr
from warpenv.rules.translator.scalars import as_dtype, cast, const
from warpenv.rules.translator.tracing import Value, frozen


def own_copy(array: Array) -> Array:
    """The values as a new array, which gets its memory when it gets a name."""
    return replace(array, buffer=None, sequence=None)


def array(object: Value, dtype: Value = None, *, copy: bool = True) -> Value:
    if not is_array(object):
        number = as_scalar(object)
        return as_own_number(number if dtype is None else cast(number, as_dtype(dtype)))
    result = as_array(object)
    if dtype is not None and as_dtype(dtype) != result.dtype:
        return converted(result, as_dtype(dtype))
    if dtype in (int, float) and not copy and result.buffer is not None:
        # To numpy these have 64 bits. So it copies a field, and may or may not copy an array of the rules.
        return own_copy(result) if result.buffer.kind == "simulator" else stand_in(result)
    is_new = copy or not isinstance(object, Array | np.ndarray) or getattr(object, "sequence", None)
    return own_copy(result) if is_new else result


def asarray(a: Value, dtype: Value = None) -> Value:
    return array(a, dtype, copy=False)


def full(shape: Value, fill_value: Value, dtype: Value = None) -> Array:
    values = broadcast(operand(fill_value), known_shape(shape))
    return own_copy(values if dtype is None else converted(values, as_dtype(dtype)))


def zeros(shape: Value, dtype: Value = float) -> Array:
    return full(shape, 0, dtype or float)


def ones(shape: Value, dtype: Value = float) -> Array:
    return full(shape, 1, dtype or float)


def full_like(a: Value, fill_value: Value, dtype: Value = None) -> Array:
    return full(shape_of(a), fill_value, dtype or operand(a).dtype)


def arange(start: Value, stop: Value = None, step: Value = 1, dtype: Value = None) -> Array:
    first, last = (const(0), as_scalar(start)) if stop is None else (as_scalar(start), as_scalar(stop))
    stride = as_scalar(step)
    if all(isinstance(each, Const) for each in (first, last, stride)):
        count = max(0, int(np.ceil((last.value - first.value) / stride.value)))  # type: ignore[attr-defined]
    else:  # a window such as arange(x - 1, x + 2)
        is_whole = first.dtype.kind != "f" and last.dtype.kind != "f"
        span = known_difference(last, first) if is_whole else None
        length = known_integer(frozen(last) if span is None else span, "the length of an arange")
        count = len(range(0, length, known_integer(step, "the step of an arange")))
    result_type = arithmetic.add(arithmetic.add(first, stride), last).dtype
    first = frozen(cast(first, result_type))
    result = computed(
        (count,), result_type, lambda i: arithmetic.add(first, arithmetic.multiply(i[0], stride)), True
    )
    return result if dtype is None else converted(result, as_dtype(dtype))


def eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = float) -> Array:
    shape, offset = known_shape((N, N if M is None else M)), frozen(as_scalar(k))

    def is_on_diagonal(index: tuple[Expr, ...]) -> Expr:
        return arithmetic.equal(arithmetic.add(index[0], offset), index[1])

    return converted(computed(shape, BOOL, is_on_diagonal, is_cheap=True), as_dtype(dtype))


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.array: array,
    np.asarray: asarray,
    np.copy: lambda a: array(a),
    np.full: full,
    np.zeros: zeros,
    np.empty: zeros,
    np.ones: ones,
    np.full_like: full_like,
    np.zeros_like: lambda a, dtype=None: full_like(a, 0, dtype),
    np.empty_like: lambda a, dtype=None: full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: full_like(a, 1, dtype),
    np.arange: arange,
    np.eye: eye,
    np.identity: lambda n, dtype=float: eye(n, dtype=dtype),
}
