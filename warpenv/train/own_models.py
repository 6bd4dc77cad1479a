"""Running a user's recurrent model over sequences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpenv.train.networks import Inputs


def recur_step_by_step(recur: Callable[[Inputs], Any], inputs: Inputs) -> tuple[Tensor, ...]:
    """What `recur` returns, for every row of sequences, although it takes one step at a time."""
    assert inputs.starts is not None and inputs.memory is not None
    steps, memory, results = len(inputs.starts), inputs.memory, []
    obs, agents, states = (_by_step(part, steps) for part in (inputs.obs, inputs.agent, inputs.state))
    for t, starts in enumerate(inputs.starts):
        memory = memory.masked_fill(starts[:, None], 0)
        step = Inputs(obs[t], agents[t], states[t], memory, whole_replicas=inputs.whole_replicas)
        results.append(recur(step))
        memory = results[-1][-1].float()
    return tuple(torch.cat(parts) for parts in zip(*results, strict=True))


def _by_step(rows: Any, steps: int) -> Any:
    if rows is None:
        return [None] * steps
    if isinstance(rows, Tensor):
        return rows.chunk(steps)
    chunks = {name: part.chunk(steps) for name, part in rows.items()}
    return [{name: parts[t] for name, parts in chunks.items()} for t in range(steps)]
