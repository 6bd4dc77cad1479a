"""Adam over one flat buffer, so that averaging, clipping and stepping take one launch each."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from warpenv.runtime.cores import share_cores
from warpenv.train import distributed
from warpenv.train.pinning import PinnedTensors

ALIGNMENT = 16  # floats; vectorised kernels want each parameter on a 64-byte boundary


class FlatAdam:
    """Moves the given parameters into one buffer and steps them. Its state is all on the device.

    Set `learning_rate`, a scalar tensor, in place. `state` holds what a checkpoint must keep.
    With several `members`, every parameter has their axis in front, and each one's gradient is clipped alone.
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], max_grad_norm: float, fused: bool, members: int = 1
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.max_grad_norm, self.fused, self.members = max_grad_norm, fused, members
        self._gaps = [parameter.new_zeros(-parameter.numel() % ALIGNMENT) for parameter in self.parameters]
        self.weights = self._join(parameter.detach() for parameter in self.parameters)
        for parameter, piece in zip(self.parameters, self._pieces(self.weights), strict=True):
            parameter.data = piece.view(parameter.shape)
        self._pinned = PinnedTensors({f"parameter {i}": each for i, each in enumerate(self.parameters)})
        distributed.copy_from_first(self.weights)
        self.learning_rate = self.weights.new_zeros(())
        self.state = {
            "step": self.weights.new_zeros(()),
            "mean": torch.zeros_like(self.weights),
            "mean_square": torch.zeros_like(self.weights),
        }

    def _join(self, tensors: Iterable[Tensor]) -> Tensor:
        pairs = zip(tensors, self._gaps, strict=True)
        return torch.cat([part for tensor, gap in pairs for part in (tensor.reshape(-1), gap)])

    def _pieces(self, joined: Tensor) -> tuple[Tensor, ...]:
        """Each parameter's part of a joined buffer, as a flat view."""
        pairs = zip(self.parameters, self._gaps, strict=True)
        return joined.split([part.numel() for pair in pairs for part in pair])[::2]

    def _clip(self, gradient: Tensor) -> Tensor:
        """Clip in place, and return the norm from before: the mean of the members' norms."""
        if self.members == 1:
            norm = torch.linalg.vector_norm(gradient)
            gradient /= (norm / self.max_grad_norm).clamp(min=1)
            return norm
        pieces = [piece.unflatten(0, (self.members, -1)) for piece in self._pieces(gradient) if len(piece)]
        by_piece = torch.stack([torch.linalg.vector_norm(piece, dim=1) for piece in pieces])
        norms = torch.linalg.vector_norm(by_piece, dim=0)
        excess = (norms / self.max_grad_norm).clamp(min=1)[:, None]
        for piece in pieces:
            piece.div_(excess)
        return norms.mean()

    def step(self, loss: Tensor) -> Tensor:
        """Descend the gradient of `loss`, averaged over the processes, and return its unclipped norm."""
        share_cores()
        gradient = self._join(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        if distributed.world_size() > 1:
            distributed.total(gradient).div_(distributed.world_size())
        norm = self._clip(gradient)
        self._pinned.bring_home()  # a model's own `forward` may have assigned to a parameter's `data`
        adam(
            [self.weights],
            [gradient],
            [self.state["mean"]],
            [self.state["mean_square"]],
            [],
            [self.state["step"]],
            foreach=False,
            fused=self.fused,
            capturable=gradient.is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=0.0,
            eps=1e-5,
            maximize=False,
        )
        return norm
