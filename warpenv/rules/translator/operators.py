"""Python's operators on values of any kind."""

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from warpenv.rules.objects.agents import Agent
from warpenv.rules.objects.base import Exposed
from warpenv.rules.translator import arithmetic
from warpenv.rules.translator.arrays import Array, as_array, elementwise, is_array, what_is
from warpenv.rules.translator.cells import settled
from warpenv.rules.translator.choosing import Truth, all_of, any_of, choose, negated, truth
from warpenv.rules.translator.indexing import known_integer
from warpenv.rules.translator.ir import BOOL, Expr, Origin
from warpenv.rules.translator.iteration import Range, as_range
from warpenv.rules.translator.library import reductions
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import is_number
from warpenv.rules.translator.sequences import Undecided, unpacked
from warpenv.rules.translator.static import fresh_if_array, is_known
from warpenv.rules.translator.tracing import Value


class Operator(NamedTuple):
    on_known: Callable[..., Value]
    on_numbers: Callable[..., Expr]


OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: Operator(operator.add, arithmetic.add),
    ast.Sub: Operator(operator.sub, arithmetic.subtract),
    ast.Mult: Operator(operator.mul, arithmetic.multiply),
    ast.Div: Operator(operator.truediv, arithmetic.divide),
    ast.FloorDiv: Operator(operator.floordiv, arithmetic.floor_divide),
    ast.Mod: Operator(operator.mod, arithmetic.modulo),
    ast.Pow: Operator(operator.pow, arithmetic.power),
    ast.LShift: Operator(operator.lshift, arithmetic.shift_left),
    ast.RShift: Operator(operator.rshift, arithmetic.shift_right),
    ast.BitAnd: Operator(operator.and_, arithmetic.bitwise_and),
    ast.BitOr: Operator(operator.or_, arithmetic.bitwise_or),
    ast.BitXor: Operator(operator.xor, arithmetic.bitwise_xor),
    ast.USub: Operator(operator.neg, arithmetic.negative),
    ast.UAdd: Operator(operator.pos, arithmetic.positive),
    ast.Invert: Operator(operator.invert, arithmetic.invert),
    ast.Eq: Operator(operator.eq, arithmetic.equal),
    ast.NotEq: Operator(operator.ne, arithmetic.not_equal),
    ast.Lt: Operator(operator.lt, arithmetic.less),
    ast.LtE: Operator(operator.le, arithmetic.less_equal),
    ast.Gt: Operator(operator.gt, arithmetic.greater),
    ast.GtE: Operator(operator.ge, arithmetic.greater_equal),
}


def is_sequence(value: Value) -> bool:
    """Whether it is a tuple or a list in Python."""
    return isinstance(value, tuple | list) or (isinstance(value, Array) and value.sequence is not None)


def _is_numpy_array(value: Value) -> bool:
    return isinstance(value, Array | np.ndarray) and not is_sequence(value)


def _as_sequence(value: Value) -> Value:
    return value.sequence(unpacked(value)) if isinstance(value, Array) and value.sequence else value


def apply(symbol: ast.AST, *operands: Value) -> Value:
    """An arithmetic or bitwise operator, or a comparison of size."""
    if isinstance(symbol, ast.MatMult):
        return reductions.matmul(*operands)
    on_known, on_numbers = OPERATORS[type(symbol)]
    if is_known(operands):
        try:
            return fresh_if_array(on_known(*operands))
        except ZeroDivisionError:
            pass  # a fault, but only if this line is reached
    if any(map(is_sequence, operands)) and not any(map(_is_numpy_array, operands)):
        return _on_sequences(symbol, *map(_as_sequence, operands))
    for each in operands:
        if not (isinstance(each, Expr | Array | np.ndarray) or is_number(each) or is_array(each)):
            raise TypeError(f"arithmetic needs numbers or arrays, and this is {what_is(each)}")
    return elementwise(on_numbers, *operands)


