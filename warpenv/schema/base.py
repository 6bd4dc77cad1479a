"""What all observation elements share: sizes, limits, and the way into and out of a vector."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tabulate import tabulate

from warpenv.schema import checks
from warpenv.schema.checks import MAX_SIZE
from warpenv.schema.packing import pack, unpack

MAX_DEPTH = 32  # levels of nesting
MAX_ELEMENTS = 10_000  # elements in a declaration; the item of an Array or a Set counts once


class TableRow(NamedTuple):
    """A line of the table that `describe` prints."""

    path: str
    offset: int
    size: int
    label: str


@dataclass(frozen=True)
class Element:
    """An immutable description of something that an agent sees.

    A new kind is a frozen dataclass that defines `size`, `encoded_size`, `_write` and `_read`. It gets JSON,
    compatibility and printing from its fields, and registers its network with `train.encoders.encoder_for`.

    Making an element raises ValueError for a bad argument, or if it passes a limit on depth or size.
    """

    tag: str | None = field(default=None, kw_only=True, repr=False)

    nestable: ClassVar[bool] = True  # False: a tensor of its own, never a part of a float32 vector
    kinds: ClassVar[dict[str, type["Element"]]] = {}  # every subclass, by the name that JSON has for it

    def __init_subclass__(cls) -> None:
        # A user's kind takes its name from a built-in one, so that adding a kind never hides theirs.
        taken_by = Element.kinds.get(cls.__name__)
        if not cls.__name__.startswith("_") and (not taken_by or taken_by.__module__.startswith("warpenv.")):
            Element.kinds[cls.__name__] = cls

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
            (self._num_elements, MAX_ELEMENTS, "elements"),
            (max(self.size, self._num_leaves), MAX_SIZE, "values"),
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
        """The type of one agent's tensor."""
        return np.dtype(np.float32)

    @property
    def parts(self) -> tuple["Element", ...]:
        """The elements directly inside this one."""
        return ()

    def encode(self, value: Any) -> NDArray:
        """Lay a plain value out as one agent's observation, an array of this `shape` and `dtype`.

        Raises ValueError, starting with the path of the part, if the value does not fit.
        """
        out = np.zeros(self.shape, self.dtype)
        self._write(value, out, "")
        return out

    def decode(self, vector: ArrayLike) -> Any:
        """Read one agent's observation, an array or a tensor of this `shape`, back into a plain value.

        Raises ValueError for another shape, a number that is not finite, or flags that make no sense.
        """
        return self._read(checks.numbers(vector, self.shape, ""), "")

    def stacked_tensor(self, k: int) -> "Element":
        """For a kind that is not nestable, the element of `k` frames. Raises ValueError if there is none."""
        raise ValueError(f"{type(self).__name__} observations cannot be stacked")

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON data. A kind with fields of other types overrides this and `from_dict`."""
        return {each.name: pack(getattr(self, each.name)) for each in fields(self)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Element":
        """The inverse of `to_dict`."""
        return cls(**{name: unpack(value, Element.kinds) for name, value in data.items()})

    def __str__(self) -> str:
        return describe(self)

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        """Fill `out`, which is this element's own zeroed slice."""
        raise NotImplementedError

    def _read(self, vector: NDArray, path: str) -> Any:
        """The plain value in `vector`, which is this element's own slice."""
        raise NotImplementedError

    def _table_rows(self, path: str, offset: int) -> Iterator[TableRow]:
        """This element's row in `describe`, and then those of whatever is inside it."""
        label = type(self).__name__ + self._label_details()
        yield TableRow(path, offset, self.size, f"{label}  # {self.tag}" if self.tag else label)

    def _label_details(self) -> str:
        return "" if self.nestable else f" {self.dtype} {self.shape}"

    def _set_counts(self, **minimums: int) -> None:
        """Check whole-number fields against their minimums, and store them as plain ints."""
        for name, minimum in minimums.items():
            count = checks.count(getattr(self, name), minimum, f"{type(self).__name__}: {name}")
            object.__setattr__(self, name, count)

    @cached_property
    def _depth(self) -> int:
        return 1 + max((part._depth for part in self.parts), default=0)

    @cached_property
    def _num_elements(self) -> int:
        return 1 + sum(part._num_elements for part in self.parts)

    @cached_property
    def _num_leaves(self) -> int:
        """Leaves in the fullest value. Null takes no room in a vector, but a long list of it takes time."""
        return max(1, sum(part._num_leaves for part in self.parts))


Observation: TypeAlias = Element | Mapping[str, Element]
"""What a group observes: one element, or a dict of them for a dict of tensors."""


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


def describe(observation: Observation) -> str:
    """A table of every element's path, offset and size. An Array or a Set shows its first item."""
    parts = observation if isinstance(observation, Mapping) else {"": observation}
    rows = [row for name, part in parts.items() for row in part._table_rows(name, 0)]
    headers = ("path", "offset", "size", "element")
    return tabulate(rows, headers, colalign=("left", "right", "right", "left"), disable_numparse=True)
