"""Sharing a function's work among a wide team: which loops become phases, and what runs on one member.

Between phases every member runs the same statements, which may read memory and set variables but never store.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from warpenv.rules.translator import arithmetic, ir
from warpenv.rules.translator.arrays import empty, place_in
from warpenv.rules.translator.dependence import Conflict, Join, Sharing, identity_of, sharing_of
from warpenv.rules.translator.indexing import unflattened
from warpenv.rules.translator.ir import BOOL, INT, Assign, Body, Const, Expr, For, Op, Statement, Store, Var
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, const
from warpenv.rules.translator.tracing import emit, fresh_name, index_below, inside, trace, variable

# Times are in rough operations of one member.
LANES, BARRIER, FOLD, RANDOM_BLOCK = 32, 8, 16, 60
GUESSED_ROUNDS = 16  # of a loop whose length depends on data
SHORTEST_VECTOR = 8  # a shorter innermost axis stays inside each item of a phase
MOST_PRIVATE_VALUES = 1024  # in the temporaries of one item, which live on a stack
MOST_VOUCHED_VALUES = 32 * 1024


@dataclass(eq=False)
class Once(ir.Compound):
    """Statements that one member runs. The variables that they assign are then handed to the others."""


class Fold(NamedTuple):
    """What a phase gives: each item's `term`, joined."""

    result: Var
    term: Expr
    join: Join


@dataclass(eq=False)
class Phase(Statement):
    """A loop, or a nest of two, whose rounds are shared out. Each runs `before`, `body` and `after`."""

    indices: tuple[Var, ...]
    counts: tuple[Expr, ...]
    before: Body
    body: Body
    after: Body = field(default_factory=list)
    private: dict[Expr, Var] = field(default_factory=dict)  # what stands, in `body`, for a total or a counter
    atomics: dict[Store, Join] = field(default_factory=dict)
    fold: Fold | None = None

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.counts, self.fold.term) if self.fold else self.counts

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.before, self.body, self.after


class _Plan(NamedTuple):
    time: float
    way: Literal["everyone", "once", "phase", "inside"]  # "inside": everyone enters, and it has phases within


def _rounds(statement: Statement) -> float:
    if isinstance(statement, For):
        most = statement.count.bounds[1]
        return most if isinstance(statement.count, Const) else min(most, GUESSED_ROUNDS)
    return GUESSED_ROUNDS if isinstance(statement, ir.Forever) else 1


