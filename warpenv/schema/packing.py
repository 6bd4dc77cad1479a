"""Schemas as plain JSON data. Names are stored as lists of pairs, since their order is the layout's."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from warpenv.schema import checks
from warpenv.schema.actions import Actions, Discrete, Ranges

_OWN_TYPES = ("dict", "Actions", "Discrete", "Ranges")


@runtime_checkable
class Packable(Protocol):
    """What packing needs of an element."""

    def to_dict(self) -> dict[str, Any]: ...

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Any: ...


def pack(value: Any) -> Any:
    """A schema, or one of an element's fields, as plain JSON data."""
    kind = type(value).__name__
    match value:
        case Packable():
            return {"type": kind, **value.to_dict()}
        case Mapping():
            return {"type": "dict", "items": [[name, pack(part)] for name, part in value.items()]}
        case Actions():
            return {"type": kind, "actuators": pack(value.actuators)}
        case Discrete() | Ranges():
            return {"type": kind, **vars(value)}
    return value


def unpack(data: Any, kinds: Mapping[str, type[Packable]]) -> Any:
    """The inverse of `pack`, given the classes of elements by name. Raises ValueError for unknown data."""
    match data:
        case {"type": "dict", "items": items}:
            parts = {name: unpack(part, kinds) for name, part in items}
            if len(parts) < len(items):
                raise ValueError(f"a name is given twice in {checks.show([name for name, _ in items])}")
            return parts
        case {"type": "Actions", "actuators": actuators}:
            return Actions(unpack(actuators, kinds))
        case {"type": "Discrete", "sizes": sizes}:
            return Discrete(*sizes)
        case {"type": "Ranges", "low": low, "high": high}:
            return Ranges(low, high)
        case {"type": str() as kind, **fields} if kind in kinds:
            return kinds[kind].from_dict({str(name): value for name, value in fields.items()})
        case {"type": str() as kind} if kind not in _OWN_TYPES:
            raise ValueError(f"unknown element {checks.show(kind)}; the types are {', '.join(kinds)}")
        case dict():
            raise ValueError(f"unknown or incomplete element {checks.show(data)}")
    return data
