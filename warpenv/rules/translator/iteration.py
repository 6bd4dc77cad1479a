"""What a `for` can run over."""

import enum
import math
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from warpenv.rules.objects.agents import Agents, Everyone, groups_in
from warpenv.rules.translator import arithmetic
from warpenv.rules.translator.affine import known_difference
from warpenv.rules.translator.arrays import Array, as_array, as_scalar, copy_of, item, what_is
from warpenv.rules.translator.cells import detached, settled
from warpenv.rules.translator.indexing import unflattened
from warpenv.rules.translator.ir import INT, LONG, Const, Expr, Origin
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, coming_from, const, fits, is_number, op, require
from warpenv.rules.translator.sequences import pick, spelt_out
from warpenv.rules.translator.static import Running
from warpenv.rules.translator.tracing import Value, frozen, loop, trace

MOST_WRITTEN_OUT = 4  # rounds over a tuple of constants. More become a loop over a table


@dataclass(frozen=True)
class Stretch:
    """Rounds that share one body. Without a `count` it is one round, which needs no loop."""

    count: Expr | None
    item: Callable[[Expr], Value]  # of the round with this number in the stretch

    @property
    def length(self) -> Expr:
        return const(1) if self.count is None else self.count


@dataclass(frozen=True)
class Rounds(Running):
    """The items of a loop."""

    stretches: list[Stretch]
    have_own_streams: bool = False
    vouched: bool = False

    @property
    def length(self) -> Expr:
        return reduce(arithmetic.add, [const(0), *(stretch.length for stretch in self.stretches)])

    @property
    def is_written_out(self) -> bool:
        return all(stretch.count is None for stretch in self.stretches)

    def with_offsets(self) -> Iterator[tuple[Expr, Stretch]]:
        """Each stretch, after the number of its first round."""
        first: Expr = const(0)
        for stretch in self.stretches:
            yield first, stretch
            first = arithmetic.add(first, stretch.length)

    def __repr__(self) -> str:
        return "the items of a loop"


@dataclass(frozen=True)
class Range(Running):
    """A range whose ends are known only as the rules run."""

    start: Expr
    stop: Expr
    step: Expr

    def rounds(self) -> Rounds:
        start, stop, step = self.start, self.stop, self.step
        span = known_difference(stop, start)
        if span is not None and isinstance(step, Const):
            count: Expr = const(len(range(0, span, int(step.value))))
        else:
            count = _count_of(start, stop, step)
        bounds = min(start.bounds[0], stop.bounds[0] + 1), max(start.bounds[1], stop.bounds[1] - 1)
        if step.bounds[0] > 0:
            bounds = start.bounds[0], max(start.bounds[0], stop.bounds[1] - 1)

        def number(k: Expr) -> Expr:
            value = coming_from(arithmetic.add(start, arithmetic.multiply(k, step)), Origin.PYTHON)
            within = max(bounds[0], value.bounds[0]), min(bounds[1], value.bounds[1])
            return value if within == value.bounds else op("same", "{0}", value, dtype=INT, bounds=within)

        return Rounds([Stretch(frozen(count, "count"), number)])

    def contains(self, value: Value) -> Expr:
        number, step = as_scalar(value), self.step
        ascends = arithmetic.bitwise_and(
            arithmetic.less_equal(self.start, number), arithmetic.less(number, self.stop)
        )
        if step == const(1) and number.dtype.kind != "f":
            return coming_from(ascends, Origin.PYTHON)
        descends = arithmetic.bitwise_and(
            arithmetic.less(self.stop, number), arithmetic.less_equal(number, self.start)
        )
        between = arithmetic.where(arithmetic.greater(step, const(0)), ascends, descends)
        on_a_step = arithmetic.equal(
            arithmetic.modulo(arithmetic.subtract(number, self.start), step), const(0)
        )
        return coming_from(arithmetic.bitwise_and(between, on_a_step), Origin.PYTHON)

    def __repr__(self) -> str:
        return "a range whose length depends on data"


def _count_of(start: Expr, stop: Expr, step: Expr) -> Expr:
    """The length of a range. It must never wrap round, since the bounds of the loop's variable rest on it."""
    widest = max(stop.bounds[1] - start.bounds[0], start.bounds[1] - stop.bounds[0])
    if not fits((-widest, widest), INT):
        start, stop = cast(start, LONG), cast(stop, LONG)
    if step == const(1):
        count = arithmetic.subtract(stop, start)
    else:
        count = arithmetic.negative(arithmetic.floor_divide(arithmetic.subtract(start, stop), step))
    if count.bounds[0] < 0:
        count = arithmetic.greatest(count, const(0))
    return cast(count if fits(count.bounds, INT) else arithmetic.least(count, const(2**31 - 1)), INT)


def as_range(value: range | Range) -> Range:
    return (
        value if isinstance(value, Range) else Range(const(value.start), const(value.stop), const(value.step))
    )


