"""Where things lie in an observation: named views into a batch, and a table for people."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from warpenv.schema.base import Element, Observation
from warpenv.schema.checks import member, misfit
from warpenv.schema.containers import And, Array, Encoding, OrExclusive, OrInclusive, Set
from warpenv.schema.elements import Continuous, NamedDiscreteExclusive, NamedDiscreteInclusive
from warpenv.schema.tokens import Tokens


@dataclass(frozen=True)
class Flagged:
    """The views of a Set or an Or: its `data`, and the `flags` that say which of it is present."""

    data: Any
    flags: Any

    def __getitem__(self, key: Any) -> Any:
        return self.data[key]


def views(observation: Observation, batch: Any) -> Any:
    """Named, writable views into an array or a tensor with any leading axes. Nothing is copied.

    An And gives a dict, a Set or an Or gives a `Flagged`, and an Array or a Set adds an axis for its items.
    Values are as stored: divided by their scale.
    """
    if isinstance(observation, Mapping):
        return {name: views(part, batch[name]) for name, part in observation.items()}
    if tuple(batch.shape[-len(observation.shape) :]) != observation.shape:
        raise misfit("", f"expected a shape that ends in {observation.shape}, got {tuple(batch.shape)}")
    data: Any
    match observation:
        case Encoding():
            return views(observation.element, batch)
        case And() | OrExclusive() | OrInclusive():
            children = observation.children
            data = {name: views(children[name], batch[..., own]) for name, own in observation.slices.items()}
        case Array() | Set():
            # Splitting one axis in two is a view whatever the strides.
            rows = (*batch.shape[:-1], observation.slots, observation.element.size)
            data = views(observation.element, batch[..., : observation.flags_offset].reshape(rows))
        case Tokens():
            return {
                name: batch[..., observation.slices[name]].reshape((*batch.shape[:-1], *segment.shape))
                for name, segment in observation.segments
            }
        case _:
            return batch
    return (
        data
        if isinstance(observation, And | Array)
        else Flagged(data, batch[..., observation.flags_offset :])
    )


def describe(observation: Observation) -> str:
    """A table of every element's path, offset and size. An Array or a Set shows its first item."""
    parts = observation if isinstance(observation, Mapping) else {"": observation}
    rows = [row for name, part in parts.items() for row in _rows(part, name, 0)]
    headers = ("path", "offset", "size", "element")
    return tabulate(rows, headers, colalign=("left", "right", "right", "left"), disable_numparse=True)


def _rows(element: Element, path: str, offset: int) -> Iterator[tuple[str, int, int, str]]:
    yield path, offset, element.size, _label(element)
    match element:
        case Encoding():
            yield from _rows(element.element, path, offset)
        case Array() | Set():
            yield from _rows(element.element, f"{path}[0]", offset)
        case And() | OrExclusive() | OrInclusive():
            for name, own in element.slices.items():
                yield from _rows(element.children[name], member(path, name), offset + own.start)
        case Tokens():
            for name, segment in element.segments:
                first, alphabet = element.offset(name), segment.alphabet
                label = f"{alphabet.name}: tokens {first} to {first + len(alphabet) - 1}"
                yield member(path, name), offset + element.slices[name].start, segment.size, label
    if isinstance(element, Set | OrExclusive | OrInclusive):
        yield path, offset + element.flags_offset, element.size - element.flags_offset, "flags"


def _label(element: Element) -> str:
    label = type(element).__name__
    match element:
        case Continuous() if element.scale != 1:
            label += f" / {element.scale:g}"
        case NamedDiscreteExclusive() | NamedDiscreteInclusive():
            label += f" ({', '.join(element.names)})"
        case Array() | Set():
            label += f" of {element.slots}"
        case _ if not element.nestable:
            label += f" {element.dtype} {element.shape}"
    return f"{label}  # {element.tag}" if element.tag else label
