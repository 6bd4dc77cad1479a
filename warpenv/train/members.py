"""The members axis: several networks of one shape, each with its own rows, run as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from warpenv.train.tracing import leaves, mapped

AnyModule = TypeVar("AnyModule", bound=nn.Module)


@dataclass(frozen=True)
class Members:
    """Who owns each row of a rollout: `count` members take `run` neighbouring rows each, in turn.

    Rows count agents first, then replicas. So a member for each agent is `Members(agents, run=1)`, and a
    member for each of n seeds has a `run` of its replicas times the agents. A batch is *regular* if it is
    made of whole turns, as the rollout is. Every member then has as many rows, and one product serves all.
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


def stacked(modules: Sequence[AnyModule]) -> AnyModule:
    """The first of these modules, with the weights and kept buffers of all along a new leading axis."""
    states = [module.state_dict() for module in modules]
    for name, tensor in modules[0].state_dict(keep_vars=True).items():
        tensor.data = torch.stack([state[name] for state in states])
    return modules[0]


def for_each_member(function: Callable[..., Any], arguments: tuple, randomness: str) -> Any:
    """Every member's `function(*arguments)`, through `torch.vmap`, whose option `randomness` is.

    Arguments and results are nested tuples, lists and dicts. Their tensors have a leading axis of members,
    and their other values are the same for all.
    """
    results = []

    def on_tensors(tensors: list[Tensor]) -> list[Tensor]:
        results.append(function(*_with_tensors(arguments, tensors)))
        return leaves(results, Tensor)

    by_member = torch.vmap(on_tensors, randomness=randomness)(leaves(arguments, Tensor))
    return _with_tensors(results.pop(), by_member)


def _with_tensors(tree: Any, tensors: list[Tensor]) -> Any:
    remaining = iter(tensors)
    return mapped(lambda _: next(remaining), tree, Tensor)


class Stacked(nn.Module):
    """Modules of one shape as one, `module`, whose weights and kept buffers have a leading axis of members.

    `torch.vmap` runs them, so each matrix product is one batched product, whatever the module is made of.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.module = stacked(modules)

    def forward(self, method: str, *arguments: Any) -> Any:
        """One member's call. Use `each`, which puts that member's weights in place."""
        return getattr(self.module, method)(*arguments)

    def each(self, method: str, inputs: Any, own: dict[str, Any]) -> Any:
        """Every member's `method(inputs)`: a tensor or a tuple of them, each with a leading axis of members.

        `inputs` is a named tuple. `own` replaces the fields that differ by member, and has that axis too.
        """

        def call(weights: dict[str, Tensor], own: dict[str, Any]) -> Any:
            arguments = method, inputs._replace(**own)
            results = torch.func.functional_call(self, weights, arguments, tie_weights=False)
            return results if isinstance(results, Tensor) else tuple(results)

        return for_each_member(call, (self.state_dict(keep_vars=True), own), randomness="different")