def make_range(*arguments: Value) -> range | Range:
    """`range(…)`."""
    numbers = [as_scalar(each) for each in arguments]
    if any(number.dtype.kind == "f" for number in numbers):
        raise TypeError("range takes integers, and this is a float: write int(…), and divide with //")
    if all(isinstance(number, Const) for number in numbers) or not 1 <= len(numbers) <= 3:
        return range(*(int(number.bounds[0]) for number in numbers))
    given = [frozen(cast(number, INT), "end") for number in numbers]
    start, stop, step = [const(0), *given, const(1)] if len(given) == 1 else [*given, const(1)][:3]
    require(arithmetic.not_equal(step, const(0)), "the step of a range must not be zero")
    return Range(start, stop, step)


class Generator(Running):
    """A generator expression. `each(visit)` translates its loops, with `visit(item)` innermost."""

    def __init__(self, each: Callable[[Callable[[Value], None]], None]) -> None:
        self.each = each

    def __repr__(self) -> str:
        return "a generator"


class Product(Generator):
    """A nest of loops, one over each of `levels`."""

    def __init__(self, levels: list[Rounds]) -> None:
        super().__init__(partial(self._from_level, ()))
        self.levels = levels

    def _from_level(self, chosen: tuple[Value, ...], visit: Callable[[Value], None]) -> None:
        if len(chosen) == len(self.levels):
            visit(chosen)
        else:
            each(self.levels[len(chosen)], lambda item: self._from_level((*chosen, settled(item)), visit))

    def as_one_loop(self) -> Rounds:
        """Raises Unsupported unless the length of each level is known."""
        lengths = [level.length for level in self.levels]
        shape = tuple(int(length.value) for length in lengths if isinstance(length, Const))
        if len(shape) < len(lengths):
            raise Unsupported("parallel(…) takes several axes only if their lengths do not depend on data")

        def items(k: Expr) -> Value:
            places = (coming_from(place, Origin.PYTHON) for place in unflattened(k, shape))
            return tuple(map(_item_at, self.levels, places))

        return Rounds([Stretch(const(math.prod(shape)), items)])


def _one_by_one(items: Value) -> Rounds:
    return Rounds([Stretch(None, lambda _, each=each: each) for each in settled(list(items))])  # type: ignore[misc]


def _is_table(items: Value) -> bool:
    """Whether the items are known numbers, or rows of them that are all alike."""
    if all(isinstance(each, tuple | list) and len(each) == len(items[0]) for each in items):
        return all(_is_table(column) for column in zip(*items, strict=True))
    kinds = {isinstance(each, float) for each in items}
    return all(is_number(each) and not isinstance(each, enum.Enum) for each in items) and len(kinds) == 1


def rounds_of(value: Value) -> Rounds:
    """Raises TypeError for what a loop cannot run over."""
    if isinstance(value, Rounds):
        return value
    if isinstance(value, range | Range):
        return as_range(value).rounds()
    if isinstance(value, Agents | Everyone):
        return Rounds(
            [Stretch(const(size), agent) for size, agent in groups_in(value)], have_own_streams=True
        )
    if isinstance(value, Array | np.ndarray) and value.ndim:
        array = detached(settled(value if isinstance(value, Array) else as_array(value)))
        return Rounds([Stretch(const(array.shape[0]), lambda k: spelt_out(item(array, k)))])
    if isinstance(value, tuple | list) and len(value) > MOST_WRITTEN_OUT and _is_table(value):
        return Rounds([Stretch(const(len(value)), lambda k: pick(value, k, "the tuple"))])
    if isinstance(value, tuple | list | str | dict | KeysView | ValuesView | ItemsView | enum.EnumType):
        return _one_by_one(value)
    if isinstance(value, Generator):
        raise Unsupported("a generator can go to sum, min, max, any or all. Here, write a list or a loop")
    advice = ": write range(…)" if isinstance(value, Expr) or is_number(value) else ""
    raise TypeError(f"a loop cannot run over {what_is(value)}{advice}")


def each(iterable: Value, visit: Callable[[Value], None], hint: str = "i", is_authors: bool = False) -> None:
    """Translate the loops over `iterable`, with `visit(item)` as their body."""
    if isinstance(iterable, Generator):
        iterable.each(visit)
        return
    rounds = rounds_of(iterable)
    with trace().streams.rounds(rounds.have_own_streams) as begin:
        for first, stretch in rounds.with_offsets():
            if not trace().reachable or stretch.count == const(0):
                continue
            with _numbers(stretch, hint, vouched=rounds.vouched, is_authors=is_authors) as k:
                begin(arithmetic.add(first, k))
                visit(stretch.item(k))