def _on_sequences(symbol: ast.AST, *operands: Value) -> Value:
    are_alike = len(operands) == 2 and all(map(is_sequence, operands))
    if isinstance(symbol, ast.Add) and are_alike:
        return operands[0] + operands[1]
    if isinstance(symbol, ast.Mult) and not are_alike:
        sequence, times = operands if is_sequence(operands[0]) else operands[::-1]
        return settled(sequence) * known_integer(times, "the number of times that a tuple is repeated")
    if isinstance(symbol, ast.cmpop) and are_alike:
        return _ordered(symbol, *operands)
    raise TypeError("a tuple or a list has no arithmetic: make it an array with np.array(…)")


def _ordered(symbol: ast.cmpop, a: Value, b: Value) -> Truth:
    """Tuples compare by the first items that differ."""
    if not a or not b:
        return OPERATORS[type(symbol)].on_known(len(a), len(b))
    x, y = settled((a[0], b[0]))
    rest = partial(_ordered, symbol, a[1:], b[1:])
    return choose(truth(_equal(x, y)), rest, lambda: truth(apply(symbol, x, y)))


def compare(symbol: ast.cmpop, a: Value, b: Value) -> Value:
    """Any of Python's comparisons."""
    match symbol:
        case ast.Eq():
            return _equal(a, b)
        case ast.NotEq() if not (_is_numpy_array(a) or _is_numpy_array(b)):
            same = _equal(a, b)
            return not same if is_known(same) else arithmetic.logical_not(same)
        case ast.Is() | ast.IsNot():
            same = _identical(a, b)
            return same if isinstance(symbol, ast.Is) else negated(same)
        case ast.In() | ast.NotIn():
            found = _contains(b, a)
            return found if isinstance(symbol, ast.In) else negated(found)
    return apply(symbol, a, b)


def _equal(a: Value, b: Value) -> Value:
    if is_known((a, b)):
        return fresh_if_array(a == b)
    if isinstance(a, Agent) and isinstance(b, Agent):
        return _equal(a.id, b.id)
    for each in (a, b):
        if isinstance(each, str | Exposed | Undecided) or callable(each):
            raise Unsupported(
                f"{what_is(a)} is never equal to {what_is(b)}: compare numbers, such as an index"
            )
    if a is None or b is None:
        return False
    if _is_numpy_array(a) or _is_numpy_array(b) or not (is_sequence(a) or is_sequence(b)):
        return elementwise(arithmetic.equal, a, b)
    a, b = _as_sequence(a), _as_sequence(b)
    if (
        not (is_sequence(a) and is_sequence(b))
        or isinstance(a, list) != isinstance(b, list)
        or len(a) != len(b)
    ):
        return False
    return all_of([lambda x=x, y=y: truth(_equal(x, y)) for x, y in zip(a, b, strict=True)])  # type: ignore[misc]


def _identical(a: Value, b: Value) -> Truth:
    if isinstance(a, Agent) and isinstance(b, Agent):
        return truth(_equal(a, b))
    if isinstance(a, Undecided) or isinstance(b, Undecided):
        return truth(a) and truth(b)
    if a is None or b is None or not any(isinstance(each, Expr | Array) for each in (a, b)):
        return a is b
    if isinstance(b, bool) and isinstance(a, Expr) and (a.dtype, a.origin) == (BOOL, Origin.PYTHON):
        return truth(_equal(a, b))
    raise Unsupported("`is`, and so `case True`, never holds for numpy's numbers: use ==, or a plain `if`")


def _contains(container: Value, wanted: Value) -> Truth:
    if is_known((container, wanted)):
        return wanted in container
    wanted = settled(wanted)
    if isinstance(container, range | Range):
        return as_range(container).contains(wanted)
    if isinstance(container, tuple | list | set | frozenset | dict):
        items = sorted(container) if isinstance(container, set | frozenset) else settled(list(container))
        return any_of([lambda each=each: truth(_equal(wanted, each)) for each in items])  # type: ignore[misc]
    if not is_array(container) or (is_sequence(container) and container.ndim > 1):
        raise TypeError(f"`in` needs a tuple, a range or an array, and this is {what_is(container)}")
    return truth(reductions.any_(elementwise(arithmetic.equal, as_array(container), wanted)))
