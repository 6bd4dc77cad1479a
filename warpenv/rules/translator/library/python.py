"""Python's built-in functions."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from warpenv.rules.objects.base import Exposed
from warpenv.rules.objects.draws import parallel
from warpenv.rules.translator import arithmetic, ir, iteration
from warpenv.rules.translator.arrays import Array, as_scalar, elementwise, is_array, operand, probe, what_is
from warpenv.rules.translator.cells import NOTHING, Cell, settled
from warpenv.rules.translator.choosing import choose, negated, truth
from warpenv.rules.translator.indexing import known_integer
from warpenv.rules.translator.ir import BOOL, Expr, Origin
from warpenv.rules.translator.iteration import Range, Rounds
from warpenv.rules.translator.library import maths, printing
from warpenv.rules.translator.library.creation import full
from warpenv.rules.translator.library.reductions import sort, worst
from warpenv.rules.translator.library.shapes import flip
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.reading import is_sequence_of
from warpenv.rules.translator.scalars import cast, coming_from, const, require, widened
from warpenv.rules.translator.sequences import unpacked
from warpenv.rules.translator.tracing import (
    Value,
    block,
    conditional,
    emit,
    inside,
    leave,
    reserve,
    trace,
    variable,
)

CONSUMERS = sum, min, max, any, all  # they run through a generator


def _fold(
    iterable: Value, start_for: Callable[[Value], Value], join: Callable[[Value, Value], Value]
) -> Value:
    """The items joined in order, from a start that depends on their type. NOTHING if there can be none."""
    total, before = Cell("the total", trace().position), reserve()

    def visit(item: Value) -> None:
        if total.content is NOTHING:
            with inside(before):
                total.put(start_for(item))
        total.put(join(total.get(), item))

    iteration.each(iterable, visit)
    total.close()
    return NOTHING if total.content is NOTHING else settled(total.get(), "total")


def sum_(iterable: Value, start: Value = 0) -> Value:
    add, start = partial(elementwise, arithmetic.add), settled(start)
    if isinstance(iterable, tuple | list):
        return reduce(add, iterable, start)

    def start_for(item: Value) -> Value:
        if isinstance(item, tuple | list):
            raise TypeError("sum cannot add tuples: make each an array with np.array(…)")
        first = operand(start)
        like_total = arithmetic.add(probe(first), probe(operand(item)))
        if is_array(item) or is_array(start):
            return full(np.broadcast_shapes(np.shape(start), operand(item).shape), start, like_total.dtype)  # type: ignore[union-attr]
        return coming_from(cast(as_scalar(first), like_total.dtype), like_total.origin)

    total = _fold(iterable, start_for, add)
    return start if total is NOTHING else total


def _extreme(seeks_least: bool) -> Callable[..., Value]:
    join = arithmetic.least if seeks_least else arithmetic.greatest
    name = "min" if seeks_least else "max"

    def number(item: Value) -> Expr:
        if is_array(item):
            raise TypeError(
                f"{name} compares numbers: for arrays use np.{name}imum, and for tuples give key="
            )
        return as_scalar(item)

    def pick(a: Value, b: Value) -> Expr:
        first, second = number(a), number(b)
        return coming_from(
            join(first, second), first.origin if first.origin == second.origin else Origin.EITHER
        )

    def extreme(*items: Value, key: Value = None, default: Value = NOTHING) -> Value:
        iterable = items[0] if len(items) == 1 else items
        if key is None and isinstance(iterable, tuple | list) and iterable:
            return reduce(pick, iterable)
        has_any = variable(const(False), "has_any")
        if key is not None:
            best = _by_key(iterable, key, has_any, arithmetic.less if seeks_least else arithmetic.greater)
        else:

            def start_for(item: Value) -> Expr:
                return coming_from(worst(number(item).dtype, seeks_least), number(item).origin)

            def noting(best: Value, item: Value) -> Expr:
                emit(ir.Assign(has_any, arithmetic.bitwise_or(has_any, const(True))))
                return pick(best, item)

            best = _fold(iterable, start_for, noting)
        if best is NOTHING and default is NOTHING:
            raise ValueError(f"{name}() was given nothing to choose from")
        if default is not NOTHING:
            return default if best is NOTHING else choose(has_any, lambda: best, lambda: default)
        if not _surely_assigns(trace().body, has_any):
            require(has_any, f"{name}() was given nothing to choose from: give it default=")
        return best

    return extreme


def _surely_assigns(body: ir.Body, var: ir.Var) -> bool:
    """Whether `var` is assigned in a statement of `body` that always runs, since it was declared."""
    for statement in reversed(body):
        if isinstance(statement, ir.Assign) and statement.var.name == var.name:
            return not statement.declares
        if (
            isinstance(statement, ir.For)
            and statement.count.bounds[0] > 0
            and _surely_assigns(statement.body, var)
        ):
            return True
    return False


def _by_key(iterable: Value, key: Value, has_any: ir.Var, beats: Callable[[Expr, Expr], Expr]) -> Value:
    now = trace()
    best, best_key = Cell("the best item", now.position), Cell("the best key", (now.position, "key"))

    def visit(item: Value) -> None:
        item = settled(item)
        score = settled(as_scalar(now.shared.call(key, item)))
        if best_key.content is NOTHING:
            with inside([]):  # only to give the cell its type
                best_key.put(score)
        is_better = arithmetic.bitwise_or(arithmetic.logical_not(has_any), beats(score, best_key.get()))
        with conditional(emit(ir.If(is_better, [], [])).then):
            best.put(item)
            best_key.put(score)
        emit(ir.Assign(has_any, const(True)))

    iteration.each(iterable, visit)
    best.close()
    return NOTHING if best.content is NOTHING else settled(best.get(), "best")


def _finds(iterable: Value, wanted: bool) -> Expr:
    """Whether some item's truth is `wanted`. It stops at the first only if going on could be noticed."""
    now = trace()
    found, first, stops = variable(const(False), "found"), len(now.body), []

    def visit(item: Value) -> None:
        test = truth(item) if wanted else negated(truth(item))
        emit(ir.Assign(found, arithmetic.bitwise_or(found, as_scalar(test))))
        stops.append(reserve())

    with block("found") as label:
        iteration.each(iterable, visit)
        if _has_effects(now.body[first:], found):
            for stop in stops:
                with inside(stop), conditional(emit(ir.If(found, [], [])).then):
                    leave(label)
    return coming_from(settled(found, "found"), Origin.PYTHON)