@contextmanager
def _numbers(stretch: Stretch, hint: str, **kind: bool) -> Iterator[Expr]:
    if stretch.length == const(1):
        yield const(0)
    else:
        with loop(stretch.length, hint, **kind) as k:
            yield k


def enumerated(iterable: Value, start: Value = 0) -> Rounds:
    """`enumerate(…)`."""
    rounds, start = rounds_of(iterable), settled(start)

    def numbered(first: Expr, stretch: Stretch) -> Stretch:
        def pair(k: Expr) -> Value:
            number = arithmetic.add(arithmetic.add(first, k), as_scalar(start))
            return int(number.value) if isinstance(number, Const) else number, stretch.item(k)

        return replace(stretch, item=pair)

    return replace(rounds, stretches=[numbered(*each) for each in rounds.with_offsets()])


def zipped(*iterables: Value, strict: bool = False) -> Rounds:
    """`zip(…)`."""
    all_rounds = [rounds_of(iterable) for iterable in iterables]
    lengths = [rounds.length for rounds in all_rounds]
    if strict and len(set(lengths)) > 1:
        raise ValueError("zip was told to be strict, and the lengths differ or depend on data")
    shortest = frozen(reduce(arithmetic.least, lengths), "count")
    if all(isinstance(length, Const) for length in lengths):
        shortest = const(min(length.bounds[0] for length in lengths))
    leader = max(all_rounds, key=lambda rounds: (rounds.is_written_out, len(rounds.stretches)))
    if len(leader.stretches) > 1 and not isinstance(shortest, Const):
        raise Unsupported("zip cannot join these with a range whose length depends on data: use indices")

    def joined(first: Expr, stretch: Stretch) -> Stretch:
        def items(k: Expr) -> Value:
            number = arithmetic.add(first, k)
            return tuple(stretch.item(k) if each is leader else _item_at(each, number) for each in all_rounds)

        if len(leader.stretches) == 1 and stretch.count is not None:
            return Stretch(shortest, items)
        left = max(0, min(stretch.length.bounds[0], shortest.bounds[0] - first.bounds[0]))
        return Stretch(None if stretch.count is None and left else const(left), items)

    return Rounds(
        [joined(*each) for each in leader.with_offsets()],
        any(rounds.have_own_streams for rounds in all_rounds),
        any(rounds.vouched for rounds in all_rounds),
    )


def _item_at(rounds: Rounds, number: Expr) -> Value:
    if len(rounds.stretches) == 1:
        return rounds.stretches[0].item(number)
    for first, stretch in rounds.with_offsets():
        within = arithmetic.subtract(number, first)
        if within.bounds[0] >= 0 and within.bounds[1] < stretch.length.bounds[0]:
            return stretch.item(within)
    raise Unsupported("these items can only be taken one after another: make them an array, or use enumerate")


def reversed_(iterable: Value) -> Rounds:
    """`reversed(…)`."""

    def backwards(stretch: Stretch) -> Stretch:
        last = arithmetic.subtract(stretch.length, const(1))

        def mirrored(k: Expr) -> Value:
            number = arithmetic.subtract(last, k)
            if number.bounds[0] < 0:  # which the count of the loop rules out
                number = op("same", "{0}", number, dtype=INT, bounds=(0, number.bounds[1]))
            return stretch.item(number)

        return replace(stretch, item=mirrored)

    return Rounds([backwards(stretch) for stretch in reversed(rounds_of(iterable).stretches)])


def vouched_for(iterable: Value) -> Rounds:
    """`warpenv.parallel(…)`."""
    rounds = iterable.as_one_loop() if isinstance(iterable, Product) else rounds_of(iterable)
    return replace(rounds, have_own_streams=True, vouched=True)


def _taken_at_once(iterable: Value) -> Rounds:
    """The items as itertools takes them: all before the first round, so that none has a stream of its own."""
    rounds = rounds_of(copy_of(iterable) if isinstance(iterable, Array) and iterable.ndim == 1 else iterable)
    with trace().streams.rounds(rounds.have_own_streams):
        return replace(rounds, have_own_streams=False, vouched=False)


def product(*iterables: Value, repeat: int = 1) -> Generator:
    """`itertools.product(…)`, as a nest of loops."""
    return Product([_taken_at_once(iterable) for iterable in iterables] * repeat)


def combinations(iterable: Value, r: int) -> Generator:
    """`itertools.combinations(…)`, as a nest of loops that each start after the one around them."""
    rounds = _taken_at_once(iterable)

    def from_level(places: tuple[Value, ...], visit: Callable[[Value], None]) -> None:
        if len(places) == r:
            visit(tuple(_item_at(rounds, as_scalar(place)) for place in places))
        else:
            first = arithmetic.add(as_scalar(places[-1]), const(1)) if places else 0
            each(make_range(first, rounds.length), lambda place: from_level((*places, settled(place)), visit))

    return Generator(partial(from_level, ()))
