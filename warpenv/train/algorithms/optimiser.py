"""Adam over one flat buffer, so that averaging, clipping and stepping take one launch each."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from warpenv.runtime.cores import share_cores
from warpenv.train import distributed
from warpenv.train.pinning import PinnedTensors
from warpenv.train.seeds import ONE_SEED, Seeds

ALIGNMENT = 16  # floats; vectorised kernels want each parameter on a 64-byte boundary
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-5


class FlatAdam:
    """Moves the given parameters into one buffer and steps them. Its state is all on the device.

    Set `learning_rate`, a scalar tensor, in place. `state` holds what a checkpoint must keep.
    With several `members`, every parameter has their axis in front, and each one's gradient is clipped alone.
    With several `seeds`, their axis comes before that, and before the shape of every other tensor here.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        max_grad_norm: float,
        fused: bool,
        members: int = 1,
        seeds: Seeds = ONE_SEED,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.max_grad_norm, self.fused, self.members = max_grad_norm, fused, members
        self.axis = seeds.axis
        self._sizes = [parameter.numel() // seeds.count for parameter in self.parameters]
        self._gaps = [self.parameters[0].new_zeros(*self.axis, -size % ALIGNMENT) for size in self._sizes]
        self.weights = self._join(parameter.detach() for parameter in self.parameters)
        for parameter, piece in zip(self.parameters, self._pieces(self.weights), strict=True):
            parameter.data = piece.view(parameter.shape)
        self._pinned = PinnedTensors({f"parameter {i}": each for i, each in enumerate(self.parameters)})
        distributed.copy_from_first(self.weights)
        self.learning_rate = self.weights.new_zeros(self.axis)
        self.state = {
            "step": self.weights.new_zeros(self.axis),
            "mean": torch.zeros_like(self.weights),
            "mean_square": torch.zeros_like(self.weights),
        }

    def _join(self, tensors: Iterable[Tensor]) -> Tensor:
        flat = [tensor.reshape(*self.axis, size) for tensor, size in zip(tensors, self._sizes, strict=True)]
        return torch.cat([part for pair in zip(flat, self._gaps, strict=True) for part in pair], -1)

    def _pieces(self, joined: Tensor) -> tuple[Tensor, ...]:
        """Each parameter's part of a joined buffer, as a flat view."""
        return joined.split([length for size in self._sizes for length in (size, -size % ALIGNMENT)], -1)[::2]

    def _clip(self, gradient: Tensor) -> Tensor:
        """Clip in place, and return the norm from before: the mean of the members' norms."""
        if self.members == 1:
            norm = torch.linalg.vector_norm(gradient, dim=-1)
            gradient /= (norm / self.max_grad_norm).clamp(min=1)[..., None]
            return norm
        pieces = [each.unflatten(-1, (self.members, -1)) for each in self._pieces(gradient) if each.numel()]
        by_piece = torch.stack([torch.linalg.vector_norm(piece, dim=-1) for piece in pieces])
        norms = torch.linalg.vector_norm(by_piece, dim=0)
        excess = (norms / self.max_grad_norm).clamp(min=1)[..., None]
        for piece in pieces:
            piece.div_(excess)
        return norms.mean(-1)

    def step(self, loss: Tensor) -> Tensor:
        """Descend the gradient of `loss`, averaged over the processes, and return its unclipped norm."""
        share_cores()
        loss = loss.sum() if self.axis else loss  # each seed's weights are in its own term alone
        gradient = self._join(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        if distributed.world_size() > 1:
            distributed.total(gradient).div_(distributed.world_size())
        norm = self._clip(gradient)
        self._pinned.bring_home()  # a model's own `forward` may have assigned to a parameter's `data`
        if self.axis:
            self._step_each_seed(gradient)
        else:
            self._step(gradient)
        return norm

    def _step_each_seed(self, gradient: Tensor) -> None:
        """Adam, written out, since torch's has one learning rate and one count of steps for a tensor."""
        step = self.state["step"].add_(1)[:, None]
        mean = self.state["mean"].lerp_(gradient, 1 - BETA1)
        mean_square = self.state["mean_square"].lerp_(gradient.square(), 1 - BETA2)
        deviation = (mean_square / (1 - BETA2**step)).sqrt_().add_(EPSILON)
        self.weights.addcmul_(mean / deviation, self.learning_rate[:, None] / (1 - BETA1**step), value=-1)

    def _step(self, gradient: Tensor) -> None:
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
            beta1=BETA1,
            beta2=BETA2,
            lr=self.learning_rate,
            weight_decay=0.0,
            eps=EPSILON,
            maximize=False,
        )
