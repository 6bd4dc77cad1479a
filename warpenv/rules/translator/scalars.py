"""Types of single numbers: how they are made, joined and converted, and the checks that they can carry."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from warpenv.declare.spec import C_TYPES
from warpenv.rules.translator import ir
from warpenv.rules.translator.ir import BOOL, DOUBLE, FLOAT, INT, LONG, Bounds, Const, Expr, Op, Origin
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.tracing import emit, frozen, trace

_E = TypeVar("_E", bound=Expr)


def is_number(value: object) -> bool:
    """Whether it is a number that is known while translating."""
    return isinstance(value, int | float | np.bool_ | np.integer | np.floating)


def fits(bounds: Bounds, dtype: np.dtype) -> bool:
    low, high = ir.bounds_of(dtype)
    return low <= bounds[0] and bounds[1] <= high


def const(value: Any, dtype: np.dtype | None = None) -> Const:
    """A known number. Without `dtype` it has 32 bits, unless it is an integer that needs more."""
    origin = Origin.NUMPY if isinstance(value, np.generic) else Origin.PYTHON
    if dtype is None:
        if isinstance(value, float | np.floating):
            dtype = FLOAT
        elif isinstance(value, bool | np.bool_):
            dtype = BOOL
        else:
            dtype = INT if fits((int(value), int(value)), INT) else LONG
    number = float(value) if dtype.kind == "f" else int(bool(value) if dtype == BOOL else value)
    if dtype.kind == "f":
        return Const(value=number, dtype=dtype, bounds=ir.bounds_of(dtype), origin=origin)
    if not fits((number, number), dtype):
        raise OverflowError(f"{number} does not fit {dtype}")
    return Const(value=number, dtype=dtype, bounds=(number, number), origin=origin)


def as_dtype(given: Any) -> np.dtype:
    """The type that a `dtype=` names. Python's `int` and `float` have 32 bits."""
    dtype = INT if given is int else FLOAT if given is float else np.dtype(given)
    if dtype not in C_TYPES:
        raise Unsupported(f"rules have no {dtype}; the types are {', '.join(map(str, C_TYPES))}")
    return dtype


def coming_from(expr: _E, origin: Origin) -> _E:
    return expr if expr.origin == origin else replace(expr, origin=origin)


def op(name: str, template: str, *args: Expr, dtype: np.dtype, bounds: Bounds | None = None) -> Op:
    """An operation on arguments that already have the types that its C++ needs."""
    origin = max((arg.origin for arg in args), default=Origin.PYTHON)
    if bounds is None or dtype.kind == "f" or not fits(bounds, dtype):
        bounds = ir.bounds_of(dtype)
    return Op(name=name, template=template, args=args, dtype=dtype, bounds=bounds, origin=origin)


def checking(operation: Op, text: str = "") -> Op:
    """The operation as one that can fault, on the line that is being translated."""
    return replace(operation, checked_at=trace().position, text=text)


def common_type(operands: Iterable[Expr]) -> np.dtype:
    """The type in which numpy would join these, less the floats of 64 bits that nobody asked for."""
    operands = list(operands)
    types = {operand.dtype for operand in operands}
    if DOUBLE in types:
        return DOUBLE
    if FLOAT in types:
        return FLOAT
    if LONG in types:
        return LONG
    # A Python int takes the type of the numpy integers beside it.
    fixed = [each.dtype for each in operands if each.origin >= Origin.NUMPY and each.dtype != BOOL]
    return np.result_type(*(fixed or types))


def widened(dtype: np.dtype) -> np.dtype:
    """The type in which C++ does arithmetic on `dtype`."""
    return INT if dtype.itemsize < 4 else dtype


def cast(expr: Expr, dtype: np.dtype) -> Expr:
    """As `astype` converts: floats are cut towards zero, and integers that do not fit wrap round."""
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Const) and (dtype.kind in "fb" or fits(expr.bounds, dtype)):
        return coming_from(const(expr.value, dtype), expr.origin)
    if dtype == BOOL:
        return op("truth", "({0} != 0)", expr, dtype=BOOL)
    if expr.dtype == BOOL and dtype == FLOAT:
        return op("cast", "py::one_if({0})", expr, dtype=FLOAT)
    if expr.dtype.kind == "f" and dtype.kind != "f" and dtype.itemsize < 4:
        expr = cast(expr, INT)
    name = "same" if dtype.kind != "f" and fits(expr.bounds, dtype) else "cast"
    return op(name, f"{C_TYPES[dtype]}({{0}})", expr, dtype=dtype, bounds=expr.bounds)


def checked_cast(expr: Expr, dtype: np.dtype) -> Expr:
    """As one number is stored, or given to `int`: one that an integer type cannot hold is a fault."""
    if dtype.kind in "fb" or fits(expr.bounds, dtype):
        return cast(expr, dtype)
    if isinstance(expr, Const):
        return const(expr.value, dtype)
    low, high = ir.bounds_of(dtype)
    expr = frozen(expr)
    if expr.dtype.kind == "f":
        below = np.nextafter(expr.dtype.type(low), -math.inf) if dtype.itemsize >= 4 else low - 1
        limits = const(below, expr.dtype), const(high + 1, expr.dtype)
        holds = op("fits", "(({0} > {1}) & ({0} < {2}))", expr, *limits, dtype=BOOL)
    else:
        limits = const(low, expr.dtype), const(high, expr.dtype)
        holds = op("fits", "(({0} >= {1}) & ({0} <= {2}))", expr, *limits, dtype=BOOL)
    message = f"the number does not fit {dtype}, which holds {low:,} to {high:,}"
    return cast(guarded(expr, holds, message), dtype)


def guarded(expr: Expr, holds: Expr, message: str, bounds: Bounds | None = None) -> Expr:
    """`expr`, or a fault and 0 unless the condition `holds`. Then it lies within `bounds`."""
    template = f"py::checked<{C_TYPES[expr.dtype]}>({{0}}, {{1}}, {{text}}, {{line}})"
    operation = op("checked", template, expr, holds, dtype=expr.dtype, bounds=bounds)
    return checking(coming_from(operation, expr.origin), message)


def require(holds: Expr, message: str) -> None:
    """A fault here, unless the condition `holds`."""
    if not (isinstance(holds, Const) and holds.value):
        check = op("require", "py::require({0}, {text}, {line})", holds, dtype=BOOL)
        emit(ir.Evaluate(checking(check, message)))


def in_range(index: Expr, size: int, name: str) -> Expr:
    """`index` into an axis of `name`, counted from the start. A check that is needless is left out."""
    if index.dtype.kind not in "iu":
        kind = "a bool" if index.dtype == BOOL else "a float"
        advice = "" if index.dtype == BOOL else ", and divide with // to keep an integer"
        raise IndexError(f"an index of {name} must be an integer, and this is {kind}: write int(…){advice}")
    low, high = index.bounds
    if isinstance(index, Const) and -size <= low < size:
        return const(int(index.value) % size)
    if not size or (isinstance(index, Const) and not trace().depth):
        shown = f" {index.value}" if isinstance(index, Const) else ""
        raise IndexError(f"index{shown} is out of range for {name}, whose axis has {size} entries")
    if low >= 0 and high < size:
        return cast(index, INT)
    template = f"py::index<{str(low < 0).lower()}>({{0}}, {size}, {{text}}, {{line}})"
    index = cast(index, widened(index.dtype))
    bounds = (low if 0 < low < size else 0), (min(high, size - 1) if low >= 0 else size - 1)
    return checking(op("same" if low >= 0 else "wrap", template, index, dtype=INT, bounds=bounds), name)
