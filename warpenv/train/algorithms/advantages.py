"""λ-returns (generalised advantage estimation) over a time-major rollout."""

import torch
from torch import Tensor


def return_terms(
    reward: Tensor,
    next_value: Tensor,
    final_value: Tensor,
    next_decides: Tensor,
    agent_terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> tuple[Tensor, Tensor]:
    """The terms of `return[t] = gain[t] + carry[t] * return[t + 1]`.

    Every tensor is (steps, envs, agents), or broadcasts to that, and describes the outcome of step t.
    A forced step passes the later return on whole, so its value is needed only at the end of the rollout.
    """
    steps = torch.arange(len(reward), device=reward.device).view(-1, 1, 1)
    goes_on = ~(agent_terminated | truncated)
    trace = torch.where(next_decides, gae_lambda, 1.0) * (goes_on & (steps < len(reward) - 1))
    estimate = torch.where(goes_on, next_value, torch.where(agent_terminated, 0.0, final_value))
    return reward + gamma * (1 - trace) * estimate, gamma * trace


def accumulate_backwards(gain: Tensor, carry: Tensor) -> Tensor:
    """Solve `x[t] = gain[t] + carry[t] * x[t + 1]` along the first axis, overwriting both arguments.

    A Brent-Kung scan: linear work, in a number of launches that is logarithmic in the steps.
    """
    steps = len(gain)
    spans = [1 << level for level in range((steps - 1).bit_length())]
    for span in spans:
        early, late = slice(0, steps - span, 2 * span), slice(span, steps, 2 * span)
        gain[early].addcmul_(carry[early], gain[late])
        carry[early].mul_(carry[late])
    for span in reversed(spans[:-1]):
        early, late = slice(span, steps - span, 2 * span), slice(2 * span, steps, 2 * span)
        gain[early].addcmul_(carry[early], gain[late])
    return gain
