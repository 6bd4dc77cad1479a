"""Users' own models: running a recurrent one over sequences, and noticing memory that one hides."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from warpenv.runtime.random_stream import RandomStream
from warpenv.train.networks import Inputs


def recur_step_by_step(recur: Callable[[Inputs], Any], inputs: Inputs) -> tuple[Any, ...]:
    """What `recur` returns, for every row of sequences, although it takes one step at a time."""
    assert inputs.starts is not None and inputs.memory is not None
    steps, memory, results = len(inputs.starts), inputs.memory, []
    obs, agents, states = (_by_step(part, steps) for part in (inputs.obs, inputs.agent, inputs.state))
    for t, starts in enumerate(inputs.starts):
        memory = memory.masked_fill(starts[:, None], 0)
        step = Inputs(obs[t], agents[t], states[t], memory, whole_replicas=inputs.whole_replicas)
        results.append(recur(step))
        memory = results[-1][-1].float()
    return tuple(None if parts[0] is None else torch.cat(parts) for parts in zip(*results, strict=True))


def _by_step(rows: Any, steps: int) -> Any:
    if rows is None:
        return [None] * steps
    if isinstance(rows, Tensor):
        return rows.chunk(steps)
    chunks = {name: part.chunk(steps) for name, part in rows.items()}
    return [{name: parts[t] for name, parts in chunks.items()} for t in range(steps)]


@torch.no_grad()
def hides_memory(model: nn.Module, call: Callable[[Tensor], list[Tensor]], rows: Tensor) -> bool:
    """Whether a row's results depend on an earlier call or on other rows, as hidden memory makes them.

    `call(rows)` runs `model` on those rows. It is run twice, the second time in another order. The model's
    weights and torch's random state are left as they were.
    """
    weights = [parameter.clone() for parameter in model.parameters()]

    def probe(rows: Tensor) -> tuple[list[Tensor], bool]:
        """The results, and whether the model drew random numbers for them."""
        for parameter in model.parameters():
            if not parameter.any():  # a layer of zeros would hide what comes before it
                parameter.copy_(torch.linspace(-1, 1, parameter.numel()).view_as(parameter))
        stream = RandomStream(0, rows.device)
        unused = stream.state
        with stream.active():
            results = [result.float().clone() for result in call(rows)]
        for parameter, weight in zip(model.parameters(), weights, strict=True):
            parameter.copy_(weight)
        return results, not stream.state.equal(unused)

    first, draws = probe(rows)
    shift = 0 if draws else 1  # a row's random numbers go with its place
    second, _ = probe(rows.roll(shift))
    return not all(
        torch.allclose(before.roll(shift, 0), after, rtol=1e-3, atol=1e-4, equal_nan=True)
        for before, after in zip(first, second, strict=True)
    )
