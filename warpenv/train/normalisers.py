"""Standardising observations and values, by the means and variances of the samples that count."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from warpenv import schema
from warpenv.schema import Element, Observation
from warpenv.train import distributed

VARIANCE_FLOOR = 1e-8
MAX_DEVIATIONS = 10.0  # where a normalised observation is clipped


def mean_and_variance(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Two scalars over all `values`, under weights of the same shape that sum to 1 (or are all 0)."""
    mean = (weight * values).sum()
    return mean, (weight * (values - mean).square()).sum()


class RunningMoments(nn.Module):
    """Standardises (..., *shape) by the mean and variance of all it has been shown, in every process."""

    sums: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, *shape, dtype=torch.float64))  # of 1, x and x²
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def restore(self, standardised: Tensor) -> Tensor:
        """The values in their own units again."""
        return torch.addcmul(self.mean, standardised, self.scale)

    def update(self, values: Tensor, counted: Tensor) -> None:
        """Add the rows of `values` (rows, *shape) where `counted` (rows,) is true, in every process."""
        values, weight = values.double(), counted.double()
        total = weight @ values
        added = torch.stack([weight.sum().expand_as(total), total, weight @ values**2])
        self.sums += distributed.total(added)
        count = self.sums[0]
        mean, mean_square = self.sums[1:] / count.clamp(min=1)
        variance = (mean_square - mean**2).clamp(min=0)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(count > 1, (variance + VARIANCE_FLOOR).sqrt(), 1.0))


class Normaliser(nn.Module):
    """Standardises the continuous values of an observation. Flags, images and tokens pass unchanged.

    It takes (rows, *shape), or a dict of such. Made with None, it changes nothing.
    """

    def __init__(self, observation: Observation | None) -> None:
        super().__init__()
        elements = observation if isinstance(observation, Mapping) else {"": observation}
        columns = {name: _measured_columns(each) for name, each in elements.items() if each and each.nestable}
        self.names = [name for name in columns if columns[name].any()]
        self.vectors: Any = nn.ModuleList(_VectorNormaliser(columns[name]) for name in self.names)

    def forward(self, obs: Any) -> Any:
        if not self.names:
            return obs
        if isinstance(obs, Tensor):
            return self.vectors[0](obs)
        return obs | {name: self.vectors[i](obs[name]) for i, name in enumerate(self.names)}

    def update(self, obs: Any, counted: Tensor) -> None:
        """Add the rows where `counted` (rows,) is true. Every process must call."""
        for name, vector in zip(self.names, self.vectors, strict=True):
            values = obs if isinstance(obs, Tensor) else obs[name]
            if values.ndim == 3:  # a state that is (replicas, agents, size)
                vector.moments.update(values.flatten(0, 1), counted.repeat_interleave(values.shape[1]))
            else:
                vector.moments.update(values, counted)


class _VectorNormaliser(nn.Module):
    measured: Tensor

    def __init__(self, measured: np.ndarray) -> None:
        super().__init__()
        self.moments = RunningMoments(len(measured))
        self.all_measured = bool(measured.all())
        self.register_buffer("measured", torch.from_numpy(measured), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        standardised = self.moments(values).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return standardised if self.all_measured else torch.where(self.measured, standardised, values)


def _measured_columns(element: Element) -> np.ndarray:
    """Which values may be standardised: numbers outside Sets and Ors, whose encoders read flags."""
    if isinstance(element, schema.And | schema.Encoding | schema.Array) and element.size:
        columns = np.concatenate([_measured_columns(part) for part in element.parts])
        return np.tile(columns, element.size // len(columns))
    return np.full(element.size, isinstance(element, schema.Continuous))
