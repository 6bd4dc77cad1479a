"""Functions of single numbers, from `math` and, element by element, from numpy."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from warpenv.declare.spec import C_TYPES
from warpenv.rules.translator import arithmetic
from warpenv.rules.translator.arrays import as_own_number, as_scalar, elementwise
from warpenv.rules.translator.indexing import known_integer
from warpenv.rules.translator.ir import BOOL, DOUBLE, FLOAT, INT, Expr, Origin
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, checked_cast, coming_from, const, op
from warpenv.rules.translator.tracing import Value

OnNumbers = Callable[..., Expr]


def _from_c(name: str) -> OnNumbers:
    """A function of C's <math.h>, in the precision of its arguments."""

    def function(*args: Expr) -> Expr:
        dtype = arithmetic.float_type(*args)
        slots = ", ".join(f"{{{k}}}" for k in range(len(args)))
        template = f"{name}{'f' if dtype == FLOAT else ''}({slots})"
        return op(name, template, *(cast(arg, dtype) for arg in args), dtype=dtype)

    return function


def _rounding(name: str) -> OnNumbers:
    return lambda x: _from_c(name)(x) if x.dtype.kind == "f" else x


def _test(template: str) -> OnNumbers:
    return lambda x: op("test", template, cast(x, arithmetic.float_type(x)), dtype=BOOL)


def _logical(join: OnNumbers) -> OnNumbers:
    return lambda a, b: join(cast(a, BOOL), cast(b, BOOL))


def _times(factor: float) -> OnNumbers:
    return lambda x: arithmetic.multiply(x, const(factor))


def _log(x: Expr, base: Expr | None = None) -> Expr:
    natural = _from_c("log")
    return natural(x) if base is None else arithmetic.divide(natural(x), natural(base))


def _to_whole(name: str) -> OnNumbers:
    return lambda x: to_integer(_rounding(name)(x))


def _sign(x: Expr) -> Expr:
    return op("sign", "py::sign({0})", x, dtype=x.dtype, bounds=(-1 if x.bounds[0] < 0 else 0, 1))


def _square(x: Expr) -> Expr:
    return arithmetic.power(x, const(2))


def _hypot(*sides: Expr) -> Expr:
    total: Expr = const(0.0)
    for side in sides:
        total = arithmetic.add(total, _square(cast(side, arithmetic.float_type(side))))
    return _from_c("sqrt")(total)


def _clip(x: Expr, low: Expr, high: Expr) -> Expr:
    return arithmetic.minimum(arithmetic.maximum(x, low), high)


def rounded(x: Expr, decimals: int = 0) -> Expr:
    """To the nearest, and a half to the even one."""
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    if not decimals:
        return _from_c("rint")(x)
    scale = const(10.0**decimals)
    whole = _from_c("rint")(arithmetic.multiply(cast(x, DOUBLE), scale))
    return cast(arithmetic.divide(whole, scale), x.dtype)


def _each(make: Callable[[str], OnNumbers], names: str) -> dict[str, OnNumbers]:
    return {name: make(name) for name in names.split()}


_operator = partial(getattr, arithmetic)
_INVERSES = _each(_from_c, "asin acos atan atan2 asinh acosh atanh")  # numpy spells them arcsin and so on
_SHARED: dict[str, OnNumbers] = {
    **_each(_from_c, "sqrt cbrt exp exp2 expm1 log1p log2 log10 sin cos tan sinh cosh tanh fabs copysign"),
    "hypot": _hypot,
    "radians": _times(math.pi / 180),
    "degrees": _times(180 / math.pi),
    "isnan": _test("py::is_nan({0})"),
    "isinf": _test("(fabs({0}) == INFINITY)"),
    "isfinite": _test("py::is_finite({0})"),
}
_MATH: dict[str, OnNumbers] = {
    "log": _log,
    "pow": lambda x, y: arithmetic.power(cast(x, arithmetic.float_type(x)), y),
    **_each(_from_c, "erf fmod"),
    **_each(_to_whole, "floor ceil trunc"),
    **_INVERSES,
}
_NUMPY: dict[str, OnNumbers] = {
    **_each(_operator, "add subtract multiply divide floor_divide power negative absolute minimum maximum"),
    **_each(_operator, "equal not_equal less less_equal greater greater_equal"),
    **_each(_operator, "bitwise_and bitwise_or bitwise_xor invert logical_not"),
    **_each(_rounding, "floor ceil trunc rint"),
    **{f"arc{name[1:]}": function for name, function in _INVERSES.items()},
    "log": _from_c("log"),
    "remainder": arithmetic.modulo,
    "left_shift": arithmetic.shift_left,
    "right_shift": arithmetic.shift_right,
    "logical_and": _logical(arithmetic.bitwise_and),
    "logical_or": _logical(arithmetic.bitwise_or),
    "logical_xor": _logical(arithmetic.bitwise_xor),
    "deg2rad": _SHARED["radians"],
    "rad2deg": _SHARED["degrees"],
    "square": _square,
    "sign": _sign,
}


def to_integer(x: Expr) -> Expr:
    """`int(x)`."""
    return coming_from(checked_cast(x, INT) if x.dtype.kind in "fb" else x, Origin.PYTHON)


def _of_math(function: OnNumbers) -> Callable[..., Value]:
    def on_numbers(*numbers: Value) -> Expr:
        try:
            arguments = [as_scalar(number) for number in numbers]
        except TypeError as error:
            raise TypeError(f"{error}. For arrays, use numpy's function and not math's") from None
        return coming_from(function(*arguments), Origin.PYTHON)

    return on_numbers


def of_numpy(function: OnNumbers, *values: Value) -> Value:
    """`function` as one of numpy's: it takes arrays, and one number comes back as numpy's own."""
    result = elementwise(function, *values)
    return as_own_number(result) if isinstance(result, Expr) else result


def _ufunc(function: OnNumbers, arity: int) -> Callable[..., Value]:
    return (lambda x: of_numpy(function, x)) if arity == 1 else (lambda x1, x2: of_numpy(function, x1, x2))


def where(condition: Value, x: Value = None, y: Value = None) -> Value:
    if x is None or y is None:
        raise Unsupported("the size of np.where(mask) depends on data: use np.where(mask, a, b), or a loop")
    return of_numpy(arithmetic.where, condition, x, y)


def clip(
    a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if low is None or high is None:
        return of_numpy(arithmetic.minimum, a, high) if low is None else of_numpy(arithmetic.maximum, a, low)
    return of_numpy(_clip, a, low, high)


def round_(a: Value, decimals: Value = 0) -> Value:
    return of_numpy(partial(rounded, decimals=known_integer(decimals, "the number of decimals")), a)


def _conversion(dtype: np.dtype) -> Callable[[Value], Value]:
    return lambda value: of_numpy(partial(cast, dtype=dtype), value)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    **{getattr(math, name): _of_math(each) for name, each in (_SHARED | _MATH).items()},
    **{getattr(np, name): _ufunc(each, getattr(np, name).nin) for name, each in (_SHARED | _NUMPY).items()},
    **{dtype.type: _conversion(dtype) for dtype in C_TYPES},
    np.where: where,
    np.clip: clip,
    np.round: round_,
    np.around: round_,
}
