"""Functions of numpy and math that are written here in the language of the rules, and inlined."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from warpenv.rules.translator.tracing import Value, trace


def var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    values = np.asarray(a)
    squares = np.sum((values - np.mean(values, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return squares / (values.size / np.size(squares) - ddof)


def std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    sizes = np.abs(np.asarray(x) * 1.0)
    if ord is not None and sizes.ndim > 1 and not isinstance(axis, int):
        raise ValueError("with `ord`, the rules have norms of vectors only: give an axis")
    if ord is None:
        return np.sqrt(np.sum(sizes**2, axis, keepdims=keepdims))
    if ord == np.inf:
        return np.max(sizes, axis, keepdims=keepdims)
    return np.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def fill_diagonal(a: Any, val: Any) -> None:
    along = np.arange(min(a.shape))
    a[along, along] = val


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    lines = np.moveaxis(a if n == 1 else diff(a, n - 1, axis), axis, -1)
    return np.moveaxis(lines[..., 1:] - lines[..., :-1], -1, axis)


def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    if np.shape(weights) == np.shape(a):
        return np.sum(np.multiply(a, weights), axis) / np.sum(weights, axis)
    return np.sum(np.moveaxis(a, axis, -1) * np.asarray(weights), -1) / np.sum(weights)


def cumprod(a: Any) -> Any:
    products = np.ravel(a) * 1
    for i in range(1, len(products)):
        products[i] *= products[i - 1]
    return products


def bincount(x: Any, weights: Any = None, *, minlength: int) -> Any:
    """Its size must be known, so it needs `minlength`, and a value beyond that is a fault."""
    assert np.all((x >= 0) & (x < minlength)), "np.bincount needs values from 0 to below minlength"
    counts = np.zeros(minlength, int if weights is None else float)
    add_at(counts, x, 1 if weights is None else weights)
    return counts


def add_at(a: Any, indices: Any, b: Any) -> None:
    keys = indices if isinstance(indices, tuple) else (indices,)
    shape = np.broadcast_shapes(*[np.shape(key) for key in keys])
    places = [(np.zeros(shape, int) + key).ravel() for key in keys]
    terms = np.broadcast_to(b, shape + a.shape[len(keys) :]).copy().reshape((-1, *a.shape[len(keys) :]))
    for i in range(len(terms)):
        a[tuple(place[i] for place in places)] += terms[i]


def isin(element: Any, test_elements: Any) -> Any:
    return np.any(np.expand_dims(element, -1) == np.ravel(test_elements), -1)


def nan_to_num(x: Any, *, nan: float = 0.0) -> Any:
    largest = float(np.finfo(np.float32).max)
    return np.where(np.isnan(x), nan, np.clip(x, -largest, largest))


def tril(m: Any, k: int = 0) -> Any:
    rows, columns = m.shape[-2:]
    return np.where(np.arange(columns) <= np.arange(rows)[:, None] + k, m, np.zeros_like(m))


def triu(m: Any, k: int = 0) -> Any:
    rows, columns = m.shape[-2:]
    return np.where(np.arange(columns) >= np.arange(rows)[:, None] + k, m, np.zeros_like(m))


def interp(x: Any, xp: Any, fp: Any) -> Any:
    knots, values = np.asarray(xp) * 1.0, np.asarray(fp) * 1.0
    within = np.clip(x, knots[0], knots[-1])
    left = np.sum(np.expand_dims(within, -1) >= knots[1:-1], -1)
    share = (within - knots[left]) / (knots[left + 1] - knots[left])
    return values[left] + share * (values[left + 1] - values[left])


def take_along_axis(arr: Any, indices: Any, axis: int) -> Any:
    lines, picks = np.moveaxis(arr, axis, -1), np.moveaxis(indices, axis, -1)
    rows = np.arange(lines.size // lines.shape[-1]).reshape((*lines.shape[:-1], 1))
    return np.moveaxis(lines.copy().reshape(-1, lines.shape[-1])[rows, picks], -1, axis)


def array_equal(a1: Any, a2: Any) -> Any:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return (np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol)))


def dist(p: Any, q: Any) -> Any:
    return float(norm(np.subtract(p, q)))


def gcd(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return int(abs(a))


def inlined(function: Callable[..., Any]) -> Callable[..., Value]:
    """`function` as an entry of a table."""
    return lambda *args, **keywords: trace().shared.call(function, *args, **keywords)


_OF_NUMPY = (
    *(var, std, average, cumprod, bincount, diff, interp, outer, take_along_axis),
    *(fill_diagonal, tril, triu, array_equal, isclose, allclose, isin, nan_to_num),
)
FUNCTIONS: dict[object, Callable[..., Value]] = {
    **{getattr(np, each.__name__): inlined(each) for each in _OF_NUMPY},
    np.linalg.norm: inlined(norm),
    np.add.at: inlined(add_at),
    math.dist: inlined(dist),
    math.gcd: inlined(gcd),
}