def _has_effects(body: ir.Body, but_for: ir.Var) -> bool:
    own: set[object] = {but_for.name}
    for statement in ir.walk(body):
        if any(expr.may_fault for expr in statement.expressions) or isinstance(
            statement, ir.Evaluate | ir.Forever
        ):
            return True
        if isinstance(statement, ir.Allocate):
            own.add(statement.buffer)
        elif isinstance(statement, ir.Assign) and statement.declares:
            own.add(statement.var.name)
        elif isinstance(statement, ir.Assign | ir.Store):
            target = statement.var.name if isinstance(statement, ir.Assign) else statement.place.buffer
            if target not in own:
                return True
    return False


def len_(value: Value) -> Value:
    if isinstance(value, Array) and value.ndim:
        return value.shape[0]
    if isinstance(value, Range):
        return value.rounds().length
    if isinstance(value, Exposed | tuple | list) and hasattr(type(value), "__len__"):
        return value.__len__()  # which for a Set is known only as the rules run
    raise TypeError(f"{what_is(value)} has no len()")


def _as_sequence(kind: type) -> Callable[..., Value]:
    def convert(items: Value = ()) -> Value:
        if not isinstance(items, Rounds):
            return kind(unpacked(items))
        if not items.is_written_out:
            raise Unsupported(f"{kind.__name__}() cannot hold a loop's items: write np.array([… for …])")
        made: list[Value] = []
        iteration.each(items, lambda item: made.append(settled(item)))
        return kind(made)

    return convert


def round_(number: Value, ndigits: Value = None) -> Expr:
    if ndigits is None:
        return maths.to_integer(maths.rounded(as_scalar(number)))
    return maths.rounded(as_scalar(number), known_integer(ndigits, "the number of digits"))


def divmod_(a: Value, b: Value) -> tuple[Value, Value]:
    a, b = settled((a, b))
    return elementwise(arithmetic.floor_divide, a, b), elementwise(arithmetic.modulo, a, b)


def _one_number(value: Value, name: str) -> Expr:
    if is_array(value):
        raise TypeError(f"{name}() takes one number, and this is {what_is(value)}: write .astype({name})")
    return as_scalar(value)


def float_(value: Value) -> Expr:
    number = _one_number(value, "float")
    return coming_from(cast(number, arithmetic.float_type(number)), Origin.PYTHON)


def abs_(value: Value) -> Value:
    return elementwise(lambda x: arithmetic.absolute(cast(x, widened(BOOL)) if x.dtype == BOOL else x), value)


def isinstance_(value: Value, kinds: Value) -> bool:
    if isinstance(value, Expr):
        raise Unsupported("a number's type is fixed when the rules are compiled: take the isinstance out")
    return (
        issubclass(value.sequence or np.ndarray, kinds)
        if isinstance(value, Array)
        else isinstance(value, kinds)
    )


def sorted_(items: Value, *, reverse: bool = False) -> Array:
    if not is_array(items) or operand(items).ndim != 1:  # type: ignore[union-attr]
        raise Unsupported("sorted takes a tuple or an array of numbers: for an order, use np.argsort")
    return replace(flip(sort(items)) if reverse else sort(items), sequence=list)


def _spread(shape: tuple[Value, ...]) -> Value:
    return shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape


FUNCTIONS: dict[object, Callable[..., Value]] = {
    abs: abs_,
    all: lambda iterable: arithmetic.logical_not(_finds(iterable, False)),
    any: lambda iterable: _finds(iterable, True),
    bool: lambda value: truth(value),
    divmod: divmod_,
    enumerate: iteration.enumerated,
    float: float_,
    getattr: lambda owner, name: getattr(owner, name),
    int: lambda value: maths.to_integer(_one_number(value, "int")),
    isinstance: isinstance_,
    len: len_,
    list: _as_sequence(list),
    max: _extreme(seeks_least=False),
    min: _extreme(seeks_least=True),
    pow: lambda base, exp: elementwise(arithmetic.power, base, exp),
    print: printing.print_,
    range: iteration.make_range,
    reversed: iteration.reversed_,
    round: round_,
    slice: lambda *ends: slice(*settled(ends)),
    sorted: sorted_,
    sum: sum_,
    super: lambda cls, owner: super(cls, owner),
    tuple: _as_sequence(tuple),
    zip: iteration.zipped,
    itertools.product: iteration.product,
    itertools.combinations: iteration.combinations,
    np.ndindex: lambda *shape: iteration.product(*map(iteration.make_range, _spread(shape))),
    parallel: iteration.vouched_for,
    is_sequence_of: is_sequence_of,
}
