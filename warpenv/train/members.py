"""The members axis: several networks of one shape, each with its own rows, run as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Members:
    """Who owns each row of a rollout: `count` members take `run` neighbouring rows each, in turn.

    Rows count agents first, then replicas. So a member for each agent is `Members(agents, run=1)`, and a
    member for each n-th replica is `Members(n, run=agents)`. A batch is *regular* if it is made of whole
    turns, as the rollout is. Every member then has as many rows, and one batched product serves all.
    """

    count: int = 1
    run: int = 1

    @property
    def axis(self) -> tuple[int, ...]:
        """What comes before the shape of each weight and statistic. A single member needs no axis."""
        return (self.count,) if self.count > 1 else ()

    def of(self, rows: Tensor) -> Tensor | None:
        """The member that owns each of these row numbers, or None if there is only one."""
        return rows // self.run % self.count if self.count > 1 else None

    def by_turn(self, values: Tensor) -> Tensor:
        """One value for each row of a regular batch, as a (turns, count, run) view."""
        return values.view(-1, self.count, self.run)

    def split(self, rows: Tensor) -> Tensor:
        """A regular batch, (rows, ...), as (count, rows / count, ...)."""
        return rows.unflatten(0, (-1, self.count, self.run)).transpose(0, 1).flatten(1, 2)

    def join(self, by_member: Tensor) -> Tensor:
        """The inverse of `split`."""
        return by_member.unflatten(1, (-1, self.run)).transpose(0, 1).flatten(0, 2)


ONE_MEMBER = Members()


class Stacked(nn.Module):
    """Modules of one shape as one, `module`, whose weights and kept buffers have a leading axis of members.

    `torch.vmap` runs them, so each matrix product is one batched product, whatever the module is made of.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.module = modules[0]
        states = [module.state_dict() for module in modules]
        for name, tensor in self._tensors().items():
            tensor.data = torch.stack([state[name] for state in states])

    def forward(self, method: str, *arguments: Any) -> Any:
        """One member's call. Use `each`, which puts that member's weights in place."""
        return getattr(self.module, method)(*arguments)

    def each(self, method: str, inputs: Any, own: dict[str, Any]) -> Any:
        """Every member's `method(inputs)`: a tensor or a tuple of them, each with a leading axis of members.

        `inputs` is a named tuple. `own` replaces the fields that differ by member, and has that axis too.
        """
        nones: list[int] = []  # vmap returns only tensors

        def call(tensors: dict[str, Tensor], own: dict[str, Any]) -> Any:
            arguments = method, inputs._replace(**own)
            results = torch.func.functional_call(self, tensors, arguments, tie_weights=False)
            if isinstance(results, Tensor):
                return results
            nones.extend(place for place, result in enumerate(results) if result is None)
            return [result for result in results if result is not None]

        tensors = {f"module.{name}": tensor for name, tensor in self._tensors().items()}
        results = torch.vmap(call, randomness="different")(tensors, own)
        if isinstance(results, Tensor):
            return results
        for place in nones:
            results.insert(place, None)
        return tuple(results)

    def _tensors(self) -> dict[str, Tensor]:
        return self.module.state_dict(keep_vars=True)