class Scheduler:
    """Plans the statements of one function, each of which it looks at once."""

    def __init__(self) -> None:
        self.work = functools.cache(self._work)
        self._plan = functools.cache(self._best_plan)
        self._sharing = functools.cache(self._sharing_or_none)
        self._has = functools.cache(self._contains)

    def time_alone(self, body: Body) -> float:
        return sum(map(self.work, body))

    def time_in_team(self, body: Body) -> float:
        return sum(self._plan(statement).time for statement in body)

    def _work(self, statement: Statement) -> float:
        if isinstance(statement, ir.Routine):
            size = statement.buffers[0].size
            return 2 * size if "prefix_sum" in statement.template else size * math.log2(size + 1) ** 2
        own = sum(
            RANDOM_BLOCK
            if isinstance(part, Op) and part.name == "random"
            else not isinstance(part, Const | Var)
            for part in ir.parts(statement.expressions)
        )
        return 1 + own + _rounds(statement) * sum(map(self.time_alone, statement.bodies))

    def _contains(self, statement: Statement, what: Literal["effect", "team"]) -> bool:
        """Whether it has a statement that only one member may run, or one that needs the whole team."""
        if what == "effect":
            is_print = isinstance(statement, ir.Evaluate) and statement.effect.name == "print"
            is_itself = is_print or isinstance(statement, Store | ir.Routine)
        else:
            is_itself = getattr(statement, "needs_team", False) or getattr(statement, "vouched", False)
        return is_itself or any(self._has(each, what) for body in statement.bodies for each in body)

    def _sharing_or_none(self, loop: For) -> Sharing | None:
        private = sum(each.buffer.size for each in ir.walk(loop.body) if isinstance(each, ir.Allocate))
        try:
            if private > (MOST_VOUCHED_VALUES if loop.vouched else MOST_PRIVATE_VALUES):
                raise Conflict(f"each round would need arrays of {private:,} values of its own")
            return sharing_of(loop)
        except Conflict as conflict:
            if not loop.vouched:
                return None
            trace().position = conflict.places[0] if conflict.places else loop.position
            raise Unsupported(f"this loop cannot be parallel(…), since {conflict}") from None

    def _nest(self, loop: For) -> list[For]:
        """The loops, from this one inwards, that together make one phase."""
        nest = [loop]
        while isinstance(inner := nest[-1].body[0], For) and len(nest[-1].body) == 1:
            shares = self._sharing(nest[-1]), self._sharing(inner)
            are_known = isinstance(inner.count, Const) and isinstance(loop.count, Const)
            if not are_known or any(each is None or each.totals or each.counters for each in shares):
                break
            nest.append(inner)
        while len(nest) > 1 and _rounds(nest[-1]) < SHORTEST_VECTOR:
            nest.pop()
        return nest

    def _best_plan(self, statement: Statement) -> _Plan:
        work, needs_team = self.work(statement), self._has(statement, "team")
        plans = []
        if not needs_team:
            plans.append(
                _Plan(work + BARRIER, "once") if self._has(statement, "effect") else _Plan(work, "everyone")
            )
        if isinstance(statement, ir.Routine):
            plans.append(_Plan(work / min(LANES, statement.buffers[0].size) + 4 * BARRIER, "inside"))
        if isinstance(statement, For) and (sharing := self._sharing(statement)) is not None:
            nest = self._nest(statement)
            waves = math.ceil(math.prod(map(_rounds, nest)) / LANES)
            time = waves * self.time_alone(nest[-1].body) + 2 * BARRIER + FOLD * len(sharing.totals)
            if statement.vouched:
                return _Plan(time, "phase")
            plans.append(_Plan(time, "phase"))
        if statement.bodies:
            plans.append(
                _Plan(1 + _rounds(statement) * sum(map(self.time_in_team, statement.bodies)), "inside")
            )
        # A plan with phases inside must gain a good deal, since it stores through many barriers.
        return min(plans, key=lambda plan: plan.time * (1.25 if plan.way == "inside" else 1))

    def scheduled(self, body: Body) -> Body:
        """`body` as a whole team runs it."""
        with inside([]) as result:
            for statement in body:
                trace().position = statement.position
                way = self._plan(statement).way
                if way == "once":
                    _once(statement)
                elif way == "phase":
                    assert isinstance(statement, For)
                    self._phase(statement)
                else:
                    for inner in statement.bodies if way == "inside" else ():
                        inner[:] = self.scheduled(inner)
                    result.append(statement)
        return result

    def _phase(self, loop: For) -> None:
        nest = self._nest(loop)
        shares = [self._sharing(each) or Sharing() for each in nest]
        atomics = {store: join for each in shares for store, join in each.atomics.items()}
        if len(nest) == 1:
            _phase_with_totals(loop, shares[0])
            return
        *outer, last = nest
        extents = tuple(int(_rounds(each)) for each in outer)
        row = index_below(math.prod(extents), "row")
        with inside([]) as before:
            for each, index in zip(outer, unflattened(row, extents), strict=True):
                emit(Assign(each.index, index, declares=True))
        emit(
            Phase(
                (row, last.index), (const(math.prod(extents)), last.count), before, last.body, atomics=atomics
            )
        )


def _once(statement: Statement) -> None:
    body = trace().body
    if not (body and isinstance(body[-1], Once)):
        emit(Once([]))
    body[-1].bodies[0].append(statement)


def _phase_with_totals(loop: For, sharing: Sharing) -> None:
    """Each round gathers its own share of every total. This phase joins the first, and more the rest."""
    phase = Phase((loop.index,), (loop.count,), [], loop.body, atomics=sharing.atomics)
    with inside(phase.before):
        for counter, step in sharing.counters.items():
            so_far = arithmetic.multiply(loop.index, const(step))
            phase.private[counter] = variable(arithmetic.add(counter, so_far), counter.name)
        for target, join in sharing.totals.items():
            phase.private[target] = variable(identity_of(join, target), "share")
    phases = [phase]
    for target, join in sharing.totals.items():
        term: Expr = phase.private[target]
        if phases[-1].fold:
            shares = empty((max(1, int(loop.count.bounds[1])),), term.dtype, "shares")
            with inside(phase.after):
                emit(Store(place_in(shares, (loop.index,)), term))
            phases.append(Phase((loop.index,), (loop.count,), [], []))
            term = shares.at((loop.index,))
        dtype = INT if term.dtype == BOOL else term.dtype  # a team exchanges whole words
        result = Var(name=fresh_name("total"), dtype=dtype, bounds=ir.bounds_of(dtype))
        phases[-1].fold = Fold(result, cast(term, dtype), join)
    for each in phases:
        emit(each)
    for counter, step in sharing.counters.items():
        emit(Assign(counter, arithmetic.add(counter, arithmetic.multiply(loop.count, const(step)))))
    for (target, join), each in zip(sharing.totals.items(), phases, strict=False):
        assert each.fold is not None
        total = join.function(target, cast(each.fold.result, target.dtype))
        if isinstance(target, Var):
            emit(Assign(target, total))
        else:
            with inside([]):
                store = emit(Store(target, total))
            _once(store)
