"""Writers of observation elements. Each stands for the cells of one element, or of an array of them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warpenv import schema
from warpenv.rules.objects.base import Cells, Exposed, Machine, Record, native
from warpenv.schema import Element

_ALL = slice(None)


@dataclass(frozen=True)
class Place:
    """Where elements of one kind lie: `cells` is (*axes, size), with no axes for a single one."""

    machine: Machine
    path: str
    cells: Cells
    extents: tuple[int, ...]  # of every axis that leads here, including those that have been indexed
    indices: tuple[Any, ...] | None = ()  # into the first of those; None once a slice has been taken

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(self.cells.shape[:-1])

    def part(self, name: str, own: slice) -> "Place":
        return replace(
            self, path=f"{self.path}{name}", cells=self.machine.get(self.cells, (..., own), self.path)
        )

    def split(self, *extents: int) -> "Place":
        """With the last axis as an array of equal items, whose size is the last of `extents`."""
        cells = self.machine.reshape(self.cells, (*self.axes, *extents))
        return replace(self, cells=cells, extents=(*self.extents, *extents[:-1]))

    def indexed(self, key: Any) -> "Place":
        keys = key if isinstance(key, tuple) else (key,)
        if sum(each is not Ellipsis for each in keys) > len(self.axes):
            raise IndexError(f"too many indices for {self.path}, which has the shape {self.axes}")
        if any(each is None or isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in keys):
            raise IndexError(f"{self.path} takes integers and slices as indices: write its items in a loop")
        has_ellipsis = any(each is Ellipsis for each in keys)
        cells = self.machine.get(self.cells, (*keys, _ALL) if has_ellipsis else keys, self.path)
        is_sliced = has_ellipsis or any(isinstance(each, slice) for each in keys)
        indices = None if self.indices is None or is_sliced else (*self.indices, *keys)
        return replace(self, cells=cells, indices=indices)


def writer_of(element: Element, place: Place) -> Any:
    """A writer or, where the cells hold just what is written, the array itself."""
    match element:
        case schema.Encoding():
            return writer_of(element.element, place)
        case schema.Array():
            return writer_of(element.element, place.split(element.n, element.element.size))
        case schema.Image() | schema.Grid():
            return place.split(*element.shape).cells
        case schema.Continuous():
            return place.cells if element.scale == 1 else Scaled(element, place)
        case schema.DiscreteExclusive() | schema.NamedDiscreteExclusive():
            return OneHot(element, place)
        case schema.DiscreteInclusive() | schema.NamedDiscreteInclusive():
            return Flags(element, place)
        case schema.And():
            return AndWriter(element, place)
        case schema.OrExclusive() | schema.OrInclusive():
            return OrWriter(element, place)
        case schema.Set():
            return SetWriter(element, place)
        case schema.Tokens():
            return _tokens(element, place)
        case schema.Null():
            return Writer(element, place)
    raise TypeError(
        f"{place.path}: rules cannot write {element!r}; an observation is a warpenv.schema element"
    )


def write(element: Element, place: Place, value: Any) -> None:
    """Assign to the whole of an element."""
    writer = writer_of(element, place)
    if isinstance(writer, Writer):
        writer._assign(value)
    elif isinstance(writer, Exposed):
        raise TypeError(f"{place.path} has parts: assign to each of {', '.join(writer._names())}")
    elif value is not writer:
        place.machine.put(writer, ..., _with_last_axis(place.machine, writer, value), place.path)


def _with_last_axis(machine: Machine, cells: Cells, value: Any) -> Any:
    """An array of elements of one number each can be given without that last axis."""
    shape = (len(value),) if isinstance(value, tuple | list) else getattr(value, "shape", ())
    if not shape or cells.shape[-1] != 1 or cells.shape[-1 - len(shape) : -1] != shape:
        return value
    return machine.run(_as_column, value, cells.shape[-1 - len(shape) :])


def _as_now(value: Any) -> Any:
    """Has the translator work a value out now, before a writer changes what it reads."""
    return value


def _as_column(value: Any, shape: tuple[int, ...]) -> Any:
    return np.asarray(value).reshape(shape)


class Writer(Exposed):
    """An element that cannot be read. An index picks among the agents or the items of an Array."""

    _element: Any
    _place: Place

    def __init__(self, element: Any, place: Place) -> None:
        self._keep(element=element, place=place, path=place.path)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._get(key)
        return type(self)(self._element, self._place.indexed(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            self._set(key, value)
        else:
            self[key]._assign(value)

    def _assign(self, value: Any) -> None:
        if value is not None:
            raise TypeError(f"{self._path} holds nothing: assign None")

    def _run(self, function: Any, *args: Any) -> Any:
        return self._place.machine.run(function, *args)


class Scaled(Writer):
    """Numbers that are divided by their scale."""

    def __getitem__(self, key: Any) -> Any:
        place = self._place
        cells = place.machine.get(place.cells, key, self._path)
        if not getattr(cells, "ndim", 0):
            raise TypeError(
                f"{self._path} has a scale, and can only be written: keep the number in a variable"
            )
        return type(self)(self._element, replace(place, cells=cells))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._place.machine.put(self._place.cells, key, self._stored(value), self._path)

    def _assign(self, value: Any) -> None:
        self[...] = _with_last_axis(self._place.machine, self._place.cells, value)

    def _stored(self, value: Any) -> Any:
        return self._run(np.divide, self._run(np.float32, value), self._element.scale)


class Flags(Scaled):
    """A flag for each choice, by index or by name."""

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__((..., self._position(key)) if isinstance(key, str) else key, value)

    def _names(self) -> Collection[str]:
        return getattr(self._element, "names", ())

    def _position(self, name: str) -> int:
        return self._element.names.index(name) if name in self._names() else self._lacks(name)

    def _set(self, name: str, value: Any) -> None:
        self[name] = value

    def _stored(self, value: Any) -> Any:
        return self._run(np.not_equal, value, 0)


class OneHot(Writer):
    """One choice, by index or by name. `writer.name` is that name's index."""

    def _names(self) -> Collection[str]:
        return getattr(self._element, "names", ())

    def _get(self, name: str) -> Any:
        return self._element.names.index(name) if name in self._names() else self._lacks(name)

    def _assign(self, value: Any) -> None:
        count = self._element.n
        message = f"{self._path} takes a choice from 0 to {count - 1}"
        self._run(
            _write_one_hot, self._place.cells, self._get(value) if isinstance(value, str) else value, message
        )


