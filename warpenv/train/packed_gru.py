"""The GRU over packed sequences, with its own backward pass.

Autograd would take a small product for the weights' gradient at every step, and a dozen small passes. Here
all that does not depend on a later step is done once, over every row. Most passes work in place, since the
arrays are larger than the caches.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from warpenv.train.layers import quick_tanh_

_tanh_backward, _sigmoid_backward = torch.ops.aten.tanh_backward, torch.ops.aten.sigmoid_backward


class PackedGRU(torch.autograd.Function):
    """h' = z h + (1 - z) n, where n = tanh(x_n + r m_n), r = σ(x_r + m_r) and z = σ(x_z + m_z).

    x = `inputs` `input_weight` + `input_bias`, and m = h `weight` + `bias`. Each is (rows, 3 width), in the
    order r, z, n. It gives h' for each row, (rows, width). Its backward pass can run only once.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        first: Tensor,
        input_weight: Tensor,
        input_bias: Tensor,
        weight: Tensor,
        bias: Tensor,
        batch_sizes: Sequence[int],
    ) -> Tensor:
        width = first.shape[1]
        rz, n = slice(2 * width), slice(2 * width, None)

        # `gates` becomes r, z and m_n, and `candidates` becomes n. Each starts as the part that needs no h.
        gates = torch.cat([input_bias[rz] + bias[rz], bias[n]]).repeat(len(inputs), 1)
        gates[:, rz].addmm_(inputs, input_weight[:, rz])
        candidates = torch.addmm(input_bias[n], inputs, input_weight[:, n])

        memories = torch.empty_like(candidates)
        memory, previous = first, []
        columns = gates, gates[:, rz], *gates.chunk(3, 1), candidates, memories
        for m, both, reset, update, memory_candidate, candidate, next_memory in zip(
            *(each.split(batch_sizes) for each in columns), strict=True
        ):
            previous.append(memory[: len(m)])
            m.addmm_(previous[-1], weight)
            both.sigmoid_()
            quick_tanh_(candidate.addcmul_(reset, memory_candidate))
            memory = torch.lerp(candidate, previous[-1], update, out=next_memory)
        if any(ctx.needs_input_grad):
            ctx.save_for_backward(inputs, input_weight, weight, gates, candidates, torch.cat(previous))
            ctx.batch_sizes = batch_sizes
        return memories

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, input_weight, weight, gates, candidate, previous = ctx.saved_tensors
        width = len(weight)
        rz, n = slice(2 * width), slice(2 * width, None)
        reset, update, memory_candidate = gates.chunk(3, 1)

        # The slopes of h' in m_z, x_n, m_r and m_n. Those in m take the place of `gates`.
        kept_share = update.clone()
        spare = previous - candidate
        _sigmoid_backward(spare, kept_share, grad_input=update)
        of_candidate = _tanh_backward(torch.sub(1, kept_share, out=spare), candidate, grad_input=candidate)
        torch.mul(of_candidate, memory_candidate, out=spare)
        torch.mul(of_candidate, reset, out=memory_candidate)
        _sigmoid_backward(spare, reset, grad_input=reset)

        # From the last step back, each slope becomes a gradient, and h is given its share of that of h'.
        gradient = spare.copy_(gradient)
        of_first = gradient.new_zeros(ctx.batch_sizes[0], width)
        columns = gradient, gradient[:, None], gates, gates.unflatten(1, (3, width)), kept_share
        of_next, for_each_gate, of_m, by_gate, shares = (each.split(ctx.batch_sizes) for each in columns)
        for t in reversed(range(len(of_next))):
            of_previous = of_next[t - 1][: len(of_next[t])] if t else of_first
            by_gate[t].mul_(for_each_gate[t])
            of_previous.addcmul_(of_next[t], shares[t]).addmm_(of_m[t], weight.T)
        of_candidate.mul_(gradient)

        # x_r and x_z have the gradients of m_r and m_z.
        of_weight, of_bias = previous.T @ gates, gates.sum(0)
        of_input_weight = torch.cat([inputs.T @ gates[:, rz], inputs.T @ of_candidate], 1)
        of_input_bias = torch.cat([of_bias[rz], of_candidate.sum(0)])
        of_inputs = (gates[:, rz] @ input_weight[:, rz].T).addmm_(of_candidate, input_weight[:, n].T)
        return of_inputs, of_first, of_input_weight, of_input_bias, of_weight, of_bias, None
