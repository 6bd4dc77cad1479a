"""Python's operators on single numbers, with the bounds of their results."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from warpenv.declare.spec import C_TYPES
from warpenv.rules.translator.ir import BOOL, DOUBLE, FLOAT, Bounds, Const, Expr, Op, Origin
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import (
    cast,
    checking,
    coming_from,
    common_type,
    const,
    fits,
    guarded,
    op,
    widened,
)

MOST_MULTIPLIED_OUT = 16  # the greatest exponent that becomes plain products


def _in_common(a: Expr, b: Expr, keeps_bool: bool = False) -> tuple[Expr, Expr, np.dtype]:
    """Both in the type that C++ computes in, and the type of the result."""
    dtype = common_type([a, b])
    if dtype == BOOL and not keeps_bool:
        dtype = widened(BOOL)
    working = dtype if dtype == BOOL else widened(dtype)
    return cast(a, working), cast(b, working), dtype


def _corners(function: Callable[[float, float], float], a: Expr, b: Expr) -> Bounds | None:
    if a.dtype.kind == "f":
        return None
    results = [function(x, y) for x in a.bounds for y in b.bounds]
    return min(results), max(results)


def _is(expr: Expr, number: int) -> bool:
    return isinstance(expr, Const) and expr.dtype.kind != "f" and expr.value == number


def _ring(name: str, symbol: str, function: Callable[[float, float], float], a: Expr, b: Expr) -> Expr:
    """+, − or ×. Integers that may overflow wrap round."""
    origin = max(a.origin, b.origin)
    if a.dtype == b.dtype == BOOL and origin != Origin.PYTHON:
        if symbol == "*":
            return bitwise_and(a, b)
        meaning = "takes `+` of two bools for `or`" if symbol == "+" else "cannot subtract two bools"
        whole = "a.astype(int)" if origin == Origin.ELEMENT else "int(a)"
        raise Unsupported(f"numpy {meaning}, and these may be numpy's: to count, write {whole} {symbol} b")
    a, b, dtype = _in_common(a, b)
    bounds = _corners(function, a, b)
    neutral = 1 if symbol == "*" else 0
    result: Expr
    if bounds and bounds[0] == bounds[1] and fits(bounds, a.dtype) and not (a.may_fault or b.may_fault):
        result = const(bounds[0], a.dtype)
    elif _is(b, neutral) or (_is(a, neutral) and symbol != "-"):
        result = a if _is(b, neutral) else b
    else:
        is_plain = bounds is None or fits(bounds, a.dtype)
        template = f"({{0}} {symbol} {{1}})" if is_plain else f"py::{name}({{0}}, {{1}})"
        result = op(name, template, a, b, dtype=a.dtype, bounds=bounds)
    return coming_from(cast(result, dtype), origin)


add = partial(_ring, "add", "+", operator.add)
subtract = partial(_ring, "subtract", "-", operator.sub)
multiply = partial(_ring, "multiply", "*", operator.mul)


def negative(a: Expr) -> Expr:
    if a.dtype.kind == "f":
        return op("negative", "(-{0})", a, dtype=a.dtype)
    if a.dtype == BOOL and a.origin != Origin.PYTHON:
        raise TypeError("numpy cannot negate a bool: write `not`, `~`, or -1 * it")
    return subtract(const(0), a)


def positive(a: Expr) -> Expr:
    return add(a, const(0)) if a.dtype == BOOL else a


def absolute(a: Expr) -> Expr:
    if a.dtype.kind == "f":
        return op("absolute", "fabsf({0})" if a.dtype == FLOAT else "fabs({0})", a, dtype=a.dtype)
    low, high = a.bounds
    if low >= 0:
        return a
    working = cast(a, widened(a.dtype))
    result = op("absolute", "py::absolute({0})", working, dtype=working.dtype, bounds=(0, max(-low, high)))
    return cast(result, a.dtype)


def float_type(*operands: Expr) -> np.dtype:
    return DOUBLE if any(operand.dtype == DOUBLE for operand in operands) else FLOAT


def _nonzero(divisor: Expr) -> Expr:
    low, high = divisor.bounds
    if low > 0 or high < 0 or (isinstance(divisor, Const) and divisor.value):
        return divisor
    bounds = (low or 1), max(high, 1)  # 1 stands in for 0
    return checking(op("divisor", "py::divisor({0}, {line})", divisor, dtype=divisor.dtype, bounds=bounds))


def divide(a: Expr, b: Expr) -> Expr:
    """Dividing one number by the integer 0 is a fault. Floats and arrays give an infinity or NaN instead."""
    dtype = float_type(a, b)
    if b.dtype.kind != "f" and Origin.ELEMENT not in (a.origin, b.origin):
        b = _nonzero(cast(b, widened(b.dtype)))
    return op("divide", "({0} / {1})", cast(a, dtype), cast(b, dtype), dtype=dtype)


def floor_divide(a: Expr, b: Expr) -> Expr:
    a, b, dtype = _in_common(a, b)
    b = _nonzero(b)
    is_positive = b.bounds[0] > 0
    template = "({0} / {1})" if is_positive and a.bounds[0] >= 0 else "py::floor_divide({0}, {1})"
    bounds = _corners(operator.floordiv, a, b) if is_positive else None
    return cast(op("floor_divide", template, a, b, dtype=a.dtype, bounds=bounds), dtype)


def modulo(a: Expr, b: Expr) -> Expr:
    a, b, dtype = _in_common(a, b)
    b = _nonzero(b)
    is_positive = b.bounds[0] > 0
    template = "({0} % {1})" if is_positive and a.bounds[0] >= 0 else "py::modulo({0}, {1})"
    bounds = (0, b.bounds[1] - 1) if is_positive else None
    return cast(op("modulo", template, a, b, dtype=a.dtype, bounds=bounds), dtype)


def power(a: Expr, b: Expr) -> Expr:
    origin = max(a.origin, b.origin)
    is_negated = isinstance(b, Op) and b.name == "subtract" and b.args[0] == const(0)  # as in 10**-k
    is_whole = a.dtype.kind != "f" and b.dtype.kind != "f" and b.bounds[1] >= 0 and not is_negated
    exponent = b.value if isinstance(b, Const) else None
    if is_whole:
        a, b, dtype = _in_common(a, b)
    else:
        dtype = float_type(a, b)
        a, b = cast(a, dtype), cast(b, dtype)
    if exponent is not None and exponent in range(MOST_MULTIPLIED_OUT + 1):
        template = f"py::small_power<{int(exponent)}>({{0}})"
        result = op("power", template, a, dtype=a.dtype)
    elif is_whole:
        if b.bounds[0] < 0:
            message = "an integer to a negative power is no integer: make the base a float"
            b = guarded(b, greater_equal(b, const(0)), message)
        result = op("power", "py::power({0}, {1})", a, b, dtype=a.dtype)
    elif exponent == 0.5:
        result = op("sqrt", "sqrtf({0})" if dtype == FLOAT else "sqrt({0})", a, dtype=dtype)
    else:
        result = op("power", "powf({0}, {1})" if dtype == FLOAT else "pow({0}, {1})", a, b, dtype=dtype)
    return coming_from(cast(result, dtype), origin)


def _require_whole(symbol: str, *operands: Expr) -> None:
    if any(operand.dtype.kind == "f" for operand in operands):
        advice = {"^": ": a power is **", "&": ": put brackets round each comparison"}
        advice["|"] = advice["&"]
        raise TypeError(f"`{symbol}` takes integers or bools, and not a float{advice.get(symbol, '')}")


def _bitwise(name: str, symbol: str, a: Expr, b: Expr) -> Expr:
    _require_whole(symbol, a, b)
    a, b, dtype = _in_common(a, b, keeps_bool=True)
    highs = [each.bounds[1] for each in (a, b) if each.bounds[0] >= 0]
    bounds = None
    if symbol == "&" and highs:
        bounds = 0, min(highs)
    elif len(highs) == 2:
        bounds = 0, 2 ** int(max(highs)).bit_length() - 1
    template = f"bool({{0}} {symbol} {{1}})" if dtype == BOOL else f"({{0}} {symbol} {{1}})"
    return cast(op(name, template, a, b, dtype=a.dtype, bounds=bounds), dtype)


bitwise_and = partial(_bitwise, "and", "&")
bitwise_or = partial(_bitwise, "or", "|")
bitwise_xor = partial(_bitwise, "xor", "^")


def _shift(name: str, symbol: str, a: Expr, b: Expr) -> Expr:
    _require_whole(symbol, a, b)
    a, b, dtype = _in_common(a, b)
    if b.bounds[0] < 0 and max(a.origin, b.origin) == Origin.PYTHON:
        b = guarded(b, greater_equal(b, const(0)), "negative shift count")
    bounds = None
    if b.bounds[0] >= 0 and b.bounds[1] < 64:
        bounds = _corners(operator.lshift if symbol == "<<" else operator.rshift, a, b)
    return cast(op(name, f"py::{name}({{0}}, {{1}})", a, b, dtype=a.dtype, bounds=bounds), dtype)


shift_left = partial(_shift, "shift_left", "<<")
shift_right = partial(_shift, "shift_right", ">>")


def logical_not(a: Expr) -> Expr:
    a = cast(a, BOOL)
    return const(not a.value) if isinstance(a, Const) else op("not", "(!{0})", a, dtype=BOOL)


def invert(a: Expr) -> Expr:
    _require_whole("~", a)
    if a.dtype != BOOL:
        return subtract(const(-1), a)
    if a.origin < Origin.NUMPY:
        raise Unsupported("`~` of Python's True is -2, and this may be one of Python's bools: write `not`")
    return coming_from(logical_not(a), a.origin)


def _compare(symbol: str, function: Callable[[float, float], bool], a: Expr, b: Expr) -> Expr:
    a, b, _ = _in_common(a, b)
    if a.dtype.kind != "f" and not (a.may_fault or b.may_fault):
        (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
        if a_high < b_low or b_high < a_low or a_low == a_high == b_low == b_high:
            return coming_from(const(function(a_low, b_low)), max(a.origin, b.origin))
    return op("compare", f"({{0}} {symbol} {{1}})", a, b, dtype=BOOL)


equal = partial(_compare, "==", operator.eq)
not_equal = partial(_compare, "!=", operator.ne)
less = partial(_compare, "<", operator.lt)
less_equal = partial(_compare, "<=", operator.le)
greater = partial(_compare, ">", operator.gt)
greater_equal = partial(_compare, ">=", operator.ge)


def _extreme(name: str, pick: Callable[[float, float], float], a: Expr, b: Expr) -> Expr:
    a, b, dtype = _in_common(a, b, keeps_bool=True)
    bounds = pick(a.bounds[0], b.bounds[0]), pick(a.bounds[1], b.bounds[1])
    template = f"py::{name}<{C_TYPES[a.dtype]}>({{0}}, {{1}})"
    return cast(op(name, template, a, b, dtype=a.dtype, bounds=bounds), dtype)


# Python's two, and then numpy's. They differ in what they do with a NaN.
least = partial(_extreme, "least", min)
greatest = partial(_extreme, "greatest", max)
minimum = partial(_extreme, "minimum", min)
maximum = partial(_extreme, "maximum", max)


def where(condition: Expr, a: Expr, b: Expr) -> Expr:
    """`a` or `b`, both of which are evaluated."""
    a, b, dtype = _in_common(a, b, keeps_bool=True)
    bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    template = f"py::where<{C_TYPES[a.dtype]}>({{0}}, {{1}}, {{2}})"
    return cast(op("where", template, cast(condition, BOOL), a, b, dtype=a.dtype, bounds=bounds), dtype)
