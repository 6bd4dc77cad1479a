"""The GRU's recurrence over packed sequences, with its own backward pass.

Autograd would take a small product for the weights' gradient at every step, and a dozen small passes. Here
all that does not depend on a later step is done once, over every row.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from warpenv.train.layers import quick_tanh

_tanh_backward, _sigmoid_backward = torch.ops.aten.tanh_backward, torch.ops.aten.sigmoid_backward


class PackedGRU(torch.autograd.Function):
    """h' = z h + (1 - z) n, where n = tanh(x_n + r m_n), r = σ(x_r + m_r) and z = σ(x_z + m_z).

    `gates` is x, (rows, 3 width), and m = h `weight` + `bias`. It gives h' for each row, (rows, width).
    """

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, first: Tensor, weight: Tensor, bias: Tensor, batch_sizes: Sequence[int]
    ) -> Tensor:
        width = first.shape[1]
        kept = torch.empty_like(gates)  # r, z and m_n
        candidates, memories = (first.new_empty(len(gates), width) for _ in range(2))
        memory, previous = first, []
        by_step = (rows.split(batch_sizes) for rows in (gates, kept, candidates, memories))
        for x, m, candidate, next_memory in zip(*by_step, strict=True):
            previous.append(memory[: len(x)])
            torch.addmm(bias, previous[-1], weight, out=m)
            reset, update = m[:, : 2 * width].add_(x[:, : 2 * width]).sigmoid_().chunk(2, 1)
            candidate.copy_(quick_tanh(torch.addcmul(x[:, 2 * width :], reset, m[:, 2 * width :])))
            memory = torch.lerp(candidate, previous[-1], update, out=next_memory)
        ctx.save_for_backward(kept, candidates, torch.cat(previous), weight)
        ctx.batch_sizes = batch_sizes
        return memories

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kept, candidate, previous, weight = ctx.saved_tensors
        reset, update, memory_candidate = kept.chunk(3, 1)

        # The slopes of h' in x_n, and then in m_r, m_z and m_n.
        candidate_slope = _tanh_backward(1 - update, candidate)
        slopes = kept.new_empty(len(kept), 3, len(weight))
        _sigmoid_backward(candidate_slope * memory_candidate, reset, grad_input=slopes[:, 0])
        _sigmoid_backward(previous - candidate, update, grad_input=slopes[:, 1])
        torch.mul(candidate_slope, reset, out=slopes[:, 2])

        # From the last step back, each slope becomes a gradient, and h is given its share of that of h'.
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        of_first = gradient.new_zeros(ctx.batch_sizes[0], len(weight))
        of_next, of_m, updates = (rows.split(ctx.batch_sizes) for rows in (gradient, slopes, update))
        for t in reversed(range(len(of_next))):
            of_previous = of_next[t - 1][: len(of_next[t])] if t else of_first
            of_m[t].mul_(of_next[t][:, None])
            of_previous.addcmul_(of_next[t], updates[t]).addmm_(of_m[t].flatten(1), weight.T)

        of_gates = slopes.flatten(1)
        of_weight, of_bias = previous.T @ of_gates, of_gates.sum(0)
        torch.mul(
            gradient, candidate_slope, out=slopes[:, 2]
        )  # x_r and x_z have the gradients of m_r and m_z
        return of_gates, of_first, of_weight, of_bias, None
