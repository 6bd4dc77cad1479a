"""The caller's actions, checked for shape and type and packed for the kernel, which checks their values."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warpenv.runtime import memory
from warpenv.runtime.engine import Engine
from warpenv.runtime.plan.layout import Leaf
from warpenv.runtime.protocol import CallFlag
from warpenv.sim.actuators import Actuators, actions_at, converted
from warpenv.sim.trees import builder, nest

ActionDict = dict[str, Any]  # by group: a tensor, {"discrete": …, "continuous": …}, or a dict by actuator


def _readable_types(leaf: Leaf, slot: int) -> dict[torch.dtype, int]:
    """The types that the kernel reads without a conversion, each with the flag that announces it."""
    if leaf.dtype.kind == "i":
        return {torch.int64: int(CallFlag.FIRST_WIDE) << slot, torch.int32: 0}
    return {torch.float32: 0}


class ActionPacker:
    """Turns one simulator's actions into its kernel's argument. `leaves` are the tensors that it reads."""

    def __init__(self, engine: Engine, num_envs: int, device: torch.device) -> None:
        self._pack, self._device = engine.pack_call, device
        self.leaves = engine.layout.inputs
        slots = nest((leaf.path for leaf in self.leaves), range(len(self.leaves)))
        self._build = builder(slots)
        self._groups = list(slots)
        self._get_groups = itemgetter(*slots)
        self._has_mixed_group = len(self._groups) < len(self.leaves)
        self.actuators: dict[str, Actuators] = {}
        for group in engine.layout.env.groups:
            leaves = [leaf for leaf in self.leaves if leaf.path[0] == group.name]
            self.actuators[group.name] = Actuators(group, leaves, num_envs, device)
        self._named = [(name, each) for name, each in self.actuators.items() if each.have_names]
        self._expected = [
            (slot, torch.Size((num_envs, *leaf.shape)), _readable_types(leaf, slot))
            for slot, leaf in enumerate(self.leaves)
        ]
        specs = [((num_envs, *leaf.shape), leaf.dtype) for leaf in self.leaves]
        self._pool = memory.HostPool(specs) if device.type == "cpu" else None

    def empty(self) -> ActionDict:
        """New actions of the right shapes and types, whose values are undefined."""
        # The pool's memory outlives a move by another thread, as a queue makes, while a kernel reads it.
        if self._pool:
            return self._build([torch.from_numpy(array.view()) for array in self._pool.take().arrays])
        tensors = [
            torch.empty(shape, dtype=memory.torch_dtype(self.leaves[slot].dtype), device=self._device)
            for slot, shape, _ in self._expected
        ]
        return self._build(tensors)

    def unflatten(self, values: list[Any]) -> ActionDict:
        """The dict by group that holds one value for each of `leaves`."""
        return self._build(values)

    def by_group(self, actions: Any) -> Any:
        """`actions` with the dict around it that a lone group's may lack."""
        if len(self._groups) > 1:
            return actions
        (group,) = self._groups
        is_by_group = isinstance(actions, Mapping) and list(actions) == [group]
        return actions if is_by_group else {group: actions}

    def split(self, actions: Any) -> dict[str, dict[str, Tensor]]:
        """Each actuator's tensor, by group, for any of the groups. An unknown group is a ValueError."""
        actions = self.by_group(actions)
        if not isinstance(actions, Mapping) or not actions.keys() <= self.actuators.keys():
            raise ValueError(f"actions must be a dict by group, of {self._groups}; got {_found(actions)}")
        return {group: self.actuators[group].split(own) for group, own in actions.items()}

    def _joined(self, actions: Any) -> Any:
        """`actions`, with each group's dict by actuator replaced by its joined form."""
        for group, actuators in self._named:
            if group in actions and actuators.are_by_name(actions[group]):
                actions = {**actions, group: actuators.join(actions[group])}
        return actions

    def flatten(self, actions: Any, join: bool = True) -> list[Any]:
        """One value for each of `leaves`, or a ValueError. A lone group's actions need no dict around them.

        With `join`, actions that are given by actuator are joined into new tensors.
        """
        groups = self._groups
        is_mapping = type(actions) is dict or isinstance(actions, Mapping)  # the first test is far quicker
        if not is_mapping and len(groups) == 1:
            actions = {groups[0]: actions}
        elif self._named and is_mapping and join:
            actions = self._joined(self.by_group(actions))
        try:
            if len(actions) == len(groups):
                if self._has_mixed_group:
                    return [_entry(actions, leaf) for leaf in self.leaves]
                if len(groups) == 1:
                    return [actions[groups[0]]]
                return [*self._get_groups(actions)]
        except (KeyError, IndexError, TypeError):
            pass
        wanted = ", ".join("".join(f"[{key!r}]" for key in leaf.path) for leaf in self.leaves)
        raise ValueError(f"actions must be a dict by group that holds {wanted}; got {_found(actions)}")

    def pack(self, actions: Any, flags: int, convert: bool = True) -> tuple[bytes, list[Tensor]]:
        """The kernel's argument, and the tensors that must stay alive until it is launched.

        Without `convert`, whatever the kernel cannot use in place raises ValueError.
        """
        tensors, addresses = self.flatten(actions, convert), []
        for slot, shape, types in self._expected:
            tensor = tensors[slot]
            if not (
                isinstance(tensor, Tensor)
                and (flag := types.get(tensor.dtype)) is not None
                and tensor.shape == shape
                and tensor.device == self._device
                and tensor.is_contiguous()
            ):
                leaf = self.leaves[slot]
                if not convert:
                    raise ValueError(
                        f"{actions_at(leaf)} must be a contiguous {leaf.dtype} tensor "
                        f"{tuple(shape)} on {self._device}"
                    )
                tensor = tensors[slot] = converted(leaf, shape[0], self._device, tensor).contiguous()
                flag = types[tensor.dtype]
            flags |= flag
            addresses.append(tensor.data_ptr())
        return self._pack(flags, *addresses), tensors


def _found(actions: Any) -> str:
    return f"the keys {list(actions)}" if isinstance(actions, Mapping) else f"a {type(actions).__name__}"


def _entry(actions: Mapping[str, Any], leaf: Leaf) -> Any:
    if len(leaf.path) == 1:
        return actions[leaf.path[0]]
    group, kind = leaf.path
    if isinstance(actions[group], Tensor | np.ndarray):
        raise TypeError("a group with both kinds of action needs a dict")
    return actions[group][kind]
