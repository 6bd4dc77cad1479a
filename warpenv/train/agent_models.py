"""A model for each agent of a group, on the members axis."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from warpenv.train.members import Members, Stacked
from warpenv.train.networks import Inputs

PER_ROW = ("obs", "agent", "memory", "critic_memory", "action")  # the fields of `Inputs` that are dealt out


class AgentModels(Stacked):
    """Stands for one model, and gives each row to the model of its agent. `build()` makes one of those.

    Whole replicas take one batched product a layer. On other rows, every agent's model runs on every row.
    """

    def __init__(self, build: Callable[[], nn.Module], members: Members) -> None:
        super().__init__([build() for _ in range(members.count)])
        self.members = members

    def run(self, method: str, inputs: Inputs) -> Any:
        """What the method of that name gives for each row. Raises ValueError if vmap cannot run it."""
        try:
            return self._run(method, inputs)
        except RuntimeError as error:
            if "vmap" not in str(error) and "Batching rule" not in str(error):
                raise
            raise ValueError(
                f"`share_weights: false` needs a model that torch.vmap can run: {error}"
            ) from error

    def _run(self, method: str, inputs: Inputs) -> Any:
        if not inputs.whole_replicas:
            rows = torch.arange(inputs.agent.shape[0], device=inputs.agent.device)
            return _mapped(self.each(method, inputs, {}), lambda by_member: by_member[inputs.agent, rows])
        split = self.members.split
        given = {name: getattr(inputs, name) for name in PER_ROW}
        own = {name: _mapped(rows, split) for name, rows in given.items() if rows is not None}
        if inputs.starts is not None:
            own["starts"] = split(inputs.starts.T).mT
        # A member has one row of each replica, so `state` has a row for each of its rows as it is.
        return _mapped(self.each(method, inputs._replace(whole_replicas=False), own), self.members.join)


def _mapped(parts: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(parts, Mapping):
        return {name: function(part) for name, part in parts.items()}
    if isinstance(parts, tuple):
        return tuple(_mapped(part, function) for part in parts)
    return None if parts is None else function(parts)
