"""Which random numbers a draw gets. warpenv/rules/objects/draws.py has the rule that this keeps."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from warpenv.rules.objects.base import native
from warpenv.rules.objects.draws import FIRST_STREAM, WORDS_PER_BLOCK, Draws
from warpenv.rules.translator import arithmetic, ir
from warpenv.rules.translator.arrays import Array, Shape, elementwise, empty, place_in, reindexed
from warpenv.rules.translator.indexing import flat_index
from warpenv.rules.translator.ir import FLOAT, INT, Expr, Origin, Var
from warpenv.rules.translator.scalars import cast, coming_from, const, op
from warpenv.rules.translator.tracing import Value, emit, frozen, loop, trace, variable


class _Stream(NamedTuple):
    number: Expr
    item: Expr
    drawn: Var  # how many words it has given


def _advance(counter: Var, by: int) -> None:
    emit(ir.Assign(counter, arithmetic.add(counter, const(by))))


class Streams:
    """The streams of one function."""

    def __init__(self) -> None:
        self._latest = variable(const(FIRST_STREAM), "stream")
        self._own = _Stream(const(FIRST_STREAM), const(0), variable(const(0), "drawn"))
        self._current = self._own

    @contextmanager
    def rounds(self, have_own_streams: bool) -> Iterator[Callable[[Expr], None]]:
        """Around a loop. It gives a function to call, with the round's number, as each round begins."""
        if not have_own_streams or self._current is not self._own:
            yield lambda _: None
            return
        _advance(self._latest, 1)
        number = frozen(self._latest, "stream")

        def begin(item: Expr) -> None:
            self._current = _Stream(number, item, variable(const(0), "drawn"))

        yield begin
        self._current = self._own

    def words(self, shape: Shape) -> Array | Expr:
        """The next words of the current stream, as integers of any sign."""
        stream = self._current
        block = frozen(
            op("block", f"int(uint32_t({{0}}) / {WORDS_PER_BLOCK})", stream.drawn, dtype=INT), "block"
        )
        lane = frozen(arithmetic.bitwise_and(stream.drawn, const(WORDS_PER_BLOCK - 1)), "lane")

        def word(block: Expr, lane: Expr) -> Expr:
            template = "py::random_word(team, {0}, {1}, {2}, {3})"
            return op("random", template, stream.number, stream.item, block, lane, dtype=INT)

        if not shape:
            _advance(stream.drawn, 1)
            return frozen(word(block, lane), "word")
        count = math.prod(shape)
        _advance(stream.drawn, count)
        # Whole blocks are made, since four words cost no more than one. The first may be partly used up.
        most_blocks = (count + 2 * WORDS_PER_BLOCK - 2) // WORDS_PER_BLOCK
        made = empty((most_blocks * WORDS_PER_BLOCK,), INT, "words")
        past_last = arithmetic.add(lane, const(count + WORDS_PER_BLOCK - 1))
        with loop(arithmetic.floor_divide(past_last, const(WORDS_PER_BLOCK)), independent=True) as k:
            for each in range(WORDS_PER_BLOCK):
                place = place_in(made, (flat_index((k, const(each)), (most_blocks, WORDS_PER_BLOCK)),))
                emit(ir.Store(place, word(arithmetic.add(block, k), const(each))))
        return reindexed(made, shape, lambda index: (arithmetic.add(lane, flat_index(index, shape)),))


class CompiledDraws(Draws):
    """`self.random` in rules that are being translated."""

    @native
    def _unit(self, shape: Shape) -> Value:
        def unit(word: Expr) -> Expr:
            return coming_from(op("unit", "py::unit({0})", word, dtype=FLOAT), max(word.origin, Origin.NUMPY))

        return elementwise(unit, trace().streams.words(shape))

    @native
    def _below(self, count: Value, shape: Shape) -> Value:
        def below(word: Expr, count: Expr) -> Expr:
            count = cast(count, INT)
            # A count that is not positive has been reported as a fault, and gives 0.
            positive = count if count.bounds[0] > 0 else arithmetic.greatest(count, const(1))
            drawn = op(
                "below", "py::below({0}, {1})", word, positive, dtype=INT, bounds=(0, positive.bounds[1] - 1)
            )
            return coming_from(drawn, word.origin)

        return elementwise(below, trace().streams.words(shape), count)
