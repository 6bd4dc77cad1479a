"""What all observation elements share: sizes, limits, and the way into and out of a vector."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpenv.schema import checks

MAX_DEPTH = 32  # levels of nesting
MAX_ELEMENTS = 10_000  # elements in a declaration; the item of an Array or a Set counts once
MAX_SIZE = 2**24  # values in one agent's observation


@dataclass(frozen=True)
class Element:
    """An immutable description of something that an agent sees.

    A new kind is a frozen dataclass that defines `size`, `encoded_size`, `_write` and `_read`. It gets JSON,
    compatibility and printing from its fields, and registers its network with `train.encoders.encoder_for`.
    """

    tag: str | None = field(default=None, kw_only=True, repr=False)

    nestable: ClassVar[bool] = True  # False: a tensor of its own, never a part of a float32 vector
    kinds: ClassVar[dict[str, type["Element"]]] = {}

    def __init_subclass__(cls) -> None:
        if not cls.__name__.startswith("_"):
            Element.kinds.setdefault(cls.__name__, cls)

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.tag, str | None):
            raise ValueError(f"{kind}: the tag must be text, got {checks.show(self.tag)}")
        for part in self.parts:
            if not isinstance(part, Element):
                raise ValueError(f"{kind} holds elements such as Continuous(3), got {checks.show(part)}")
            if not part.nestable:
                raise ValueError(
                    f"{type(part).__name__} is a tensor of its own and cannot be inside {kind}: "
                    "give the group a plain dict of observations"
                )
        for amount, limit, unit in (
            (self._depth, MAX_DEPTH, "levels of nesting"),
            (self._count, MAX_ELEMENTS, "elements"),
            (max(self.size, self._items), MAX_SIZE, "values"),
        ):
            if amount > limit:
                raise ValueError(f"this {kind} has {amount:,} {unit}; the limit is {limit:,}")

    @property
    def size(self) -> int:
        """Values per agent."""
        raise NotImplementedError

    @property
    def encoded_size(self) -> int:
        """Features that this element's encoder gives."""
        return self.size

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one agent's tensor."""
        return (self.size,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    @property
    def parts(self) -> tuple["Element", ...]:
        """The elements directly inside this one."""
        return ()

    def encode(self, value: Any) -> NDArray:
        """Lay a plain value out as one agent's observation."""
        out = np.zeros(self.shape, self.dtype)
        self._write(value, out, "")
        return out

    def decode(self, vector: ArrayLike) -> Any:
        """Read one agent's observation, an array or a tensor, back into a plain value."""
        return self._read(checks.numbers(vector, self.shape, ""), "")

    def stacked(self, k: int) -> "Element":
        """The element of `k` frames of this one, oldest first."""
        from warpenv.schema.containers import Array

        if not self.nestable:
            raise ValueError(f"{type(self).__name__} observations cannot be stacked")
        return Array(self, k)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON data. A kind with fields of other types overrides this and `from_dict`."""
        from warpenv.schema.serialization import pack

        return {each.name: pack(getattr(self, each.name)) for each in fields(self)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Element":
        from warpenv.schema.serialization import unpack

        return cls(**{name: unpack(value) for name, value in data.items()})

    def __str__(self) -> str:
        from warpenv.schema.layout import describe

        return describe(self)

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        """Fill `out`, which is this element's own zeroed slice."""
        raise NotImplementedError

    def _read(self, vector: NDArray, path: str) -> Any:
        raise NotImplementedError

    def _set_counts(self, **minimums: int) -> None:
        """Check whole-number fields against their minimums, and store them as plain ints."""
        for name, minimum in minimums.items():
            count = checks.count(getattr(self, name), minimum, f"{type(self).__name__}: {name}")
            object.__setattr__(self, name, count)

    @cached_property
    def _depth(self) -> int:
        return 1 + max((part._depth for part in self.parts), default=0)

    @cached_property
    def _count(self) -> int:
        return 1 + sum(part._count for part in self.parts)

    @cached_property
    def _items(self) -> int:
        """Leaves in the fullest value. Null takes no room in a vector, but a long list of it takes time."""
        return max(1, sum(part._items for part in self.parts))


Observation: TypeAlias = Element | Mapping[str, Element]


class Children(Mapping[str, Element]):
    """Named elements, read-only. Their order is the layout's, so it counts in equality."""

    def __init__(self, children: Mapping[str, Element]) -> None:
        self._children = dict(children)

    def __getitem__(self, name: str) -> Element:
        return self._children[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._children)

    def __len__(self) -> int:
        return len(self._children)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and list(self.items()) == list(other.items())

    def __hash__(self) -> int:
        return hash(tuple(self.items()))

    def __repr__(self) -> str:
        return repr(self._children)


def stacked(observation: Observation, k: int) -> Any:
    """The schema of `k` frames, oldest first: vectors are joined end to end, images along their channels."""
    k = checks.count(k, 1, "the number of stacked frames")
    if isinstance(observation, Mapping):
        return {name: stacked(part, k) for name, part in observation.items()}
    return observation if k == 1 else observation.stacked(k)
