"""The observation elements. A vector is float32 and zero where nothing is written; flags come last."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from warpenv.schema import checks
from warpenv.schema.base import Children, Element
from warpenv.schema.checks import member, misfit, show

MIN_SCALE = 1e-8
ACTIVATIONS = ("elu", "relu", "tanh", "gelu")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Null(Element):
    """Nothing: a branch of an Or that carries no data. Its value is None."""

    @property
    def size(self) -> int:
        return 0

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        if value is not None:
            raise misfit(path, f"expected None, got {show(value)}")

    def _read(self, vector: NDArray, path: str) -> None:
        return None


@dataclass(frozen=True)
class Continuous(Element):
    """`n` numbers, stored divided by `scale`."""

    n: int
    scale: float = 1.0

    def __post_init__(self) -> None:
        self._set_counts(n=0)
        if not isinstance(self.scale, Real) or not 0 <= self.scale <= _FLOAT32_MAX:
            raise ValueError(
                f"Continuous: scale must be one finite number, 0 or more, got {show(self.scale)}"
            )
        object.__setattr__(self, "scale", max(float(self.scale), MIN_SCALE))
        super().__post_init__()

    @property
    def size(self) -> int:
        return self.n

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        with np.errstate(over="ignore"):
            out[:] = checks.numbers(value, self.shape, path).astype(np.float32) / np.float32(self.scale)
        if not np.isfinite(out).all():
            raise misfit(path, f"{show(value)} divided by the scale {self.scale:g} overflows float32")

    def _read(self, vector: NDArray, path: str) -> list[float]:
        return (vector.astype(np.float64) * self.scale).tolist()


class _Choice(Element):
    """One flag for each of `n` choices, of which one (exclusive) or any number are raised."""

    n: int
    exclusive: ClassVar[bool]

    @property
    def size(self) -> int:
        return self.n

    def _position(self, choice: Any, path: str) -> int:
        return checks.index(choice, self.n, path)

    def _choice(self, position: int) -> Any:
        return position

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        for choice in [value] if self.exclusive else checks.items(value, path, Collection):
            position = self._position(choice, path)
            if out[position]:
                raise misfit(path, f"{show(choice)} is given twice")
            out[position] = 1

    def _read(self, vector: NDArray, path: str) -> Any:
        if self.exclusive:
            return self._choice(checks.first_raised(vector, path))
        return [self._choice(position) for position in checks.raised(vector, path)]


@dataclass(frozen=True)
class _NumberedChoice(_Choice):
    n: int

    def __post_init__(self) -> None:
        self._set_counts(n=int(self.exclusive))
        super().__post_init__()


@dataclass(frozen=True)
class _NamedChoice(_Choice):
    names: Sequence[str]  # stored as a tuple

    def __post_init__(self) -> None:
        names = checks.declared_names(self.names, int(self.exclusive), type(self).__name__)
        vars(self).update(names=names, n=len(names))
        super().__post_init__()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def _position(self, choice: Any, path: str) -> int:
        return checks.position(choice, self._positions, path)

    def _choice(self, position: int) -> str:
        return self.names[position]


@dataclass(frozen=True)
class DiscreteExclusive(_NumberedChoice):
    """One index below `n`, stored one-hot."""

    exclusive = True


@dataclass(frozen=True)
class DiscreteInclusive(_NumberedChoice):
    """Any number of indices below `n`, stored multi-hot."""

    exclusive = False


@dataclass(frozen=True)
class NamedDiscreteExclusive(_NamedChoice):
    """One of `names`, stored one-hot in their order."""

    exclusive = True


@dataclass(frozen=True)
class NamedDiscreteInclusive(_NamedChoice):
    """Any number of `names`, stored multi-hot in their order."""

    exclusive = False


@dataclass(frozen=True)
class _Record(Element):
    """Named children. The value is a dict of those that are present."""

    children: Mapping[str, Element]

    flagged: ClassVar[bool] = True  # a flag for each child follows the data

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.children, Mapping):
            raise ValueError(f"{kind} takes a dict of names to elements, got {show(self.children)}")
        checks.declared_names(self.children, int(self.flagged), kind)
        object.__setattr__(self, "children", Children(self.children))
        super().__post_init__()

    @property
    def parts(self) -> tuple[Element, ...]:
        return tuple(self.children.values())

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each child lies in this element's vector."""
        ends = accumulate(child.size for child in self.parts)
        return {
            name: slice(end - child.size, end)
            for (name, child), end in zip(self.children.items(), ends, strict=True)
        }

    @cached_property
    def flags_offset(self) -> int:
        return max((where.stop for where in self.slices.values()), default=0)

    @property
    def size(self) -> int:
        return self.flags_offset + self.flagged * len(self.children)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.children)}

    def _check_present(self, names: Collection[str], path: str) -> None:
        """Raise unless a value may hold just these children."""

    def _present(self, flags: NDArray, path: str) -> Sequence[int]:
        return checks.raised(flags, path) if self.flagged else range(len(self.children))

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        if not isinstance(value, Mapping):
            raise misfit(
                path, f"expected a dict with keys from {show(list(self.children))}, got {show(value)}"
            )
        positions = [checks.position(name, self._positions, path) for name in value]
        self._check_present(value, path)
        for name, part in value.items():
            self.children[name]._write(part, out[self.slices[name]], member(path, name))
        if self.flagged:
            out[self.flags_offset :][positions] = 1

    def _read(self, vector: NDArray, path: str) -> dict[str, Any]:
        names = list(self.children)
        present = [names[position] for position in self._present(vector[self.flags_offset :], path)]
        return {
            name: self.children[name]._read(vector[self.slices[name]], member(path, name)) for name in present
        }


