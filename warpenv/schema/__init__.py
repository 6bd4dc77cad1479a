"""What observations and actions are: elements, layouts and masks. Nothing here knows a device."""

from warpenv.schema.actions import Actions, Discrete, Ranges
from warpenv.schema.base import Element, Observation, stacked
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
    "NamedDiscreteExclusive",
    "NamedDiscreteInclusive",
    "Null",
    "Observation",
    "OrExclusive",
    "OrInclusive",
    "Ranges",
    "Set",
    "stacked",
]
