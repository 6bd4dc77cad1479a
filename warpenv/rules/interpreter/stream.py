"""The random words of a kernel (cuda_src/warpenv/api/random.cuh), in numpy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpenv.rules.interpreter.cells import as_cells
from warpenv.rules.objects.draws import FIRST_STREAM, WORDS_PER_BLOCK, Draws

STAGE_NUMBERS = {"reset": 0, "step": 1, "observe": 2, "sample": 3}
_WORD = 2**32


@dataclass(frozen=True)
class Moment:
    """Where a replica stands: all that its random numbers depend on, apart from the stream, item and draw."""

    key: tuple[int, int]
    episode: int
    t: int
    stage: str


def _philox(counter: tuple[int, ...], low: int, high: int) -> tuple[int, ...]:
    """Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
    a, b, c, d = (word % _WORD for word in counter)
    for _ in range(10):
        (upper_a, lower_a), (upper_c, lower_c) = divmod(0xD2511F53 * a, _WORD), divmod(0xCD9E8D57 * c, _WORD)
        a, b, c, d = upper_c ^ b ^ (low % _WORD), lower_c, upper_a ^ d ^ (high % _WORD), lower_a
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return a, b, c, d


class Stream:
    """The words of one item of one stream, in order."""

    def __init__(self, now: Moment, number: int, item: int) -> None:
        self._now, self._item, self._drawn = now, item, 0
        self._key = now.key[0], now.key[1] + len(STAGE_NUMBERS) * number + STAGE_NUMBERS[now.stage]

    def words(self, shape: tuple[int, ...] = ()) -> np.ndarray:
        """The next words, as int64."""
        count, (first_block, skipped) = math.prod(shape), divmod(self._drawn, WORDS_PER_BLOCK)
        self._drawn += count
        blocks = range(first_block, math.ceil(self._drawn / WORDS_PER_BLOCK))
        made = [_philox((self._item, self._now.t, self._now.episode, block), *self._key) for block in blocks]
        return np.array(made, np.int64).ravel()[skipped : skipped + count].reshape(shape)

    def unit(self, shape: tuple[int, ...] = ()) -> Any:
        return (self.words(shape) >> 8).astype(np.float32) * np.float32(2**-24)

    def below(self, count: Any, shape: tuple[int, ...] = ()) -> Any:
        return ((self.words(shape) * np.asarray(count, np.int64)) >> 32).astype(np.int32)


class InterpretedDraws(Draws):
    """`self.random` in the interpreter. `stream` is the one that draws now come from."""

    def __init__(self, now: Moment) -> None:
        self.now, self.latest = now, FIRST_STREAM
        self.own = self.stream = Stream(now, FIRST_STREAM, 0)

    def _unit(self, shape: tuple[int, ...]) -> Any:
        drawn = self.stream.unit(shape)
        return as_cells(drawn) if shape else drawn

    def _below(self, count: Any, shape: tuple[int, ...]) -> Any:
        drawn = self.stream.below(count, shape)
        return as_cells(drawn) if shape else int(drawn)
