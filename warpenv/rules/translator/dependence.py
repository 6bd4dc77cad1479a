"""Whether the rounds of a loop can run at once, and what that takes."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from warpenv.rules.translator import arithmetic, ir
from warpenv.rules.translator.affine import affine
from warpenv.rules.translator.ir import BOOL, INT, Assign, Buffer, Const, Expr, For, Load, Op, Store, Var
from warpenv.rules.translator.positions import Position
from warpenv.rules.translator.scalars import const

MOST_PAIRS = 20_000  # of places in one array that are compared, so that the time stays in proportion
MOST_PARTIAL_TOTALS = (
    2**16
)  # rounds of a loop with several totals, each of which needs a value for every round


class Join(NamedTuple):
    """A way to gather a total that does not depend on the order of its terms, but for rounding."""

    function: Callable[[Expr, Expr], Expr]
    identity: Callable[[ir.Bounds], float]  # given all that the type can hold
    atomic: str = ""


_ADD = Join(arithmetic.add, lambda _: 0, "atomic_add")
JOINS = {
    "add": _ADD,
    "subtract": _ADD,
    "multiply": Join(arithmetic.multiply, lambda _: 1),
    "or": Join(arithmetic.bitwise_or, lambda _: 0),
    "xor": Join(arithmetic.bitwise_xor, lambda _: 0),
    "and": Join(arithmetic.bitwise_and, lambda bounds: -1 if bounds[0] else bounds[1]),
    "least": Join(arithmetic.least, max, "atomic_min"),
    "minimum": Join(arithmetic.minimum, max, "atomic_min"),
    "greatest": Join(arithmetic.greatest, min, "atomic_max"),
    "maximum": Join(arithmetic.maximum, min, "atomic_max"),
}


@dataclass
class Sharing:
    """What the rounds have in common."""

    totals: dict[Var | Load, Join] = field(default_factory=dict)
    counters: dict[Var, int] = field(default_factory=dict)  # each grows by this much in every round
    atomics: dict[Store, Join] = field(default_factory=dict)


class Conflict(Exception):
    """Why a loop runs in order."""

    def __init__(self, reason: str, *places: Position) -> None:
        super().__init__(reason)
        self.places = places


class _Access(NamedTuple):
    place: Load
    statement: ir.Statement
    writes: bool


def join_of(statement: ir.Statement) -> Join | None:
    """How the statement adds a term to its own target, if that is all that it does with it."""
    if not isinstance(statement, Assign | Store):
        return None
    target, value = (statement.var if isinstance(statement, Assign) else statement.place), statement.value
    if isinstance(value, Const) and value.dtype == BOOL:
        return JOINS["or" if value.value else "and"]
    if not isinstance(value, Op) or value.name not in JOINS:
        return None
    join, path = JOINS[value.name], [value]
    while path:
        node = path.pop()
        if node == target:
            return join if sum(part == target for part in ir.parts([value])) == 1 else None
        if isinstance(node, Op) and JOINS.get(node.name) is join:
            # Python's min and max of floats depend on the order, unless the total comes first.
            is_ordered = node.name == "subtract" or (
                node.name in ("least", "greatest") and node.dtype.kind == "f"
            )
            path += node.args[:1] if is_ordered else node.args  # type: ignore[arg-type]
    return None


def sharing_of(loop: For) -> Sharing:
    """Raises Conflict if the order of the rounds could change the result."""
    return Sharing() if loop.independent else _Analysis(loop).sharing


class _Analysis:
    def __init__(self, loop: For) -> None:
        self.loop, self.sharing = loop, Sharing()
        self.own: set[object] = {loop.index}  # the variables, buffers and labels that each round makes anew
        self.assignments: dict[Var, list[Assign]] = defaultdict(list)
        self.reads: dict[Var, list[ir.Statement]] = defaultdict(list)
        self.accesses: dict[Buffer, list[_Access]] = defaultdict(list)
        for statement in ir.walk(loop.body):
            self._note(statement)
        self.written = {
            buffer for buffer, accesses in self.accesses.items() if any(a.writes for a in accesses)
        }
        for var in self.assignments:
            self._share_variable(var)
        for buffer in self.accesses:
            if buffer in self.written:
                self._share_buffer(buffer)
        if len(self.sharing.totals) > 1 and loop.count.bounds[1] > MOST_PARTIAL_TOTALS:
            raise Conflict("it keeps several totals, over a number of rounds that has no small limit")

    def _note(self, statement: ir.Statement) -> None:
        for part in ir.parts(statement.expressions):
            if isinstance(part, Var) and part.mutable:
                self.reads[part].append(statement)
            elif isinstance(part, Load) and part.buffer not in self.own:
                self.accesses[part.buffer].append(_Access(part, statement, False))
        match statement:
            case Assign(declares=True):
                self.own.add(statement.var)
            case Assign() if statement.var not in self.own:
                self.assignments[statement.var].append(statement)
            case Store() if statement.place.buffer not in self.own:
                self.accesses[statement.place.buffer].append(_Access(statement.place, statement, True))
            case ir.Allocate():
                self.own.add(statement.buffer)
            case For():
                self.own.add(statement.index)
            case ir.Block():
                self.own.add(statement.label)
            case ir.Exit() if statement.label not in self.own:
                raise Conflict("a round can end the loop", statement.position)
            case ir.Evaluate() if statement.effect.name == "print":
                raise Conflict("it prints", statement.position)
            case ir.Routine(needs_team=True):
                raise Conflict("each round makes a search, which is parallel itself", statement.position)

    def _share_variable(self, var: Var) -> None:
        assignments, reads = self.assignments[var], self.reads[var]
        step = _growth(self.loop.body, var)
        if join := _common_join(assignments, reads):
            self.sharing.totals[var] = join
        if step is not None:
            self.sharing.totals.pop(var, None)
            self.sharing.counters[var] = step
        elif not join:
            name = var.name.rpartition("_")[0]
            reader = next((each for each in reads if join_of(each) is None), assignments[-1])
            reason = f"a round needs what an earlier one left in {name}"
            if name in ("drawn", "stream"):
                reason = (
                    "how many random numbers a round draws depends on data: draw them before the loop, with "
                    "size=, or loop over agents or over warpenv.parallel(…)"
                )
            raise Conflict(reason, assignments[0].position, reader.position)

    def _share_buffer(self, buffer: Buffer) -> None:
        accesses = self.accesses[buffer]
        clash = self._clash(accesses)
        if clash is None:
            return
        by_place: dict[Load, list[_Access]] = defaultdict(list)
        for access in accesses:
            by_place[access.place].append(access)
        joins = {place: _join_of_place(own) for place, own in by_place.items()}
        are_fixed = all(self._is_fixed(place.indices) for place in joins)
        are_distinct = len(joins) == 1 or all(isinstance(i, Const) for place in joins for i in place.indices)
        kinds = set(joins.values())
        if None not in kinds and are_fixed and are_distinct:
            self.sharing.totals |= joins  # type: ignore[arg-type]
        elif len(kinds) == 1 and (join := kinds.pop()) and join.atomic and buffer.dtype == INT:
            self.sharing.atomics |= {each.statement: join for each in accesses if each.writes}  # type: ignore[misc]
        elif not self.loop.vouched:
            writer, other = clash
            name = buffer.name if buffer.kind == "simulator" else buffer.name.rpartition("_")[0]
            how = "two rounds may write" if other.writes else "one round may write what another reads at"
            reason = f"{how} one place in {name}"
            raise Conflict(reason, writer.statement.position, other.statement.position)

    def _is_fixed(self, expressions: Iterable[Expr]) -> bool:
        """Whether they are the same in every round, and can be worked out before the loop."""
        for part in ir.parts(expressions):
            if part.may_fault:
                return False
            if isinstance(part, Var) and (part in self.own or part in self.assignments):
                return False
            if isinstance(part, Load) and (part.buffer in self.own or part.buffer in self.written):
                return False
        return True

    def _clash(self, accesses: list[_Access]) -> tuple[_Access, _Access] | None:
        """A write and another access that different rounds may make to one place."""
        rounds = self.loop.count.bounds[1]
        spans = {
            place: [self._span(index) for index in place.indices] for place in {a.place for a in accesses}
        }
        hulls = [_hull(axis) for axis in zip(*spans.values(), strict=True)]
        if rounds <= 1 or any(_apart(hull, hull, rounds) for hull in hulls):
            return None
        distinct = list({(each.place, each.writes): each for each in reversed(accesses)}.values())[::-1]
        pairs = itertools.product([each for each in distinct if each.writes], distinct)
        for count, (writer, other) in enumerate(pairs):
            axes = zip(spans[writer.place], spans[other.place], strict=True)
            if count > MOST_PAIRS or not any(_apart(a, b, rounds) for a, b in axes):
                return writer, other
        return None

    def _span(self, index: Expr) -> "_Span":
        form = affine(index)
        low = high = float(form.constant)
        fixed, pitch = {}, 0
        for term, factor in form.terms.items():
            if term == self.loop.index:
                continue
            if self._is_fixed([term]):
                fixed[term] = factor
            else:
                ends = [factor * bound for bound in term.bounds]
                low, high = low + min(ends), high + max(ends)
                pitch = math.gcd(pitch, factor)
        may_wrap = max(-low, high) > 2**30
        stride = form.terms.get(self.loop.index, 0)
        return _Span(stride, frozenset(fixed.items()), low, high, index.bounds, 1 if may_wrap else pitch)


class _Span(NamedTuple):
    """Along one axis, round k touches stride × k + the fixed terms + something from `low` to `high`."""

    stride: int
    fixed: frozenset[tuple[Expr, int]]
    low: float
    high: float
    bounds: ir.Bounds  # of the whole index
    pitch: int = 1  # that something is `low` plus a multiple of this


def _hull(spans: tuple[_Span, ...]) -> _Span:
    """One span that covers all of these."""
    are_alike = len({(each.stride, each.fixed) for each in spans}) == 1
    low, high = min(each.low for each in spans), max(each.high for each in spans)
    return _Span(spans[0].stride if are_alike else 0, spans[0].fixed, low, high, (-math.inf, math.inf))


def _apart(a: _Span, b: _Span, rounds: float) -> bool:
    """Whether two different rounds never meet on this axis."""
    if a.bounds[1] < b.bounds[0] or b.bounds[1] < a.bounds[0]:
        return True
    if not a.stride or (a.stride, a.fixed) != (b.stride, b.fixed):
        return False
    if abs(a.stride) * (rounds - 1) < math.gcd(a.pitch, b.pitch, int(a.low - b.low)):
        return True  # each round has a remainder of its own, as a cell has in the planes of a flat array
    # Rounds that lie d apart meet only if stride × d is a difference that the rest can make up.
    nearest = max(math.ceil((a.low - b.high) / abs(a.stride)), 1 - rounds)
    farthest = min(math.floor((a.high - b.low) / abs(a.stride)), rounds - 1)
    return nearest > farthest or nearest == farthest == 0


def _common_join(writes: Iterable[ir.Statement], reads: Iterable[ir.Statement]) -> Join | None:
    """The join of a target that these statements only gather into, and that nothing else reads."""
    writers = list(writes)
    joins = {join_of(statement) for statement in writers}
    return joins.pop() if len(joins) == 1 and not Counter(reads) - Counter(writers) else None


def _join_of_place(accesses: list[_Access]) -> Join | None:
    writes, reads = ([each.statement for each in accesses if each.writes == side] for side in (True, False))
    return _common_join(writes, reads)


def _growth(body: ir.Body, var: Var) -> int | None:
    """How much `body` adds to an integer variable, if that is always the same."""
    total = 0
    for statement in body:
        if isinstance(statement, Assign) and statement.var == var:
            form = affine(statement.value)
            if var.dtype != INT or form.terms != {var: 1}:
                return None
            total += form.constant
        elif isinstance(statement, For) and isinstance(statement.count, Const):
            inner = _growth(statement.body, var)
            if inner is None:
                return None
            total += inner * int(statement.count.value)
        elif any(isinstance(each, Assign) and each.var == var for each in ir.walk([statement])):
            return None
    return total if abs(total) < 2**31 else None


def identity_of(join: Join, target: Expr) -> Expr:
    return const(join.identity(ir.bounds_of(target.dtype)), target.dtype)


def loops_in_order(body: ir.Body) -> Iterable[tuple[ir.Statement, Conflict]]:
    """The author's loops that cannot be parallel, apart from those inside one that can."""
    for statement in body:
        if isinstance(statement, For):
            try:
                sharing_of(statement)
                if statement.count.bounds[1] > 1:
                    continue
            except Conflict as conflict:
                if statement.is_authors and statement.count.bounds[1] > 1:
                    yield statement, conflict
        elif isinstance(statement, ir.Forever) and statement.is_authors:
            yield statement, Conflict("each round of a `while` decides whether there is another")
        for inner in statement.bodies:
            yield from loops_in_order(inner)
