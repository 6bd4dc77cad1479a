"""The default network for a `Grid` observation."""

from torch import Tensor, nn

from warpenv.schema import Grid
from warpenv.train.layers import kaiming_


class GridEncoder(nn.Module):
    """Maps (..., height, width, channels) to (..., output_size): the cells over the grid's scale, flattened.

    If the grid has `filters`, they first pass through one 3×3 convolution and a ReLU.
    """

    def __init__(self, element: Grid, init: str) -> None:
        super().__init__()
        self.output_size, self.shape, self.scale = element.encoded_size, element.shape, element.scale
        self.convolution: nn.Conv2d | None = None
        if element.filters:
            self.convolution = nn.Conv2d(element.channels, element.filters, 3, padding=1)
            kaiming_(self.convolution, init)

    def forward(self, x: Tensor) -> Tensor:
        cells = x if x.is_floating_point() else x.float()
        if self.scale != 1:
            cells = cells / self.scale
        if self.convolution is not None:
            # The permutations move no data: the convolution runs channels-last.
            planes = cells.reshape(-1, *self.shape).permute(0, 3, 1, 2)
            cells = self.convolution(planes).relu_().permute(0, 2, 3, 1)
        return cells.reshape(*x.shape[:-3], self.output_size)
