"""Standardising observations and values, by the means and variances of the samples that count."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from warpenv import schema
from warpenv.schema import Element, Observation
from warpenv.train import distributed
from warpenv.train.members import ONE_MEMBER, Members

VARIANCE_FLOOR = 1e-8
MAX_DEVIATIONS = 10.0  # where a normalised observation is clipped


def mean_and_variance(
    values: Tensor, weight: Tensor, axes: tuple[int, ...] | None = None
) -> tuple[Tensor, Tensor]:
    """Those of `values`, under weights of the same shape that sum to 1 (or are all 0).

    They are scalars, or with `axes`, they are taken along those, which are kept with length 1.
    """
    keep = axes is not None
    mean = (weight * values).sum(axes, keep)
    return mean, (weight * (values - mean).square()).sum(axes, keep)


class RunningMoments(nn.Module):
    """Standardises (..., *shape) by the mean and variance of all it has been shown, in every process.

    Each of several `members` has moments of its own. Every method then needs `member`, the owner of each row.
    """

    sums: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, *shape: int, members: Members = ONE_MEMBER) -> None:
        super().__init__()
        self.members, shape = members, (*members.axis, *shape)
        self.register_buffer("sums", torch.zeros(3, *shape, dtype=torch.float64))  # of 1, x and x²
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, values: Tensor, member: Tensor | None = None) -> Tensor:
        mean, scale = self._of(member)
        return (values - mean) / scale

    def restore(self, standardised: Tensor, member: Tensor | None = None) -> Tensor:
        """The values in their own units again."""
        mean, scale = self._of(member)
        return torch.addcmul(mean, standardised, scale)

    def update(self, values: Tensor, counted: Tensor, member: Tensor | None = None) -> None:
        """Add the rows of `values` (rows, *shape) where `counted` (rows,) is true, in every process."""
        values, weight = values.double(), counted.double()
        if self.members.axis:
            weight = weight.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
            terms = torch.stack([weight, weight * values, weight * values**2])
            owner = _required(member).view(-1, *[1] * (values.ndim - 1)).expand_as(terms)
            added = torch.zeros_like(self.sums).scatter_add_(1, owner, terms)
        else:
            total = weight @ values
            added = torch.stack([weight.sum().expand_as(total), total, weight @ values**2])
        self.sums += distributed.total(added)
        count = self.sums[0]
        mean, mean_square = self.sums[1:] / count.clamp(min=1)
        variance = (mean_square - mean**2).clamp(min=0)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(count > 1, (variance + VARIANCE_FLOOR).sqrt(), 1.0))

    def _of(self, member: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.members.axis:
            return self.mean, self.scale
        return self.mean[_required(member)], self.scale[member]


def _required(member: Tensor | None) -> Tensor:
    if member is None:
        raise ValueError("each member has a normaliser of its own, so `member` must say who owns each row")
    return member


class Normaliser(nn.Module):
    """Standardises the continuous values of an observation. Flags, images and tokens pass unchanged.

    It takes (rows, *shape), or a dict of such. Made with None, it changes nothing.
    `members` and `member` are as for `RunningMoments`.
    """

    def __init__(self, observation: Observation | None, members: Members = ONE_MEMBER) -> None:
        super().__init__()
        elements = observation if isinstance(observation, Mapping) else {"": observation}
        columns = {name: _measured_columns(each) for name, each in elements.items() if each and each.nestable}
        self.names = [name for name in columns if columns[name].any()]
        self.vectors: Any = nn.ModuleList(_VectorNormaliser(columns[name], members) for name in self.names)

    def forward(self, obs: Any, member: Tensor | None = None) -> Any:
        if not self.names:
            return obs
        if isinstance(obs, Tensor):
            return self.vectors[0](obs, member)
        return obs | {name: self.vectors[i](obs[name], member) for i, name in enumerate(self.names)}

    def update(self, obs: Any, counted: Tensor, member: Tensor | None = None) -> None:
        """Add the rows where `counted` (rows,) is true. Every process must call."""
        for name, vector in zip(self.names, self.vectors, strict=True):
            values = obs if isinstance(obs, Tensor) else obs[name]
            if values.ndim == 3:  # a state that is (replicas, agents, size)
                vector.moments.update(values.flatten(0, 1), counted.repeat_interleave(values.shape[1]))
            else:
                vector.moments.update(values, counted, member)


class _VectorNormaliser(nn.Module):
    measured: Tensor

    def __init__(self, measured: np.ndarray, members: Members) -> None:
        super().__init__()
        self.moments = RunningMoments(len(measured), members=members)
        self.all_measured = bool(measured.all())
        self.register_buffer("measured", torch.from_numpy(measured), persistent=False)

    def forward(self, values: Tensor, member: Tensor | None) -> Tensor:
        standardised = self.moments(values, member).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return standardised if self.all_measured else torch.where(self.measured, standardised, values)


def _measured_columns(element: Element) -> np.ndarray:
    """Which values may be standardised: numbers outside Sets and Ors, whose encoders read flags."""
    if isinstance(element, schema.And | schema.Encoding | schema.Array) and element.size:
        columns = np.concatenate([_measured_columns(part) for part in element.parts])
        return np.tile(columns, element.size // len(columns))
    return np.full(element.size, isinstance(element, schema.Continuous))
