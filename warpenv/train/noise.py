"""Gaussian noise on the continuous values of observations."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from warpenv import schema
from warpenv.schema import Element, Observation


def add_noise(
    observation: Observation, batch: Any, scale: float, generator: torch.Generator | None = None
) -> Any:
    """A copy of `batch` with N(0, scale²) added to every Continuous value that is present, on its device.

    The noise is in the vector's units, after the division by the element's own scale. Choices, flags and
    padding keep their bits; images and tokens are returned as they are.
    """
    if not 0 <= scale < math.inf:
        raise ValueError(f"the scale of noise must be finite and 0 or more, got {scale}")
    if isinstance(observation, Mapping):
        return {name: add_noise(part, batch[name], scale, generator) for name, part in observation.items()}
    if not observation.nestable:
        return batch
    noisy = torch.zeros_like(batch, dtype=torch.bool)
    present = noisy.new_ones((*batch.shape[:-1], 1))
    _mark(observation, schema.views(observation, batch), schema.views(observation, noisy), present)
    noise = torch.randn(batch.shape, generator=generator, device=batch.device, dtype=batch.dtype)
    return batch.add(noise, alpha=scale).where(noisy, batch)


def _mark(element: Element, values: Any, marks: Any, present: Tensor) -> None:
    """Mark the Continuous values where `present`, (..., 1), and every flag on the way to them is raised."""
    match element:
        case schema.Continuous():
            marks.logical_or_(present)  # the branches of an OrExclusive share their marks
        case schema.Encoding():
            _mark(element.element, values, marks, present)
        case schema.Array():
            _mark(element.element, values, marks, present[..., None, :])
        case schema.Set():
            _mark(element.element, values.data, marks.data, (present & (values.flags == 1))[..., None])
        case schema.And() | schema.OrExclusive() | schema.OrInclusive():
            for i, (name, child) in enumerate(element.children.items()):
                chosen = present & (values.flags[..., i, None] == 1) if element.flagged else present
                _mark(child, values[name], marks[name], chosen)
