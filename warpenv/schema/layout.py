"""Where things lie in an observation: named views into a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from warpenv.schema.base import Observation
from warpenv.schema.checks import misfit
from warpenv.schema.containers import And, Array, Encoding, OrExclusive, OrInclusive, Set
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

    Raises ValueError unless the shape of `batch` ends in the observation's.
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
    if isinstance(observation, And | Array):
        return data
    return Flagged(data, batch[..., observation.flags_offset :])