def _require_between(values: Any, low: int, count: int, message: str) -> None:
    assert np.all((values >= low) & (values < low + count) & (values == np.floor(values))), message


def _write_one_hot(cells: Any, choice: Any, message: str) -> None:
    choices = np.asarray(choice)
    _require_between(choices, 0, cells.shape[-1], message)
    cells[...] = np.arange(cells.shape[-1]) == (choices[..., None] if choices.ndim else choices)


class AndWriter(Writer):
    """Named parts."""

    def _names(self) -> Collection[str]:
        return self._element.children

    def _child(self, name: str) -> tuple[Element, Place]:
        if name not in self._names():
            self._lacks(name)
        return self._element.children[name], self._place.part(f".{name}", self._element.slices[name])

    def _get(self, name: str) -> Any:
        return writer_of(*self._child(name))

    def _set(self, name: str, value: Any) -> None:
        write(*self._child(name), value)

    def _assign(self, value: Any) -> None:
        raise TypeError(f"{self._path} has parts: assign to each of {', '.join(self._names())}")


class OrWriter(AndWriter):
    """Naming a part raises its flag. In an exclusive Or, that wipes whichever other part was there."""

    def _set(self, name: str, value: Any) -> None:
        super()._set(name, self._run(_as_now, value))

    def _child(self, name: str) -> tuple[Element, Place]:
        child = super()._child(name)
        first_flag = self._element.flags_offset
        flag = first_flag + list(self._names()).index(name)
        if isinstance(self._element, schema.OrExclusive):
            self._run(_wipe_other_branches, self._place.cells, first_flag, flag)
        self._place.machine.put(self._place.cells, (..., flag), 1, self._path)
        return child


def _wipe_other_branches(cells: Any, first_flag: int, flag: int) -> None:
    is_taken = cells[..., first_flag:].sum(axis=-1) > cells[..., flag]
    if cells.ndim > 1:
        cells[is_taken] = 0
    elif is_taken:
        cells[:] = 0


