"""What observations and actions are: elements, layouts and masks. Nothing here knows a device."""

from warpenv.schema.actions import Actions, Discrete, Ranges
from warpenv.schema.alphabets import Alphabet, Names, Numbers
from warpenv.schema.base import Element, Observation, describe
from warpenv.schema.compatibility import compatibility_hash, compatible
from warpenv.schema.containers import And, Array, Encoding, OrExclusive, OrInclusive, Set
from warpenv.schema.elements import (
    Continuous,
    DiscreteExclusive,
    DiscreteInclusive,
    Grid,
    Image,
    NamedDiscreteExclusive,
    NamedDiscreteInclusive,
    Null,
)
from warpenv.schema.layout import views
from warpenv.schema.masks import MaskWriter, from_mlagents, to_mlagents
from warpenv.schema.serialization import from_json, to_json
from warpenv.schema.stacking import stacked
from warpenv.schema.tokens import Segment, Tokens

__all__ = [
    "Actions",
    "Alphabet",
    "And",
    "Array",
    "Continuous",
    "Discrete",
    "DiscreteExclusive",
    "DiscreteInclusive",
    "Element",
    "Encoding",
    "Grid",
    "Image",
    "MaskWriter",
    "NamedDiscreteExclusive",
    "NamedDiscreteInclusive",
    "Names",
    "Null",
    "Numbers",
    "Observation",
    "OrExclusive",
    "OrInclusive",
    "Ranges",
    "Segment",
    "Set",
    "Tokens",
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
