"""What observations and actions are: elements, layouts and masks. Nothing here knows a device."""

from warpenv.schema.actions import Actions, Discrete, Ranges
from warpenv.schema.base import Element, Observation, stacked
from warpenv.schema.compatibility import compatibility_hash, compatible
from warpenv.schema.containers import And, Array, Encoding, OrExclusive, OrInclusive, Set
from warpenv.schema.elements import (
    Continuous,
    DiscreteExclusive,
    DiscreteInclusive,
    Image,
    NamedDiscreteExclusive,
    NamedDiscreteInclusive,
    Null,
)
from warpenv.schema.layout import describe, views
from warpenv.schema.masks import MaskWriter, from_mlagents, to_mlagents
from warpenv.schema.serialization import from_json, to_json

__all__ = [
    "Actions",
    "And",
    "Array",
    "Continuous",
    "Discrete",
    "DiscreteExclusive",
    "DiscreteInclusive",
    "Element",
    "Encoding",
    "Image",
    "MaskWriter",
    "NamedDiscreteExclusive",
    "NamedDiscreteInclusive",
    "Null",
    "Observation",
    "OrExclusive",
    "OrInclusive",
    "Ranges",
    "Set",
    "compatibility_hash",
    "compatible",
    "describe",
    "from_json",
    "from_mlagents",
    "stacked",
    "to_json",
    "to_mlagents",
    "views",
]
