"""What agents can do: named actuators, each with discrete branches or continuous ranges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from warpenv.schema import checks
from warpenv.schema.checks import MAX_SIZE, show


@dataclass(frozen=True, init=False)
class Discrete:
    """One choice on each branch: `Discrete(5)` has one branch of 5 choices, `Discrete(3, 2)` has two.

    An agent's action is an integer for each branch. Raises ValueError for a size below 1.
    """

    sizes: tuple[int, ...]

    def __init__(self, *sizes: int) -> None:
        if not sizes:
            raise ValueError("Discrete needs the size of at least one branch")
        counts = tuple(checks.count(size, 1, "Discrete: the size of a branch") for size in sizes)
        if sum(counts) > MAX_SIZE:
            raise ValueError(f"this Discrete has {sum(counts):,} choices; the limit is {MAX_SIZE:,}")
        object.__setattr__(self, "sizes", counts)

    def __repr__(self) -> str:
        return f"Discrete({', '.join(map(str, self.sizes))})"


@dataclass(frozen=True, init=False)
class Ranges:
    """Numbers between finite bounds. A lone bound is repeated to the length of the other.

    An agent's action is a float for each pair of bounds. Raises ValueError unless each low is below its high.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]

    def __init__(self, low: float | Sequence[float], high: float | Sequence[float]) -> None:
        given = f"got low={show(low)} and high={show(high)}"
        try:
            bounds = np.array(np.broadcast_arrays(np.atleast_1d(low), np.atleast_1d(high)))
        except ValueError:
            raise ValueError(f"Ranges takes two lists of one length, {given}") from None
        if bounds.dtype.kind not in "iuf" or bounds.ndim != 2 or not bounds.size:
            raise ValueError(f"Ranges takes numbers or flat lists of them, {given}")
        fit_float32 = np.abs(bounds) <= np.finfo(np.float32).max  # false for NaN too
        if not fit_float32.all() or (bounds[0] >= bounds[1]).any():
            raise ValueError(f"Ranges needs finite bounds with low below high, {given}")
        lows, highs = bounds.astype(float).tolist()
        object.__setattr__(self, "low", tuple(lows))
        object.__setattr__(self, "high", tuple(highs))


Actuator: TypeAlias = Discrete | Ranges


@dataclass(frozen=True, init=False)
class Actions:
    """A group's actuators, sorted by name and joined into one list of branches and one of ranges.

    It takes one actuator, or a dict of them. Raises ValueError for anything else.
    """

    _by_name: tuple[tuple[str, Actuator], ...]

    def __init__(self, actuators: "Actuator | Mapping[str, Actuator] | Actions") -> None:
        if isinstance(actuators, Actions):
            actuators = actuators.actuators
        named = actuators if isinstance(actuators, Mapping) else {"": actuators}
        if list(named) != [""]:
            checks.declared_names(named, 1, "Actions")
        for name, actuator in named.items():
            if not isinstance(actuator, Actuator):
                what = f"the actuator {name!r}" if name else "an action"
                raise ValueError(f"{what} must be a Discrete or a Ranges, got {show(actuator)}")
        object.__setattr__(self, "_by_name", tuple(sorted(named.items())))

    def __repr__(self) -> str:
        return f"Actions({self.actuators.get('', self.actuators)!r})"

    @property
    def actuators(self) -> dict[str, Actuator]:
        """By name, in the order they are joined. A lone unnamed actuator is called ""."""
        return dict(self._by_name)

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """The number of choices on each branch."""
        return tuple(size for _, each in self._by_name if isinstance(each, Discrete) for size in each.sizes)

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """Where each branch begins in a mask, and last where the mask ends."""
        return (0, *accumulate(self.branches))

    @property
    def num_choices(self) -> int:
        """The width of a mask: the choices of all branches together."""
        return self.starts[-1]

    @cached_property
    def low(self) -> tuple[float, ...]:
        """The lower bound of each continuous value."""
        return tuple(bound for _, each in self._by_name if isinstance(each, Ranges) for bound in each.low)

    @cached_property
    def high(self) -> tuple[float, ...]:
        """The upper bound of each continuous value."""
        return tuple(bound for _, each in self._by_name if isinstance(each, Ranges) for bound in each.high)

    @property
    def num_continuous(self) -> int:
        """The number of continuous values in one agent's action."""
        return len(self.low)

    def branch_offset(self, name: str) -> int:
        """The number of branches before this actuator's. Raises ValueError for an unknown name."""
        return sum(len(each.sizes) for each in self._before(name) if isinstance(each, Discrete))

    def continuous_offset(self, name: str) -> int:
        """The number of continuous values before this actuator's. Raises ValueError for an unknown name."""
        return sum(len(each.low) for each in self._before(name) if isinstance(each, Ranges))

    def _before(self, name: str) -> list[Actuator]:
        if name not in self.actuators:
            raise ValueError(f"no actuator is named {show(name)}; the names are {list(self.actuators)}")
        return [actuator for other, actuator in self._by_name if other < name]
