"""Means and variances over the samples that count, for normalising."""

import torch
from torch import Tensor, nn

from warpenv.train import distributed

VARIANCE_FLOOR = 1e-8


def mean_and_variance(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Of all `values`, under weights that sum to 1 (or are all 0)."""
    mean = (weight * values).sum()
    return mean, (weight * (values - mean).square()).sum()


class RunningMoments(nn.Module):
    """Standardises by the mean and variance of all it has been shown, in every process."""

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
        return torch.addcmul(self.mean, standardised, self.scale)

    def update(self, values: Tensor, counted: Tensor) -> None:
        """Add the rows of `values` (rows, *shape) where `counted` (rows,) is true."""
        values, weight = values.double(), counted.double()
        first = weight @ values
        self.sums += distributed.total(
            torch.stack([weight.sum().expand_as(first), first, weight @ values**2])
        )
        count = self.sums[0]
        mean, mean_square = self.sums[1:] / count.clamp(min=1)
        deviation = ((mean_square - mean**2).clamp(min=0) + VARIANCE_FLOOR).sqrt()
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(count > 1, deviation, 1.0))