class SetWriter(Writer):
    """Up to `max_num` items, in the order that they are appended."""

    def _names(self) -> Collection[str]:
        return "append", "full"

    def __len__(self) -> int:
        return self._length()

    @native
    def full(self) -> Any:
        """Whether there is no room for another item."""
        return self._run(np.equal, self._length(), self._element.max_num)

    @native
    def append(self, *value: Any, **parts: Any) -> Any:
        """Add an item, with this value or these named parts, and give its writer."""
        element, place = self._element, self._place
        value, parts = self._run(_as_now, value), {name: self._run(_as_now, parts[name]) for name in parts}
        message = f"{self._path} is full; the Set holds {element.max_num} items"
        slot = self._run(_claim_slot, *self._bookkeeping(), message)
        items = place.part("[]", slice(0, element.flags_offset)).split(element.max_num, element.element.size)
        item = items.indexed(slot)
        if value:
            write(element.element, item, value[0] if len(value) == 1 else value)
        writer = writer_of(element.element, item)
        for name, part in parts.items():
            setattr(writer, name, part)
        return writer

    def _length(self) -> Any:
        return self._run(_count_items, *self._bookkeeping())

    def _bookkeeping(self) -> tuple[Cells, Cells]:
        """The flags of this one Set, and the cell that has its length."""
        place, machine = self._place, self._place.machine
        if place.axes or place.indices is None:
            raise TypeError(f"{self._path} is many Sets: append to one agent's, or one item's, at a time")
        flags = machine.get(place.cells, slice(self._element.flags_offset, None), self._path)
        return flags, machine.get(
            machine.counts(self._path, place.extents), (*place.indices, ...), self._path
        )

    def _assign(self, value: Any) -> None:
        raise TypeError(f"{self._path} is a Set: add each item with .append(…)")


def _count_items(flags: Any, count: Any) -> Any:
    return int(count[()]) if flags[0] else 0  # an exclusive Or may have wiped the Set


def _claim_slot(flags: Any, count: Any, message: str) -> Any:
    length = _count_items(flags, count)
    assert length < len(flags), message
    slot = max(0, min(length, len(flags) - 1))
    flags[slot] = 1
    count[()] = slot + 1
    return slot


def _tokens(tokens: schema.Tokens, place: Place) -> Record:
    def segment(name: str) -> TokenWriter:
        cells = place.part(f".{name}", tokens.slices[name]).split(*tokens.segment(name).shape, 1)
        return TokenWriter((tokens.segment(name).alphabet, tokens.offset(name)), cells)

    return Record(place.path, tokens.slices, segment, lambda name, value: segment(name)._assign(value))


class TokenWriter(Writer):
    """Tokens of one alphabet. It takes a value, or a tuple with one for each feature."""

    def _names(self) -> dict[str, int]:
        alphabet, _ = self._element
        return {
            f"{prefix}_{name}" if prefix else name: position
            for prefix, feature in alphabet.features
            for position, name in enumerate(getattr(feature, "names", ()))
        }

    def _get(self, name: str) -> Any:
        return self._names()[name] if name in self._names() else self._lacks(name)

    def _assign(self, value: Any) -> None:
        alphabet, first_token = self._element
        values = (value,) if len(alphabet.features) == 1 else value
        if not isinstance(values, tuple) or len(values) != len(alphabet.features):
            raise TypeError(
                f"{self._path} takes a tuple of {', '.join(name for name, _ in alphabet.features)}"
            )
        position: Any = 0
        for (prefix, feature), given in zip(alphabet.features, values, strict=True):
            if isinstance(given, str):
                given = self._get(f"{prefix}_{given}" if prefix else given)
            low, count = getattr(feature, "low", 0), len(feature)
            message = f"{self._path} has tokens for {prefix or 'values'} from {low} to {low + count - 1} only"
            position = self._run(_with_feature, position, given, low, count, message)
        self._place.machine.put(
            self._place.cells, (..., 0), self._run(np.add, position, first_token), self._path
        )


def _with_feature(position: Any, given: Any, low: int, count: int, message: str) -> Any:
    values = np.asarray(given)
    _require_between(values, low, count, message)
    return position * count + np.clip(values.astype(np.int32) - low, 0, count - 1)
