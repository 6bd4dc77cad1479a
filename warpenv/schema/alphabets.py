"""The blocks that a vocabulary of tokens is made of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpenv.schema import checks

MAX_ALPHABET_SIZE = 2**24  # flipping and embedding keep a table with a row per token


@dataclass(frozen=True)
class Numbers:
    """The integers from `low` to `high`, both included. The other side sees `signed` ones negated.

    Raises ValueError if the bounds do not fit in 32 bits, or if signed ones are not symmetric.
    """

    low: int
    high: int
    signed: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", checks.count(self.low, -(2**31) + 1, "Numbers: low"))
        object.__setattr__(self, "high", checks.count(self.high, self.low, "Numbers: high"))
        if self.high >= 2**31:
            raise ValueError(f"Numbers: high must fit in 32 bits, got {self.high}")
        if self.signed and self.low != -self.high:
            raise ValueError(f"signed Numbers need low = -high, got {self.low} and {self.high}")

    def __len__(self) -> int:
        return self.high - self.low + 1

    def index(self, values: ArrayLike, what: str) -> NDArray[np.int64]:
        """Each value's place from 0, in their shape. Raises ValueError, naming `what`, for one outside."""
        numbers = np.asarray(values)
        if numbers.dtype.kind not in "iub":
            raise ValueError(f"{what} takes integers, got {numbers.dtype}")
        outside = (numbers < self.low) | (numbers > self.high)
        if outside.any():
            raise ValueError(f"{what} holds {self.low} to {self.high}, got {numbers[outside][0]}")
        return numbers.astype(np.int64) - self.low

    def value(self, index: NDArray) -> NDArray:
        """The inverse of `index`."""
        return index + self.low

    def flipped(self, index: NDArray) -> NDArray:
        """Each place as the other side sees it."""
        return len(self) - 1 - index if self.signed else index


@dataclass(frozen=True, init=False)
class Names:
    """One of several names. The other side sees each pair in `swap` exchanged.

    Raises ValueError for a repeated name, or a `swap` that does not pair off some of the names.
    """

    names: tuple[str, ...]
    swap: tuple[tuple[str, str], ...]

    def __init__(self, *names: str, swap: Mapping[str, str] | None = None) -> None:
        pairs = tuple((swap or {}).items())
        swapped = [name for pair in pairs for name in pair]
        checks.declared_names(names, 1, "Names")
        if not set(swapped) <= set(names) or len(set(swapped)) < len(swapped):
            raise ValueError(f"swap must pair off distinct names among {names}, got {swap!r}")
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "swap", pairs)

    def __len__(self) -> int:
        return len(self.names)

    def index(self, values: ArrayLike, what: str) -> NDArray[np.int64]:
        """Each name's place from 0, in their shape. Raises ValueError, naming `what`, for one unknown."""
        given, names = np.asarray(values, dtype=str), np.array(self.names)
        order = np.argsort(names)
        nearest = np.minimum(np.searchsorted(names, given, sorter=order), len(names) - 1)
        index = order[nearest]
        unknown = names[index] != given
        if unknown.any():
            raise ValueError(f"{what} is one of {', '.join(self.names)}; got {str(given[unknown][0])!r}")
        return index

    def value(self, index: NDArray) -> NDArray:
        """The inverse of `index`."""
        return np.array(self.names)[index]

    def flipped(self, index: NDArray) -> NDArray:
        """Each place as the other side sees it."""
        other = dict(self.swap) | {second: first for first, second in self.swap}
        return self.index([other.get(name, name) for name in self.names], "swap")[index]


Feature = Numbers | Names


@dataclass(frozen=True, init=False)
class Alphabet:
    """A block of the vocabulary: a token for each value of a feature, or each combination of named features.

    Combinations are in row-major order, so the last feature changes fastest.

    Raises ValueError if it would have more than 2²⁴ tokens.
    """

    name: str
    features: tuple[tuple[str, Feature], ...]  # a lone unnamed feature has the name ""

    def __init__(self, name: str, features: Feature | Mapping[str, Feature]) -> None:
        checks.declared_names([name], 1, "an Alphabet")
        named = tuple(features.items()) if isinstance(features, Mapping) else (("", features),)
        if not named or not all(isinstance(feature, Feature) for _, feature in named):
            raise ValueError(f"alphabet {name!r} needs Numbers, Names or a dict of them, got {features!r}")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "features", named)
        if math.prod(self.sizes) > MAX_ALPHABET_SIZE:
            raise ValueError(
                f"alphabet {name!r} has {math.prod(self.sizes):,} tokens; the limit is {MAX_ALPHABET_SIZE:,}"
            )

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of values of each feature."""
        return tuple(len(feature) for _, feature in self.features)

    def __len__(self) -> int:
        return math.prod(self.sizes)

    @property
    def is_plain(self) -> bool:
        """Whether its values are bare numbers or names, and not dicts of features."""
        return self.features[0][0] == "" and len(self.features) == 1

    def index(self, values: Any, what: str | None = None) -> NDArray[np.int64]:
        """The places of `values` in this block, counted from 0, in their shape.

        Named features take a dict of arrays. Raises ValueError, naming `what`, for a value with no token.
        """
        what = what or self.name
        if self.is_plain:
            return self.features[0][1].index(values, what)
        check_keys(values, [name for name, _ in self.features], what)
        parts = [feature.index(values[name], f"{what}.{name}") for name, feature in self.features]
        return np.asarray(np.ravel_multi_index(parts, self.sizes))

    def value(self, index: NDArray) -> Any:
        """The inverse of `index`."""
        parts = zip(self.features, np.unravel_index(index, self.sizes), strict=True)
        values = {name: feature.value(part) for (name, feature), part in parts}
        return values[""] if self.is_plain else values

    def flipped(self, index: NDArray) -> NDArray:
        """Each place as the other side sees it."""
        parts = zip(self.features, np.unravel_index(index, self.sizes), strict=True)
        flipped = [feature.flipped(part) for (_, feature), part in parts]
        return np.asarray(np.ravel_multi_index(flipped, self.sizes))

    def to_dict(self) -> dict[str, Any]:
        """The name and the features as plain JSON data."""
        return {"name": self.name, "features": [_feature_to_dict(*named) for named in self.features]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Alphabet":
        """The inverse of `to_dict`."""
        return cls(data["name"], dict(map(_feature_from_dict, data["features"])))


def _feature_to_dict(name: str, feature: Feature) -> dict[str, Any]:
    if isinstance(feature, Numbers):
        return {"name": name, "low": feature.low, "high": feature.high, "signed": feature.signed}
    return {"name": name, "names": list(feature.names), "swap": [list(pair) for pair in feature.swap]}


def _feature_from_dict(data: Mapping[str, Any]) -> tuple[str, Feature]:
    if "names" in data:
        return data["name"], Names(*data["names"], swap=dict(data["swap"]))
    return data["name"], Numbers(data["low"], data["high"], data["signed"])


def check_keys(values: Any, names: list[str], what: str) -> None:
    """Raise ValueError unless `values` is a dict with exactly these `names`."""
    if not isinstance(values, Mapping) or set(values) != set(names):
        found = list(values) if isinstance(values, Mapping) else type(values).__name__
        raise ValueError(f"{what} needs a dict of {names}, got {found}")
