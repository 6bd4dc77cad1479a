"""Truth, and expressions whose value depends on it."""

from collections.abc import Callable

import numpy as np

from warpenv.rules.objects.base import Exposed
from warpenv.rules.translator import arithmetic, ir
from warpenv.rules.translator.arrays import Array, as_scalar, element
from warpenv.rules.translator.cells import Cell, settled
from warpenv.rules.translator.ir import BOOL, Body, Const, Expr, Origin
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, coming_from, const, is_number
from warpenv.rules.translator.tracing import Value, conditional, emit, inside, trace

MOST_SPECULATED = 8  # statements of one side that may run whichever side is taken

Truth = bool | Expr


def truth(value: Value) -> Truth:
    """`bool(value)`."""
    if isinstance(value, Array | np.ndarray) and not getattr(value, "sequence", None) and value.size != 1:
        raise ValueError(
            "the truth of a whole array is ambiguous: use .any() or .all(), and & or | between arrays"
        )
    if isinstance(value, Array):
        if value.sequence:
            return bool(value.shape[0])
        value = element(value, (const(0),) * value.ndim)
    if isinstance(value, Expr):
        value = coming_from(cast(value, BOOL), Origin.PYTHON)
        return bool(value.value) if isinstance(value, Const) else value
    if callable(value) and not isinstance(value, type):
        raise Unsupported("a function is always true: call it, with ()")
    if isinstance(value, Exposed):
        raise Unsupported(f"{value!r} is always true: test one of its members, or its len()")
    return bool(value)


def negated(test: Truth) -> Truth:
    return not test if isinstance(test, bool) else arithmetic.logical_not(test)


def _is_harmless(body: Body, value: Value) -> bool:
    """Whether working out a side that is not taken changes nothing. A CPU can then do without a branch."""
    if not (isinstance(value, Expr) or is_number(value)) or as_scalar(value).may_fault:
        return False
    statements = [each for each in ir.walk(body) if not isinstance(each, ir.Splice)]
    return len(statements) <= MOST_SPECULATED and all(
        isinstance(each, ir.Assign) and each.declares and not each.value.may_fault for each in statements
    )


def choose(test: Truth, when_true: Callable[[], Value], when_false: Callable[[], Value]) -> Value:
    """`when_true() if test else when_false()`."""
    if isinstance(test, bool):
        return when_true() if test else when_false()
    sides: list[tuple[Body, Value, bool]] = []
    for side in (when_true, when_false):
        with conditional([]) as body:
            value = side()
            sides.append((body, value, trace().reachable))
    if all(_is_harmless(body, value) for body, value, _ in sides):
        trace().body += [*sides[0][0], *sides[1][0]]
        return _selected(test, as_scalar(sides[0][1]), as_scalar(sides[1][1]))
    result = Cell("this expression", trace().position)
    emit(ir.If(test, sides[0][0], sides[1][0]))
    for body, value, gets_there in sides:
        if gets_there:
            with inside(body):
                result.put(value)
    result.close()
    return settled(result.get())


def _selected(test: Expr, a: Expr, b: Expr) -> Expr:
    origin = a.origin if a.origin == b.origin else Origin.EITHER
    if a.dtype == b.dtype == BOOL and b == const(False):
        return coming_from(arithmetic.bitwise_and(test, a), origin)
    if a.dtype == b.dtype == BOOL and a == const(True):
        return coming_from(arithmetic.bitwise_or(test, b), origin)
    return coming_from(arithmetic.where(test, a, b), origin)


def all_of(tests: list[Callable[[], Truth]]) -> Truth:
    """The tests joined by `and`. Each is made only if those before it hold."""
    result: Truth = True
    for test in tests:
        result = choose(result, test, lambda: False)
        result = truth(result)
    return result


def any_of(tests: list[Callable[[], Truth]]) -> Truth:
    """The tests joined by `or`."""
    result: Truth = False
    for test in tests:
        result = truth(choose(result, lambda: True, test))
    return result
