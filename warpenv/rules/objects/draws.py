"""`self.random`, written in the language of the rules so that both machines draw alike.

A call of `reset`, `step` or `observe` has one stream of 32-bit words, which its draws take in order. Each
round of an outermost loop over agents, or over `parallel`, has a stream of its own. So those rounds can run
in any order, however many numbers each one draws.
"""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from warpenv.rules.objects.base import Machine

FIRST_STREAM = 2  # the engine draws a pool's row from stream 1
WORDS_PER_BLOCK = 4

_T = TypeVar("_T")
interpreting: ContextVar[Machine] = ContextVar("interpreting")


def parallel(items: Iterable[_T]) -> Iterator[_T]:
    """Vouch that no round of `for … in parallel(items)` writes what another reads or writes.

    The rounds then run at once, even where that cannot be proved safe. `warpenv check` tests it.
    """
    machine = interpreting.get(None)
    return iter(items) if machine is None else machine.rounds(items)


def _shape(size: Any, first: Any, second: Any = 0) -> tuple[int, ...]:
    if size is None:
        return np.broadcast_shapes(np.shape(first), np.shape(second))
    return np.broadcast_shapes(size, np.shape(first), np.shape(second))


def _numeric(value: Any) -> Any:
    return np.asarray(value) if np.ndim(value) else value


class Draws:
    """Each method gives one number or, with `size` or with arrays for arguments, an array of them."""

    def __getattr__(self, name: str) -> Any:
        methods = ", ".join(each for each in vars(Draws) if not each.startswith("_"))
        raise AttributeError(f"self.random has no {name!r}. It has {methods}")

    def _unit(self, shape: tuple[int, ...]) -> Any:
        """A float from 0 to below 1 for each of the next words."""
        raise NotImplementedError

    def _below(self, count: Any, shape: tuple[int, ...]) -> Any:
        """An integer from 0 to below `count` for each of the next words."""
        raise NotImplementedError

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Floats from `low` to below `high`."""
        low, high, shape = _numeric(low), _numeric(high), _shape(size, low, high)
        value = low + self._unit(shape) * (high - low)
        return np.where(value == high, low, value)[()]  # rounding can reach the upper end

    def integer(self, low: Any, high: Any = None, size: Any = None) -> Any:
        """Integers from `low` to below `high`. With one argument, from 0 to below that."""
        if high is None:
            return self.integer(0, low, size)
        low, high, shape = _numeric(low), _numeric(high), _shape(size, low, high)
        assert np.all(high > low), "random.integer was given an empty range"
        return low + self._below(high - low, shape)

    def normal(self, mean: Any = 0.0, deviation: Any = 1.0, size: Any = None) -> Any:
        """Normally distributed floats (Box and Muller)."""
        shape = _shape(size, mean, deviation)
        radius = np.sqrt(-2 * np.log(1 - self._unit(shape)))
        return _numeric(mean) + _numeric(deviation) * radius * np.cos(2 * np.pi * self._unit(shape))

    def bernoulli(self, probability: Any, size: Any = None) -> Any:
        """Bools that are true with this probability."""
        return self._unit(_shape(size, probability)) < _numeric(probability)

    def shuffle(self, array: Any) -> None:
        """Put the rows of an array in a random order, in place (Fisher and Yates)."""
        count = len(array)
        partners = self._below(np.arange(1, count + 1), (count,))
        for i in range(1, count):
            partner = partners[i]
            held = np.copy(array[i])
            array[i] = array[partner]
            array[partner] = held

    def permutation(self, items: Any) -> Any:
        """A shuffled copy of an array or, for a number, of `np.arange` of it."""
        order = np.array(items) if np.ndim(items) else np.arange(items)
        self.shuffle(order)
        return order

    def choice(
        self, options: Any, size: Any = None, replace: bool = True, p: Any = None, weights: Any = None
    ) -> Any:
        """One of `options`, or an array of `size`: an index below a number, or an item of an array.

        Given an array of bools, it is the index of one of the true cells, which is a tuple for several axes.
        `weights`, or `p`, are the odds of each. Without `replace`, none is chosen twice.
        """
        odds = weights if p is None else p
        if np.ndim(options) and np.asarray(options).dtype == bool:
            return self._true_cell(np.asarray(options), size, replace, odds)
        count = len(options) if np.ndim(options) else options
        if odds is None and (size is None or replace):
            index = self.integer(count, size=size)
        elif odds is None:
            index = self._by_odds(np.ones(count), size, replace)
        else:
            assert count == len(odds), "random.choice needs one weight for each option"
            index = self._by_odds(np.asarray(odds), size, replace)
        if not np.ndim(options):
            return index
        return options[index] if size is None else np.asarray(options)[index]

    def _true_cell(self, mask: Any, size: Any, replace: bool, odds: Any) -> Any:
        if odds is None and size is None:
            trues_so_far = np.cumsum(mask)
            assert trues_so_far[-1] > 0, "random.choice was given a mask with no true cell"
            flat = int((trues_so_far <= self._below(trues_so_far[-1], ())).sum())
        else:
            flat = self._by_odds(np.where(mask, 1 if odds is None else odds, 0), size, replace)
        return flat if mask.ndim == 1 else np.unravel_index(flat, mask.shape)

    def _by_odds(self, odds: Any, size: Any, replace: bool) -> Any:
        if size is None:
            return self._weighted(odds)
        left = odds.astype(np.float32).flatten()
        picks = np.zeros(size, int).ravel()
        for k in range(len(picks)):
            picks[k] = self._weighted(left)
            if not replace:
                left[picks[k]] = 0
        return picks.reshape(size)

    def _weighted(self, weights: Any) -> Any:
        totals = np.cumsum(weights.astype(np.float32))
        assert np.all(weights >= 0) and totals[-1] > 0, (
            "random.choice has a negative weight, or no option left"
        )
        return int((totals[:-1] <= self._unit(()) * totals[-1]).sum())