@dataclass(frozen=True)
class _Pooled(Element):
    """The sizes of the attention that pools whatever is present."""

    _: KW_ONLY
    heads: int = 4
    attention_size: int = 16  # per head
    value_size: int = 32  # per head

    def __post_init__(self) -> None:
        self._set_counts(heads=1, attention_size=1, value_size=1)
        super().__post_init__()


@dataclass(frozen=True)
class And(_Record):
    """All of its children, end to end."""

    flagged = False

    @property
    def encoded_size(self) -> int:
        return sum(child.encoded_size for child in self.parts)

    def _check_present(self, names: Collection[str], path: str) -> None:
        for name in self.children:
            if name not in names:
                raise misfit(member(path, name), "missing")


@dataclass(frozen=True)
class OrExclusive(_Record):
    """One of its children, which overlay each other at offset 0, then a one-hot of the choice."""

    encoding_size: int = field(default=128, kw_only=True)

    def __post_init__(self) -> None:
        self._set_counts(encoding_size=1)
        super().__post_init__()

    @cached_property
    def slices(self) -> dict[str, slice]:
        return {name: slice(0, child.size) for name, child in self.children.items()}

    @property
    def encoded_size(self) -> int:
        return self.encoding_size + len(self.children)

    def _check_present(self, names: Collection[str], path: str) -> None:
        if len(names) != 1:
            raise misfit(
                path, f"expected exactly one of {show(list(self.children))}, got {show(list(names))}"
            )

    def _present(self, flags: NDArray, path: str) -> Sequence[int]:
        return [checks.first_raised(flags, path)]


@dataclass(frozen=True)
class OrInclusive(_Record, _Pooled):
    """Any of its children, each in a slot of its own, then a presence flag for each."""

    @property
    def encoded_size(self) -> int:
        return self.heads * self.value_size + len(self.children)


@dataclass(frozen=True)
class _Repeated(Element):
    """Slots that each hold one `element`. The value is a list."""

    element: Element

    @property
    def slots(self) -> int:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Element, ...]:
        return (self.element,)

    @cached_property
    def flags_offset(self) -> int:
        return self.slots * self.element.size

    @cached_property
    def _items(self) -> int:
        return max(1, self.slots) * self.element._items

    def _rows(self, vector: NDArray) -> NDArray:
        return vector[: self.flags_offset].reshape(self.slots, self.element.size)

    def _write_items(self, items: Collection[Any], out: NDArray, path: str) -> None:
        for i, (item, row) in enumerate(zip(items, self._rows(out), strict=False)):
            self.element._write(item, row, f"{path}[{i}]")

    def _read_items(self, count: int, vector: NDArray, path: str) -> list[Any]:
        return [self.element._read(row, f"{path}[{i}]") for i, row in enumerate(self._rows(vector)[:count])]


