"""Schemas as versioned JSON text."""

import json
from typing import Any

from warpenv.schema import checks
from warpenv.schema.actions import Actions
from warpenv.schema.base import Element, Observation
from warpenv.schema.packing import pack, unpack

VERSION = 1


def to_json(schema: Observation | Actions, indent: int | None = None) -> str:
    """An element, a dict of elements or an `Actions` as JSON text."""
    return json.dumps({"version": VERSION, "schema": pack(schema)}, indent=indent)


def from_json(text: str | bytes) -> Any:
    """The inverse of `to_json`. Raises ValueError for text that is no schema, or of another version."""
    try:
        match json.loads(text):
            case {"version": version, "schema": dict() as schema} if version == VERSION:
                return unpack(schema, Element.kinds)
            case {"version": version} if version != VERSION:
                raise ValueError(f"its version is {checks.show(version)}, and only {VERSION} can be read")
        raise ValueError("expected an object with a version and a schema")
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"not a valid schema: {error}") from error
