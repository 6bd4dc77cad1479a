"""The observation elements that hold others. Flags come after the data, and absent data is zero."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar

from numpy.typing import NDArray

from warpenv.schema import checks
from warpenv.schema.base import Children, Element, TableRow
from warpenv.schema.checks import member, misfit, show

ACTIVATIONS = ("elu", "relu", "tanh", "gelu")


@dataclass(frozen=True)
class _Record(Element):
    """Named children. The value is a dict of those that are present."""

    children: Mapping[str, Element]

    flagged: ClassVar[bool] = True  # a flag for each child follows the data

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.children, Mapping):
            raise ValueError(f"{kind} takes a dict of names to elements, got {show(self.children)}")
        checks.declared_names(self.children, 1 if self.flagged else 0, kind)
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
        """Where the children's data ends, and any flags begin."""
        return max((where.stop for where in self.slices.values()), default=0)

    @property
    def size(self) -> int:
        return self.flags_offset + (len(self.children) if self.flagged else 0)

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

    def _table_rows(self, path: str, offset: int) -> Iterator[TableRow]:
        yield from super()._table_rows(path, offset)
        for name, own in self.slices.items():
            yield from self.children[name]._table_rows(member(path, name), offset + own.start)
        if self.flagged:
            yield TableRow(path, offset + self.flags_offset, len(self.children), "flags")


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
    """All of its children, end to end. Its size is the sum of theirs, and its value a dict of them all."""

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
    """One of its children, which overlay each other at offset 0, then a one-hot of the choice.

    Its size is that of the widest child, plus the number of children. Its value is a dict of one child.
    """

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
    """Any of its children, each in a slot of its own, then a presence flag for each.

    Its size is the sum of theirs, plus the number of children. Its value is a dict of those present.
    """

    @property
    def encoded_size(self) -> int:
        return self.heads * self.value_size + len(self.children)


@dataclass(frozen=True)
class _Repeated(Element):
    """Slots that each hold one `element`. The value is a list."""

    element: Element

    @property
    def slots(self) -> int:
        """The number of items that there is room for."""
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Element, ...]:
        return (self.element,)

    @cached_property
    def flags_offset(self) -> int:
        """Where the items end, and any flags begin."""
        return self.slots * self.element.size

    @cached_property
    def _num_leaves(self) -> int:
        return max(1, self.slots) * self.element._num_leaves

    def _item_vectors(self, vector: NDArray) -> NDArray:
        return vector[: self.flags_offset].reshape(self.slots, self.element.size)

    def _write_items(self, items: Collection[Any], out: NDArray, path: str) -> None:
        for i, (item, row) in enumerate(zip(items, self._item_vectors(out), strict=False)):
            self.element._write(item, row, f"{path}[{i}]")

    def _read_items(self, count: int, vector: NDArray, path: str) -> list[Any]:
        return [
            self.element._read(row, f"{path}[{i}]")
            for i, row in enumerate(self._item_vectors(vector)[:count])
        ]

    def _table_rows(self, path: str, offset: int) -> Iterator[TableRow]:
        yield from super()._table_rows(path, offset)
        yield from self.element._table_rows(f"{path}[0]", offset)

    def _label_details(self) -> str:
        return f" of {self.slots}"


@dataclass(frozen=True)
class Array(_Repeated):
    """Exactly `n` items, in order. Its size is `n * element.size`, and its value a list."""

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
    """Up to `max_num` items whose order means nothing, packed at the front, then a flag for each slot.

    Its size is `max_num * (element.size + 1)`, and its value a list.
    """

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
        before_first_gap = sum(slot == rank for rank, slot in enumerate(ones))
        return self._read_items(before_first_gap, vector, path)

    def _table_rows(self, path: str, offset: int) -> Iterator[TableRow]:
        yield from super()._table_rows(path, offset)
        yield TableRow(path, offset + self.flags_offset, self.max_num, "flags")


@dataclass(frozen=True)
class Encoding(Element):
    """The layout and value of `element`, whose encoder is followed by `layers` activated linear layers."""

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

    def _table_rows(self, path: str, offset: int) -> Iterator[TableRow]:
        yield from super()._table_rows(path, offset)
        yield from self.element._table_rows(path, offset)
