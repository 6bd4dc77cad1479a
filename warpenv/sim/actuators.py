"""Between one group's actions by actuator name, and the joined tensors that a kernel reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warpenv.declare.description import ActuatorDescription, GroupDescription
from warpenv.runtime import memory
from warpenv.runtime.plan.layout import Leaf

KINDS = ("discrete", "continuous")


def checked_actions(leaf: Leaf, shape: tuple[int, ...], given: Any) -> np.ndarray | Tensor:
    """`given` as an array or a tensor. Raises ValueError unless it has `shape` and a type that `leaf` takes.

    Choices are integers or booleans, and continuous actions are any real numbers.
    """
    if isinstance(given, Tensor):
        kind = "c" if given.is_complex() else "f" if given.is_floating_point() else "i"
    else:
        given = np.asarray(given)
        kind = given.dtype.kind
    kinds, wanted = ("biu", "integers") if leaf.dtype.kind == "i" else ("biuf", "numbers")
    if kind not in kinds:
        raise ValueError(f"{actions_at(leaf)} must be {wanted}, got {given.dtype}")
    if given.shape != shape:
        raise ValueError(f"{actions_at(leaf)} must have shape {tuple(shape)}, got {tuple(given.shape)}")
    return given


def converted(leaf: Leaf, num_envs: int, device: torch.device, given: Any) -> Tensor:
    """The `checked_actions` as a tensor of the leaf's type on `device`. One that is so already is shared."""
    value = checked_actions(leaf, (num_envs, *leaf.shape), given)
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.astype(leaf.dtype, order="C"))
    return value.detach().to(device, memory.torch_dtype(leaf.dtype))


def actions_at(leaf: Leaf) -> str:
    """What a message calls the actions of `leaf`."""
    group, *kind = leaf.path
    return f"the {' '.join([*kind, 'actions'])} of group {group!r}"


def _kind(actuator: ActuatorDescription) -> str:
    return "discrete" if actuator.discrete else "continuous"


class Actuators:
    """The actions of `group`, whose joined tensors are `leaves`: the discrete one first, if it has both.

    An actuator's own tensor is (envs, agents) for one branch, and else (envs, agents, branches or values).
    """

    def __init__(
        self, group: GroupDescription, leaves: list[Leaf], num_envs: int, device: torch.device
    ) -> None:
        self._group, self._num_envs, self._device = group, num_envs, device
        self._joined = {("discrete" if leaf.dtype.kind == "i" else "continuous"): leaf for leaf in leaves}
        self.own: dict[str, Leaf] = {}  # by actuator; a lone unnamed one is called ""
        for actuator in group.actuators:
            width = () if actuator.discrete and actuator.count == 1 else (actuator.count,)
            path = (group.name, repr(actuator.name)) if actuator.name else (group.name,)
            self.own[actuator.name] = Leaf(path, self._joined[_kind(actuator)].dtype, (group.size, *width))
        self.have_names = "" not in self.own

    def are_by_name(self, actions: Any) -> bool:
        """Whether these actions are a dict by actuator, and not in the joined form."""
        if not (self.have_names and isinstance(actions, Mapping)):
            return False
        return len(self._joined) == 1 or not all(kind in actions for kind in KINDS)

    def join(self, by_name: Mapping[str, Any]) -> Any:
        """The joined form. Raises ValueError for a missing or unknown name, or a wrong shape or type."""
        own = self._converted(by_name)
        joined = {}
        for kind, leaf in self._joined.items():
            parts = [own[each.name] for each in self._group.actuators if _kind(each) == kind]
            columns = torch.cat([torch.atleast_3d(part) for part in parts], -1)
            joined[kind] = columns.reshape(self._num_envs, *leaf.shape)
        return joined if len(joined) > 1 else next(iter(joined.values()))

    def split(self, actions: Any) -> dict[str, Tensor]:
        """Each actuator's tensor, from actions in either form. Raises ValueError as `join` does."""
        if self.are_by_name(actions):
            return self._converted(actions)
        if len(self._joined) == 1:
            actions = dict.fromkeys(self._joined, actions)
        elif not isinstance(actions, Mapping):
            raise ValueError(f"the actions of group {self._group.name!r} must be a dict")
        columns = {
            kind: torch.atleast_3d(converted(leaf, self._num_envs, self._device, actions[kind]))
            for kind, leaf in self._joined.items()
        }
        by_name = {}
        for actuator in self._group.actuators:
            part = columns[_kind(actuator)].narrow(-1, actuator.first, actuator.count)
            by_name[actuator.name] = part.view(self._num_envs, *self.own[actuator.name].shape)
        return by_name

    def _converted(self, by_name: Mapping[str, Any]) -> dict[str, Tensor]:
        if by_name.keys() != self.own.keys():
            joined = f", or {list(KINDS)}" if len(self._joined) > 1 else ""
            raise ValueError(
                f"the actions of group {self._group.name!r} must have the keys {list(self.own)}{joined}; "
                f"got {list(by_name)}"
            )
        return {
            name: converted(leaf, self._num_envs, self._device, by_name[name])
            for name, leaf in self.own.items()
        }