@dataclass(frozen=True)
class Array(_Repeated):
    """Exactly `n` items, in order."""

    n: int

    def __post_init__(self) -> None:
        self._set_counts(n=0)
        super().__post_init__()

    @property
    def slots(self) -> int:
        return self.n

    @property
    def size(self) -> int:
        return self.flags_offset

    @property
    def encoded_size(self) -> int:
        return self.n * self.element.encoded_size

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        items = checks.items(value, path)
        if len(items) != self.n:
            raise misfit(path, f"expected {self.n} items, got {len(items)}")
        self._write_items(items, out, path)

    def _read(self, vector: NDArray, path: str) -> list[Any]:
        return self._read_items(self.n, vector, path)


@dataclass(frozen=True)
class Set(_Repeated, _Pooled):
    """Up to `max_num` items whose order means nothing, packed at the front, then a flag for each slot."""

    max_num: int

    def __post_init__(self) -> None:
        self._set_counts(max_num=1)
        super().__post_init__()

    @property
    def slots(self) -> int:
        return self.max_num

    @property
    def size(self) -> int:
        return self.flags_offset + self.max_num

    @property
    def encoded_size(self) -> int:
        return self.heads * self.value_size + 1

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        items = checks.items(value, path, Collection)
        if len(items) > self.max_num:
            raise misfit(path, f"expected at most {self.max_num} items, got {len(items)}")
        self._write_items(items, out, path)
        out[self.flags_offset :][: len(items)] = 1

    def _read(self, vector: NDArray, path: str) -> list[Any]:
        ones = checks.raised(vector[self.flags_offset :], path)
        leading = sum(slot == rank for rank, slot in enumerate(ones))
        return self._read_items(leading, vector, path)


@dataclass(frozen=True)
class Encoding(Element):
    """`element` with the same layout and value; its encoder is followed by `layers` activated linear layers."""

    element: Element
    encoding_size: int = 32
    layers: int = 1
    activation: str = "elu"

    def __post_init__(self) -> None:
        self._set_counts(encoding_size=1, layers=1)
        if self.activation not in ACTIVATIONS:
            raise ValueError(
                f"Encoding: activation must be one of {ACTIVATIONS}, got {show(self.activation)}"
            )
        super().__post_init__()

    @property
    def parts(self) -> tuple[Element, ...]:
        return (self.element,)

    @property
    def size(self) -> int:
        return self.element.size

    @property
    def encoded_size(self) -> int:
        return self.encoding_size

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        self.element._write(value, out, path)

    def _read(self, vector: NDArray, path: str) -> Any:
        return self.element._read(vector, path)


@dataclass(frozen=True)
class Image(Element):
    """Bytes laid out (height, width, channel), top row first. It cannot be inside another element."""

    height: int
    width: int
    channels: int = 3
    encoding_size: int = field(default=128, kw_only=True)

    nestable = False

    def __post_init__(self) -> None:
        self._set_counts(height=1, width=1, channels=1, encoding_size=1)
        super().__post_init__()

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def encoded_size(self) -> int:
        return self.encoding_size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8)

    def stacked(self, k: int) -> "Image":
        return replace(self, channels=self.channels * k)

    def _write(self, value: Any, out: NDArray, path: str) -> None:
        out[:] = self._read(checks.numbers(value, self.shape, path), path)

    def _read(self, vector: NDArray, path: str) -> NDArray:
        if ((vector < 0) | (vector > 255) | (vector != np.floor(vector))).any():
            raise misfit(path, "pixels must be whole numbers from 0 to 255")
        return vector.astype(np.uint8)
