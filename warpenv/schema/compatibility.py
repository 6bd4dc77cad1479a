"""Whether two schemas take the same plain values. Their vectors and their networks may still differ."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from warpenv.schema.base import Observation
from warpenv.schema.containers import And, Array, Encoding, OrExclusive, OrInclusive, Set
from warpenv.schema.elements import (
    Continuous,
    DiscreteExclusive,
    DiscreteInclusive,
    Grid,
    Image,
    NamedDiscreteExclusive,
    NamedDiscreteInclusive,
)
from warpenv.schema.tokens import Tokens


def compatible(first: Observation, second: Observation) -> bool:
    """True if they differ only in tags, scales, Encoding wrappers, network sizes and the order of names."""
    return _signature(first) == _signature(second)


def compatibility_hash(observation: Observation) -> int:
    """A 64-bit number that compatible schemas share, in every process and on every machine."""
    text = json.dumps(_signature(observation), sort_keys=True)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big", signed=True)


def _signature(observation: Observation) -> list[Any]:
    kind = type(observation).__name__
    match observation:
        case Mapping():
            return ["dict", {name: _signature(part) for name, part in observation.items()}]
        case Encoding():
            return _signature(observation.element)
        case And() | OrExclusive() | OrInclusive():
            return [kind, _signature(observation.children)]
        case Array() | Set():
            return [kind, observation.slots, _signature(observation.element)]
        case NamedDiscreteExclusive() | NamedDiscreteInclusive():
            return [kind, sorted(observation.names)]
        case Continuous() | DiscreteExclusive() | DiscreteInclusive() | Image():
            return [kind, observation.shape]
        case Grid():
            return [kind, observation.shape, observation.dtype.name]
        case Tokens():
            fields = observation.to_dict()
            alphabets = {item["name"]: item for item in fields["alphabets"]}
            segments = {item["name"]: item for item in fields["segments"]}
            return [kind, alphabets, segments]
    return [kind, {name: value for name, value in observation.to_dict().items() if name != "tag"}]
