"""The methods and attributes of an array."""

import functools
from collections.abc import Callable

from warpenv.rules.objects.base import native
from warpenv.rules.translator.arrays import Array, as_array, as_scalar, operand, shape_of
from warpenv.rules.translator.ir import Origin
from warpenv.rules.translator.library import composed, creation, maths, reductions, shapes
from warpenv.rules.translator.scalars import coming_from
from warpenv.rules.translator.stores import assign
from warpenv.rules.translator.tracing import Value


def _spread(arguments: tuple[Value, ...]) -> Value:
    """A shape or axes, which a method takes as one tuple or as several numbers."""
    return arguments[0] if len(arguments) == 1 else arguments or None


def _item(a: Value) -> Value:
    return coming_from(as_scalar(shapes.reshape(a, ()) if isinstance(a, Array) else a), Origin.PYTHON)


def _named(name: str, function: Callable[..., Value]) -> Callable[..., Value]:
    """`function` under the name that messages should give it."""

    @functools.wraps(function)
    def method(*args: Value, **keywords: Value) -> Value:
        return function(*args, **keywords)

    method.__name__ = name
    return native(method)


_METHODS: dict[str, Callable[..., Value]] = {
    "sum": reductions.sum_,
    "prod": reductions.prod,
    "mean": reductions.mean,
    "min": reductions.min_,
    "max": reductions.max_,
    "any": reductions.any_,
    "all": reductions.all_,
    "argmin": reductions.argmin,
    "argmax": reductions.argmax,
    "cumsum": reductions.cumsum,
    "argsort": reductions.argsort,
    "dot": reductions.dot,
    "var": composed.inlined(composed.var),
    "std": composed.inlined(composed.std),
    "clip": maths.clip,
    "round": maths.round_,
    "astype": lambda a, dtype: creation.array(a, dtype),
    "copy": lambda a: creation.array(a),
    "flatten": lambda a: shapes.ravel(creation.array(a)),
    "ravel": shapes.ravel,
    "reshape": lambda a, *shape: shapes.reshape(a, _spread(shape)),
    "transpose": lambda a, *axes: shapes.transpose(a, _spread(axes)),
    "swapaxes": shapes.swapaxes,
    "squeeze": shapes.squeeze,
    "repeat": shapes.repeat,
    "item": _item,
    "fill": lambda a, value: assign(as_array(a), as_scalar(value)),
    "sort": lambda a, axis=-1: assign(as_array(a), reductions.sort(a, axis)),
}
METHODS = {name: _named(name, method) for name, method in _METHODS.items()}
ATTRIBUTES: dict[str, Callable[[Value], Value]] = {
    "shape": shape_of,
    "ndim": lambda a: len(shape_of(a)),
    "size": lambda a: a.size if isinstance(a, Array) else 1,
    "dtype": lambda a: operand(a).dtype,
    "T": shapes.transpose,
}
