"""What a simulator returns."""

import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn

from torch import Tensor

_GONE_ORIGINS: set[int] = set()


def new_origin(maker: object) -> int:
    """A number that marks the Steps of `maker`, and those of nothing else in any process."""
    origin = uuid.uuid4().int
    weakref.finalize(maker, _GONE_ORIGINS.add, origin)
    return origin


def is_gone(origin: int | None) -> bool:
    """Whether no more Steps can come from there, since that simulator was closed or freed."""
    return origin in _GONE_ORIGINS


class BoundDict(dict[str, Any]):
    """A Step's dict. A kernel holds its tensors' addresses, so they can be written to but not swapped."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "a Step's dicts cannot be changed: copy one with dict(...), or write into its tensors"
        )

    def __setitem__(self, key: str, value: Any) -> None:
        if self.get(key) is not value:  # `step.reward[group] *= 2` assigns the same tensor back
            self._refuse()

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)

    __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


@dataclass(frozen=True, eq=False)
class _Tensors:
    obs: dict[str, Any]  # by group: (envs, agents, …), or a dict of such
    action_mask: dict[str, Tensor]  # (envs, agents, choices), true = allowed
    alive: dict[str, Tensor]  # (envs, agents)
    reward: dict[str, Tensor]  # (envs, agents)
    terminated: Tensor  # (envs,)
    truncated: Tensor  # (envs,)
    agent_terminated: dict[str, Tensor]  # the agent left, or the episode terminated while it lived
    illegal: dict[str, Tensor]  # the action was masked, and the first allowed one was played
    episode: dict[str, Any]  # totals so far: "return" by group, "length", and the environment's metrics
    final_obs: dict[str, Any]  # the final_* rows are meaningful where the episode ended
    final_action_mask: dict[str, Tensor]
    global_state: Tensor | None = None  # (envs, size)
    final_global_state: Tensor | None = None
    shaped_reward: dict[str, Tensor] | None = None  # (envs, agents), of the `shaped` groups if there are any


@dataclass(frozen=True, eq=False)
class Step(_Tensors):
    """The tensors of one call. Those of agents are in dicts by group, and have the shape (envs, agents, …).

    `obs`, `action_mask`, `alive` and `global_state` describe the state to act in. `reward`, `shaped_reward`,
    `terminated`, `truncated`, `agent_terminated`, `illegal` and `episode` describe the step just taken.
    `final_obs`, `final_action_mask` and `final_global_state` are an episode's last, in rows where one ended.

    `origin` tells the Steps of one simulator from another's, and copies keep it.
    """

    origin: int | None = field(default=None, repr=False)
    _binding: Any = field(default=None, init=False, repr=False)  # set by the simulator that made it

    def __reduce__(self) -> tuple[type, tuple]:
        tensors = tuple(getattr(self, each.name) for each in fields(_Tensors))
        return Step, (*tensors, self.origin)  # a copy has other addresses, so it gets no binding


@dataclass(frozen=True, eq=False)
class RolloutStorage(_Tensors):
    """A Step's tensors with a leading axis of time. `out[t]` is the Step that is their row t."""

    out: Sequence[Step] = ()

    def __reduce__(self) -> tuple[Any, tuple]:
        """A copy's Steps are made anew, since pickling would give each row memory of its own."""
        return _storage_of, ({each.name: getattr(self, each.name) for each in fields(_Tensors)},)


def _storage_of(tensors: dict[str, Any]) -> RolloutStorage:
    def row(node: Any, t: int) -> Any:
        if isinstance(node, dict):
            return {key: row(child, t) for key, child in node.items()}
        return None if node is None else node[t]

    steps = [Step(**row(tensors, t)) for t in range(len(tensors["terminated"]))]
    return RolloutStorage(**tensors, out=tuple(steps))
