"""The form between Python and C++: typed expressions of single numbers, and statements in order.

Every function has been inlined and every array expression has become loops. Nothing here is parallel yet.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np

from warpenv.rules.translator.positions import Position

BOOL, INT, LONG = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

Bounds = tuple[float, float]  # the least and the greatest value that an expression can have


def bounds_of(dtype: np.dtype) -> Bounds:
    """All that a type can hold."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    if dtype.kind == "b":
        return 0, 1
    count = 2 ** (8 * dtype.itemsize)
    return (0, count - 1) if dtype.kind == "u" else (-count // 2, count // 2 - 1)


class Origin(IntEnum):
    """What a number would be in CPython, since a few operators treat these differently."""

    PYTHON = 0  # an int, a float or a bool
    EITHER = 1  # that or the next, depending on the path taken
    NUMPY = 2  # one of numpy's scalars
    ELEMENT = 3  # each element of an array


@dataclass(frozen=True, kw_only=True)
class Expr:
    """One number. Two expressions are equal if they are computed in the same way."""

    dtype: np.dtype
    bounds: Bounds = field(compare=False)
    origin: Origin = field(default=Origin.PYTHON, compare=False)

    @property
    def operands(self) -> tuple["Expr", ...]:
        return ()

    @cached_property
    def may_fault(self) -> bool:
        return any(operand.may_fault for operand in self.operands)

    @cached_property
    def is_stable(self) -> bool:
        """Whether it gives the same value wherever it is evaluated."""
        return all(operand.is_stable for operand in self.operands)


@dataclass(frozen=True, kw_only=True)
class Const(Expr):
    value: float


@dataclass(frozen=True, kw_only=True)
class Var(Expr):
    name: str
    mutable: bool = False
    definition: Expr | None = field(default=None, compare=False, repr=False)  # kept where that is stable

    @property
    def is_stable(self) -> bool:
        return not self.mutable


@dataclass(frozen=True, kw_only=True)
class Op(Expr):
    name: str  # what the analyses know it by
    template: str  # C++, with {0} and so on for the arguments. A check has {line} and {text} too
    args: tuple[Expr, ...]
    checked_at: Position | None = field(default=None, compare=False)
    text: str = field(default="", compare=False)  # of a check's fault

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args

    @cached_property
    def may_fault(self) -> bool:
        return self.checked_at is not None or any(arg.may_fault for arg in self.args)


@dataclass(eq=False)
class Buffer:
    """An array in memory: one of the simulator's, a constant table, or a temporary of the rules."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    kind: Literal["simulator", "table", "temporary"]
    template: str = ""  # the simulator's, in C++: with {0} and so on for the indices, or {flat} for all
    values: np.ndarray | None = None  # a table's
    bounds: Bounds | None = None  # where they are narrower than the type's
    read_only: str = ""  # why it cannot be written
    generation: int = 0  # how often its field has been assigned as a whole
    number: int = 0  # a temporary's place in the order that they were made

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class Load(Expr):
    """A place in a buffer, or the value there. The indices are always in range."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices

    @property
    def is_stable(self) -> bool:
        return False


@dataclass(eq=False)
class Statement:
    position: Position = field(init=False, repr=False)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """Those that the statement itself evaluates."""
        return ()

    @property
    def bodies(self) -> tuple["Body", ...]:
        return ()


Body = list[Statement]


@dataclass(eq=False)
class Assign(Statement):
    var: Var
    value: Expr
    declares: bool = False

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(eq=False)
class Allocate(Statement):
    """A temporary lasts from here to the end of the body that this is in."""

    buffer: Buffer


@dataclass(eq=False)
class Store(Statement):
    place: Load
    value: Expr

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.place.indices, self.value)


@dataclass(eq=False)
class Evaluate(Statement):
    """A check, or a call of printf."""

    effect: Op

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.effect,)


@dataclass(eq=False)
class Routine(Statement):
    """A call into the C++ library on whole temporaries. `template` has {team}, the buffers and `args`."""

    template: str
    buffers: tuple[Buffer, ...]
    args: tuple[Expr, ...] = ()
    needs_team: bool = False  # it cannot run inside a phase

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.args


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    then: Body
    otherwise: Body

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.then, self.otherwise


@dataclass(eq=False)
class Compound(Statement):
    body: Body

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(eq=False)
class Splice(Compound):
    """A place kept for statements that are known only later. They belong to the body around it."""


@dataclass(eq=False)
class Block(Compound):
    """What an `Exit` with this label leaves."""

    label: str


@dataclass(eq=False)
class Exit(Statement):
    label: str


@dataclass(eq=False)
class Forever(Compound):
    is_authors: bool = False


@dataclass(eq=False)
class For(Compound):
    """`index` runs from 0 to below `count`, which is stable."""

    index: Var
    count: Expr
    independent: bool = False  # its rounds touch different places, as those of an array statement do
    vouched: bool = False  # the author says so
    is_authors: bool = False  # a `for` in the rules, and not a loop that something else became

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.count,)


def parts(expressions: Iterable[Expr]) -> Iterator[Expr]:
    """The expressions, and every one inside them."""
    waiting = list(expressions)
    while waiting:
        expr = waiting.pop()
        yield expr
        waiting += expr.operands


def walk(body: Body) -> Iterator[Statement]:
    """Every statement in the order that it is written, each before those inside it."""
    waiting = body[::-1]
    while waiting:
        statement = waiting.pop()
        yield statement
        for inner in reversed(statement.bodies):
            waiting += inner[::-1]


def buffers_of(statement: Statement) -> Iterator[Buffer]:
    """Those that the statement itself reads or writes."""
    yield from (part.buffer for part in parts(statement.expressions) if isinstance(part, Load))
    if isinstance(statement, Store):
        yield statement.place.buffer
    if isinstance(statement, Routine):
        yield from statement.buffers
