"""Checks of declarations and values. A value's errors begin with its path, such as `enemies[3].position`."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_SIZE = 2**24  # values in one agent's observation, or choices in its mask

show = reprlib.repr  # a faulty value may be huge


def misfit(path: str, problem: str) -> ValueError:
    """The error for a value that does not fit the element at `path`."""
    return ValueError(f"{path or 'observation'}: {problem}")


def member(path: str, name: str) -> str:
    """The path of a named child."""
    return f"{path}.{name}" if path else name


def is_whole(value: Any) -> bool:
    """Whether it is an integer, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def count(value: Any, minimum: int, what: str) -> int:
    """`value` as an int. Raises ValueError, naming `what`, unless it is whole and at least `minimum`."""
    if not is_whole(value) or value < minimum:
        raise ValueError(f"{what} must be a whole number of at least {minimum}, got {show(value)}")
    return int(value)


def declared_names(names: Any, minimum: int, what: str) -> tuple[str, ...]:
    # A Python set has another order in each process, and so would the layout.
    """At least `minimum` distinct, non-empty names in a fixed order. Raises ValueError otherwise."""
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise ValueError(f"{what} takes names in a fixed order, such as a list, got {show(names)}")
    seen: dict[str, None] = {}
    for name in names:
        if not isinstance(name, str) or not name:
            raise ValueError(f"{what}: a name must be non-empty text, got {show(name)}")
        if name in seen:
            raise ValueError(f"{what}: the name {name!r} is given twice")
        seen[name] = None
    if len(seen) < minimum:
        raise ValueError(f"{what} needs at least {minimum} name")
    return tuple(seen)


def plain(value: Any) -> Any:
    """Arrays, tensors on any device and their scalars as Python lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def numbers(value: Any, shape: tuple[int, ...], path: str) -> NDArray:
    """A finite array of the given shape, or ValueError. A lone number will do for shape (1,)."""
    try:
        array = np.atleast_1d(value if isinstance(value, np.ndarray) else plain(value))
    except (ValueError, TypeError, RuntimeError):  # ragged, or tensors that numpy cannot reach
        array = np.array([None])
    if array.dtype.kind not in "biuf":
        raise misfit(path, f"expected numbers, got {show(value)}")
    if array.shape != shape:
        raise misfit(path, f"expected numbers of shape {shape}, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise misfit(path, f"expected finite numbers, got {array[~np.isfinite(array)][0]}")
    return array


def items(value: Any, path: str, kinds: Any = Sequence) -> Collection[Any]:
    """`value` as a collection of one of these `kinds`. Raises ValueError for text or a dict too."""
    value = plain(value)
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, kinds):
        raise misfit(path, f"expected a list, got {show(value)}")
    return value


def index(value: Any, n: int, path: str) -> int:
    """`value` as an int below `n`. Raises ValueError otherwise."""
    value = plain(value)
    if not is_whole(value) or not 0 <= value < n:
        raise misfit(path, f"expected an index from 0 to {n - 1}, got {show(value)}")
    return value


def position(name: Any, positions: Mapping[str, int], path: str) -> int:
    """The position of `name`. Raises ValueError for an unknown one."""
    if not isinstance(name, str) or name not in positions:
        raise misfit(path, f"unknown name {show(name)}; the names are {show(list(positions))}")
    return positions[name]


def raised(flags: NDArray, path: str) -> list[int]:
    """The positions of the ones among `flags`. Raises ValueError for anything but 0 and 1."""
    bad = (flags != 0) & (flags != 1)
    if bad.any():
        raise misfit(path, f"a flag must be 0 or 1, got {flags[bad][0]}")
    return np.flatnonzero(flags).tolist()


def first_raised(flags: NDArray, path: str) -> int:
    """The position of the first one among `flags`. Raises ValueError if there is none."""
    ones = raised(flags, path)
    if not ones:
        raise misfit(path, "no choice is flagged")
    return ones[0]
