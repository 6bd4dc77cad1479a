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
from warpenv.sim.trees import builder, nest

ActionDict = dict[str, Any]  # by group: a tensor, or {"discrete": …, "continuous": …}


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
        raise ValueError(f"{_describe(leaf)} must be {wanted}, got {given.dtype}")
    if given.shape != shape:
        raise ValueError(f"{_describe(leaf)} must have shape {tuple(shape)}, got {tuple(given.shape)}")
    return given


def _describe(leaf: Leaf) -> str:
    group, *kind = leaf.path
    return f"the {' '.join([*kind, 'actions'])} of group {group!r}"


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

    def flatten(self, actions: Any) -> list[Any]:
        """One value for each of `leaves`, or a ValueError. A lone group's tensor needs no dict around it."""
        groups = self._groups
        is_mapping = type(actions) is dict or isinstance(actions, Mapping)  # the first test is far quicker
        if not is_mapping and len(groups) == 1:
            actions = {groups[0]: actions}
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
        found = f"the keys {list(actions)}" if isinstance(actions, Mapping) else f"a {type(actions).__name__}"
        raise ValueError(f"actions must be a dict by group that holds {wanted}; got {found}")

    def pack(self, actions: Any, flags: int, convert: bool = True) -> tuple[bytes, list[Tensor]]:
        """The kernel's argument, and the tensors that must stay alive until it is launched.

        Without `convert`, whatever the kernel cannot use in place raises ValueError.
        """
        tensors, addresses = self.flatten(actions), []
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
                        f"{_describe(leaf)} must be a contiguous {leaf.dtype} tensor "
                        f"{tuple(shape)} on {self._device}"
                    )
                tensor = tensors[slot] = self._convert(leaf, shape, tensor)
                flag = types[tensor.dtype]
            flags |= flag
            addresses.append(tensor.data_ptr())
        return self._pack(flags, *addresses), tensors

    def _convert(self, leaf: Leaf, shape: torch.Size, given: Any) -> Tensor:
        value = checked_actions(leaf, shape, given)
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(value.astype(leaf.dtype, order="C"))
        return value.detach().to(self._device, memory.torch_dtype(leaf.dtype)).contiguous()


def _entry(actions: Mapping[str, Any], leaf: Leaf) -> Any:
    if len(leaf.path) == 1:
        return actions[leaf.path[0]]
    group, kind = leaf.path
    if isinstance(actions[group], Tensor | np.ndarray):
        raise TypeError("a group with both kinds of action needs a dict")
    return actions[group][kind]
