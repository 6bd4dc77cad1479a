"""The function that is being translated: its statements so far, and the ways to add to them."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from warpenv.rules.translator import ir
from warpenv.rules.translator.ir import Body, Buffer, Const, Expr, Origin, Var
from warpenv.rules.translator.positions import Position, Unsupported

MOST_STATEMENTS = 200_000  # in one of the three functions, with every call inlined
MOST_TEMPORARY_VALUES = 2**25
SHORT_EXPRESSION = 7  # numbers and operators

Value = Any  # an Expr, an Array, a tuple of values, or any Python object that is known while translating
_S = TypeVar("_S", bound=ir.Statement)


@dataclass
class Shared:
    """What outlasts one pass over one function."""

    call: Callable[..., Value]  # call(function, *args, **keywords), as the rules would
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    tables: dict[object, Buffer] = field(default_factory=dict)
    cell_types: dict[object, tuple[np.dtype, Origin]] = field(default_factory=dict)  # see cells.py
    files: set[str] = field(default_factory=set)  # the author's
    ingredients: dict[object, tuple[str, str]] = field(
        default_factory=dict
    )  # each function's name and content


@dataclass
class Trace:
    """One pass over `reset`, `step` or `observe`."""

    shared: Shared
    position: Position
    body: Body = field(default_factory=list)
    reachable: bool = True  # whether control can get to the next statement
    depth: int = 0  # of the branches and loops around it
    inlining: list[object] = field(default_factory=list)  # the functions that are being inlined
    statements: int = 0
    writes: list[Buffer] = field(default_factory=list)  # the targets of the rules' assignments, in order
    labels_used: set[str] = field(default_factory=set)
    cells_opened: Counter[object] = field(default_factory=Counter)
    types_changed: bool = False  # so this pass must be made again
    aliases: Any = None  # an Aliases
    streams: Any = None  # a Streams


_current: ContextVar[Trace] = ContextVar("trace")
trace = _current.get


@contextmanager
def tracing(new: Trace) -> Iterator[None]:
    token = _current.set(new)
    try:
        yield
    finally:
        _current.reset(token)


def emit(statement: _S) -> _S:
    """Add a statement at the end of the current body."""
    now = trace()
    now.statements += 1
    if now.statements > MOST_STATEMENTS:
        raise Unsupported(
            f"with every call written out, this comes to more than {MOST_STATEMENTS:,} statements: "
            "call a helper from a loop, and not many times over"
        )
    statement.position = now.position
    now.body.append(statement)
    return statement


def fresh_name(hint: str) -> str:
    """A name that nothing else has, in C++ either."""
    stem = re.sub(r"[^a-z0-9]+", "_", hint.lower()).strip("_0123456789")[:24] or "value"
    return f"{stem}_{next(trace().shared.numbers)}"


@contextmanager
def inside(body: Body) -> Iterator[Body]:
    """Send statements to `body`."""
    now = trace()
    outer, now.body = now.body, body
    yield body
    now.body = outer


@contextmanager
def conditional(body: Body) -> Iterator[Body]:
    """Send statements to `body`, which may not run. So whatever follows it can be reached."""
    now = trace()
    now.depth += 1
    with inside(body):
        yield body
    now.depth -= 1
    now.reachable = True


def reserve() -> Body:
    """A place among the statements, to be filled later."""
    return emit(ir.Splice([])).body


def frozen(expr: Expr, hint: str = "value") -> Expr:
    """The value that `expr` has now."""
    if isinstance(expr, Const | Var) and expr.is_stable:
        return expr
    var = Var(
        name=fresh_name(hint),
        dtype=expr.dtype,
        bounds=expr.bounds,
        origin=expr.origin,
        definition=expr if expr.is_stable else None,
    )
    emit(ir.Assign(var, expr, declares=True))
    return var


def frozen_index(index: Expr) -> Expr:
    """The same, but a short sum of stable terms stays as it is, which reads better."""
    is_short = len(list(itertools.islice(ir.parts([index]), SHORT_EXPRESSION + 1))) <= SHORT_EXPRESSION
    return index if is_short and index.is_stable and not index.may_fault else frozen(index, "index")


def variable(start: Expr, hint: str, bounds: ir.Bounds | None = None) -> Var:
    """A variable that can be assigned again."""
    dtype = start.dtype
    var = Var(
        name=fresh_name(hint),
        dtype=dtype,
        bounds=bounds or ir.bounds_of(dtype),
        origin=start.origin,
        mutable=True,
    )
    emit(ir.Assign(var, start, declares=True))
    return var


def temporary(shape: tuple[int, ...], dtype: np.dtype, hint: str) -> Buffer:
    """Memory that holds nothing yet."""
    buffer = Buffer(fresh_name(hint), shape, dtype, "temporary", number=trace().statements)
    if buffer.size > MOST_TEMPORARY_VALUES:
        raise Unsupported(
            f"an array of shape {shape} has {buffer.size:,} values in each replica, and the limit is "
            f"{MOST_TEMPORARY_VALUES:,}: work on a row at a time"
        )
    emit(ir.Allocate(buffer))
    return buffer


def index_below(count: float, hint: str = "i") -> Var:
    """The variable of a loop of at most `count` rounds."""
    return Var(name=fresh_name(hint), dtype=ir.INT, bounds=(0, max(0, count - 1)))


@contextmanager
def loop(count: Expr, hint: str = "i", **kind: bool) -> Iterator[Var]:
    """The block's statements run for each index below `count`. `kind` has the flags of a `For`."""
    count = frozen(count, "count")
    statement = emit(ir.For([], index_below(count.bounds[1], hint), count, **kind))
    with conditional(statement.body):
        yield statement.index


@contextmanager
def block(hint: str) -> Iterator[str]:
    """Gives a label with which `leave` jumps to the end of the block's statements."""
    now, label = trace(), fresh_name(hint)
    outer, first, position = now.body, len(now.body), now.position
    yield label
    if label in now.labels_used:
        wrapped = ir.Block(outer[first:], label)
        wrapped.position = position
        outer[first:] = [wrapped]
        now.reachable = True


def leave(label: str) -> None:
    emit(ir.Exit(label))
    trace().labels_used.add(label)
    trace().reachable = False
