"""Schemas as JSON. Names are stored as lists of pairs, since their order is the layout's."""

import json
from collections.abc import Mapping
from typing import Any

from warpenv.schema import checks
from warpenv.schema.actions import Actions, Discrete, Ranges
from warpenv.schema.base import Element, Observation

VERSION = 1


def to_json(schema: Observation | Actions, indent: int | None = None) -> str:
    """An element, a dict of elements or an `Actions` as JSON text."""
    return json.dumps({"version": VERSION, "schema": pack(schema)}, indent=indent)


def from_json(text: str | bytes) -> Any:
    """The inverse of `to_json`."""
    try:
        match json.loads(text):
            case {"version": version, "schema": dict() as schema} if version == VERSION:
                return unpack(schema)
            case {"version": version} if version != VERSION:
                raise ValueError(f"its version is {checks.show(version)}, and only {VERSION} can be read")
        raise ValueError("expected an object with a version and a schema")
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"not a valid schema: {error}") from error


def pack(value: Any) -> Any:
    """A schema, or one of an element's fields, as plain JSON data."""
    kind = type(value).__name__
    match value:
        case Element():
            return {"type": kind, **value.to_dict()}
        case Mapping():
            return {"type": "dict", "items": [[name, pack(part)] for name, part in value.items()]}
        case Actions():
            return {"type": kind, "actuators": pack(value.actuators)}
        case Discrete() | Ranges():
            return {"type": kind, **vars(value)}
    return value


def unpack(data: Any) -> Any:
    match data:
        case {"type": "dict", "items": items}:
            parts = {name: unpack(part) for name, part in items}
            if len(parts) < len(items):
                raise ValueError(f"a name is given twice in {checks.show([name for name, _ in items])}")
            return parts
        case {"type": "Actions", "actuators": actuators}:
            return Actions(unpack(actuators))
        case {"type": "Discrete", "sizes": sizes}:
            return Discrete(*sizes)
        case {"type": "Ranges", "low": low, "high": high}:
            return Ranges(low, high)
        case {"type": str() as kind, **fields} if kind in Element.kinds:
            return Element.kinds[kind].from_dict({str(name): value for name, value in fields.items()})
        case {"type": str() as kind} if kind not in ("dict", "Actions", "Discrete", "Ranges"):
            raise ValueError(f"unknown element {checks.show(kind)}; the types are {', '.join(Element.kinds)}")
        case dict():
            raise ValueError(f"unknown or incomplete element {checks.show(data)}")
    return data
