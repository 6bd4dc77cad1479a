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


def norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sqrt(np.sum((np.asarray(x) * 1.0) ** 2, axis, keepdims=keepdims))


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def diag(v: Any) -> Any:
    if v.ndim == 1:
        return np.where(np.eye(len(v), dtype=bool), v, np.zeros_like(v))
    along = np.arange(min(v.shape))
    return v[along, along]


def fill_diagonal(a: Any, val: Any) -> None:
    along = np.arange(min(a.shape))
    a[along, along] = val


def diff(a: Any, *, axis: int = -1) -> Any:
    lines = np.moveaxis(a, axis, -1)
    return np.moveaxis(lines[..., 1:] - lines[..., :-1], -1, axis)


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


_OF_NUMPY = var, std, outer, diag, fill_diagonal, diff, take_along_axis, array_equal, isclose, allclose
FUNCTIONS: dict[object, Callable[..., Value]] = {
    **{getattr(np, each.__name__): inlined(each) for each in _OF_NUMPY},
    np.linalg.norm: inlined(norm),
    math.dist: inlined(dist),
    math.gcd: inlined(gcd),
}
