"""Sums and their like, matrix products, prefix sums and sorts."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from warpenv.rules.translator import arithmetic, ir
from warpenv.rules.translator.arrays import (
    Array,
    Index,
    as_array,
    as_own_number,
    computed,
    converted,
    copy_of,
    elementwise,
    empty,
    fill,
    loops,
    place_in,
    reindexed,
)
from warpenv.rules.translator.indexing import flat_index, known_axis, reshaped, select, transposed
from warpenv.rules.translator.ir import BOOL, FLOAT, INT, Expr, Origin
from warpenv.rules.translator.library.shapes import moveaxis, ravel
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import as_dtype, cast, coming_from, const, op, widened
from warpenv.rules.translator.tracing import Value, emit, frozen, variable

Join = Callable[[Expr, Expr], Expr]
Fold = Callable[[tuple[int, ...], Callable[[Index], Expr]], Expr]  # of a shape, and the term at each index


def folded(shape: tuple[int, ...], term: Callable[[Index], Expr], start: Expr, join: Join, hint: str) -> Expr:
    """`start`, joined with the term at each index into `shape`."""
    total = variable(coming_from(start, Origin.ELEMENT), hint)
    if math.prod(shape):
        with loops(shape, independent=False) as index:
            emit(ir.Assign(total, join(total, cast(term(index), total.dtype))))
    return frozen(total, hint)


def _reduced(array: Array, axis: Value, keepdims: bool, dtype: np.dtype, fold: Fold) -> Value:
    """`fold` over the elements along the axes, for each place along the others."""
    given = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = sorted({known_axis(each, array.ndim) for each in given})
    kept = [k for k in range(array.ndim) if k not in axes]
    inner_shape, outer_shape = (tuple(array.shape[k] for k in some) for some in (axes, kept))

    def result_at(outer: Index) -> Expr:
        def term(inner: Index) -> Expr:
            by_axis = dict(zip((*kept, *axes), (*outer, *inner), strict=True))
            return array.at(tuple(by_axis[k] for k in range(array.ndim)))

        return cast(fold(inner_shape, term), dtype)

    if not kept and not keepdims:
        return as_own_number(result_at(()))
    result = empty(outer_shape, dtype, "reduced")
    if result.size:
        with loops(outer_shape) as outer:
            emit(ir.Store(place_in(result, outer), result_at(outer)))
    if keepdims:
        return reshaped(result, tuple(1 if k in axes else extent for k, extent in enumerate(array.shape)))
    return result


def _totalling(start: int, join: Join, hint: str) -> Callable[..., Value]:
    def total(a: Value, axis: Value = None, dtype: Value = None, *, keepdims: bool = False) -> Value:
        array = as_array(a)
        result = widened(array.dtype if dtype is None else as_dtype(dtype))
        first = const(start, result)
        return _reduced(
            array, axis, keepdims, result, lambda shape, term: folded(shape, term, first, join, hint)
        )

    return total


sum_ = _totalling(0, arithmetic.add, "sum")
prod = _totalling(1, arithmetic.multiply, "product")


def _logical(start: bool, join: Join, hint: str) -> Callable[..., Value]:
    def holds(a: Value, axis: Value = None, *, keepdims: bool = False) -> Value:
        first = const(start)
        return _reduced(
            as_array(a), axis, keepdims, BOOL, lambda shape, term: folded(shape, term, first, join, hint)
        )

    return holds


any_ = _logical(False, arithmetic.bitwise_or, "any")
all_ = _logical(True, arithmetic.bitwise_and, "all")


def worst(dtype: np.dtype, seeks_least: bool) -> Expr:
    """Where a search for the least, or the greatest, starts."""
    low, high = ir.bounds_of(dtype)
    return const(high if seeks_least else low, dtype)


def _best(dtype: np.dtype, seeks_least: bool) -> Fold:
    def fold(shape: tuple[int, ...], term: Callable[[Index], Expr]) -> Expr:
        if not math.prod(shape):
            raise ValueError("an empty array has no least or greatest element")
        join = arithmetic.minimum if seeks_least else arithmetic.maximum
        return folded(shape, term, worst(widened(dtype), seeks_least), join, "best")

    return fold


def _extreme(seeks_least: bool) -> Callable[..., Value]:
    def extreme(a: Value, axis: Value = None, *, keepdims: bool = False) -> Value:
        array = as_array(a)
        return _reduced(array, axis, keepdims, array.dtype, _best(array.dtype, seeks_least))

    return extreme


def _place_of_extreme(seeks_least: bool) -> Callable[..., Value]:
    def place(a: Value, axis: Value = None, *, keepdims: bool = False) -> Value:
        array = as_array(a)
        array = array if array.is_cheap else copy_of(array)

        def fold(shape: tuple[int, ...], term: Callable[[Index], Expr]) -> Expr:
            """The best value, and then the first place that has it. Neither pass depends on its order."""
            best, last = _best(array.dtype, seeks_least)(shape, term), math.prod(shape) - 1

            def candidate(index: Index) -> Expr:
                value = term(index)
                is_best = arithmetic.bitwise_or(
                    arithmetic.equal(value, best), arithmetic.not_equal(value, value)
                )
                return arithmetic.where(is_best, flat_index(index, shape), const(last))

            first = folded(shape, candidate, const(last), arithmetic.minimum, "place")
            return op("same", "{0}", first, dtype=INT, bounds=(0, last))

        result = _reduced(array, axis, keepdims, INT, fold)
        if isinstance(result, Array):  # its elements are known to be in range, until the rules change them
            return _within(result, array.size if axis is None else array.shape[known_axis(axis, array.ndim)])
        return result

    return place


def _within(indices: Array, count: int) -> Array:
    def at(index: Index) -> Expr:
        return replace(indices.at(index), bounds=(0, max(0, count - 1)))

    return computed(indices.shape, INT, at, is_cheap=True)


min_, max_ = _extreme(seeks_least=True), _extreme(seeks_least=False)
argmin, argmax = _place_of_extreme(seeks_least=True), _place_of_extreme(seeks_least=False)


def mean(a: Value, axis: Value = None, *, keepdims: bool = False) -> Value:
    array = as_array(a)
    dtype = array.dtype if array.dtype.kind == "f" else FLOAT

    def fold(shape: tuple[int, ...], term: Callable[[Index], Expr]) -> Expr:
        total = folded(shape, term, const(0, dtype), arithmetic.add, "sum")
        return arithmetic.divide(total, const(float(math.prod(shape))))

    return _reduced(array, axis, keepdims, dtype, fold)


def count_nonzero(a: Value, axis: Value = None, *, keepdims: bool = False) -> Value:
    return sum_(converted(as_array(a), BOOL), axis, keepdims=keepdims)


def matmul(x1: Value, x2: Value) -> Value:
    a, b = as_array(x1), as_array(x2)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"arrays of shapes {a.shape} and {b.shape} have no matrix product")
    if b.ndim > 1:  # (…, rows, 1, inner) and (…, 1, columns, inner)
        b = transposed(b, [*range(b.ndim - 2), b.ndim - 1, b.ndim - 2])
        if a.ndim > 1:
            a, b = (
                select(a, (..., None, slice(None)), "").array,
                reshaped(b, (*b.shape[:-2], 1, *b.shape[-2:])),
            )
    products = as_array(elementwise(arithmetic.multiply, a, b))
    if products.dtype == BOOL:
        return any_(products, -1)
    total = sum_(products, -1)
    return (
        converted(total, products.dtype)
        if isinstance(total, Array) and products.dtype != total.dtype
        else total
    )


def dot(a: Value, b: Value) -> Value:
    first, second = as_array(a), as_array(b)
    if second.ndim > 2:
        raise Unsupported("np.dot in the rules takes vectors and matrices: use @ for stacks of them")
    return matmul(first, second) if first.ndim and second.ndim else elementwise(arithmetic.multiply, a, b)


def _by_rows(array: Array, axis: Value, dtype: np.dtype, on_row: Callable[[Array], Array]) -> Array:
    """`on_row` of a copy of each line of elements along the axis."""
    if axis is None or array.ndim == 1:
        known_axis(axis or 0, 1)
        line = copy_of(ravel(array), "line")
        return on_row(line) if line.size else line
    lines = moveaxis(array, axis, -1)
    result = empty(lines.shape, dtype, "lines")
    if result.size:
        with loops(lines.shape[:-1]) as outer:
            source, target = (
                reindexed(each, lines.shape[-1:], lambda i: (*outer, *i)) for each in (lines, result)
            )
            fill(target, on_row(copy_of(source, "line")))
    return moveaxis(result, -1, axis)


def cumsum(a: Value, axis: Value = None, dtype: Value = None) -> Array:
    array = as_array(a)
    array = converted(array, widened(array.dtype if dtype is None else as_dtype(dtype)))

    def on_row(line: Array) -> Array:
        assert line.buffer is not None
        emit(ir.Routine("warpenv::prefix_sum({team}, {0})", (line.buffer,)))
        return line

    return _by_rows(array, axis, array.dtype, on_row)


def _sorting(routine: str, array: Array, axis: Value, dtype: np.dtype) -> Array:
    def on_row(line: Array) -> Array:
        result = empty(line.shape, dtype, routine)
        assert line.buffer is not None and result.buffer is not None
        emit(ir.Routine(f"warpenv::{routine}({{team}}, {{0}}, {{1}})", (line.buffer, result.buffer)))
        return result

    return _by_rows(array, axis, dtype, on_row)


def sort(a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> Array:
    array = as_array(a)
    return _sorting("sort", array, axis, array.dtype)


def argsort(a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> Array:
    """Always stable."""
    array = as_array(a)
    count = array.size if axis is None else array.shape[known_axis(axis, array.ndim)]
    return _within(_sorting("argsort", array, axis, INT), count)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.sum: sum_,
    np.prod: prod,
    np.mean: mean,
    np.any: any_,
    np.all: all_,
    np.min: min_,
    np.amin: min_,
    np.max: max_,
    np.amax: max_,
    np.argmin: argmin,
    np.argmax: argmax,
    np.count_nonzero: count_nonzero,
    np.matmul: matmul,
    np.dot: dot,
    np.cumsum: cumsum,
    np.sort: sort,
    np.argsort: argsort,
}
