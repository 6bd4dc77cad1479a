"""The caller's actions, checked for shape and type and packed for the kernel, which checks their values."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warpenv.runtime import memory
from warpenv.runtime.engine import Engine, Flag
from warpenv.runtime.layout import Leaf
from warpenv.sim.step import builder, nest

ActionDict = dict[str, Any]  # by group: a tensor, or {"discrete": …, "continuous": …}


def describe(leaf: Leaf) -> str:
    return f"the {' '.join([*leaf.path[1:], 'actions'])} of group {leaf.path[0]!r}"


def check_kind(leaf: Leaf, kind: str, dtype: object) -> None:
    """`kind` is numpy's letter for the given type."""
    if kind not in ("iu" if leaf.dtype.kind == "i" else "iuf"):
        raise ValueError(
            f"{describe(leaf)} must be {'integers' if leaf.dtype.kind == 'i' else 'numbers'}, got {dtype}"
        )


class Inputs:
    def __init__(self, engine: Engine, num_envs: int, device: torch.device) -> None:
        self._pack, self._device = engine.pack_call, device
        self.leaves = engine.layout.inputs
        self._tree = nest((leaf.path for leaf in self.leaves), range(len(self.leaves)))
        self._build = builder(self._tree)
        self._one_a_group = itemgetter(*self._tree) if len(self._tree) == len(self.leaves) else None
        # For each tensor: its place, its shape, and the flag of each type that the kernel reads as it is.
        self._expected = [
            (
                slot,
                torch.Size((num_envs, *leaf.shape)),
                {torch.int64: int(Flag.FIRST_WIDE) << slot, torch.int32: 0}
                if leaf.dtype.kind == "i"
                else {torch.float32: 0},
            )
            for slot, leaf in enumerate(self.leaves)
        ]

    def empty(self) -> ActionDict:
        return self._build(
            [
                torch.empty(shape, dtype=memory.torch_dtype(self.leaves[slot].dtype), device=self._device)
                for slot, shape, _ in self._expected
            ]
        )

    def flatten(self, actions: Any) -> list[Any]:
        """One value for each of `leaves`. The actions of a lone group need no dict around them."""
        if type(actions) is not dict and not isinstance(actions, Mapping) and len(self._tree) == 1:
            actions = dict.fromkeys(self._tree, actions)
        try:
            if len(actions) == len(self._tree):
                if self._one_a_group:
                    return [*self._one_a_group(actions)] if len(actions) > 1 else [self._one_a_group(actions)]
                return [
                    actions[leaf.path[0]] if len(leaf.path) == 1 else {**actions[leaf.path[0]]}[leaf.path[1]]
                    for leaf in self.leaves
                ]
        except (KeyError, IndexError, TypeError):
            pass
        wanted = ", ".join("".join(f"[{key!r}]" for key in leaf.path) for leaf in self.leaves)
        found = f"the keys {list(actions)}" if isinstance(actions, Mapping) else f"a {type(actions).__name__}"
        raise ValueError(f"actions must be a dict by group that holds {wanted}; got {found}")

    def pack(self, actions: Any, flags: int, convert: bool = True) -> tuple[bytes, list[Tensor]]:
        """The kernel's argument, and the tensors that must stay alive until it is launched."""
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
                        f"{describe(leaf)} must be a contiguous {leaf.dtype} tensor "
                        f"{tuple(shape)} on {self._device}"
                    )
                tensor = tensors[slot] = self._convert(leaf, shape, tensor)
                flag = types[tensor.dtype]
            flags |= flag
            addresses.append(tensor.data_ptr())
        return self._pack(flags, *addresses), tensors

    def _convert(self, leaf: Leaf, shape: torch.Size, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            kind = "f" if value.is_floating_point() else "c" if value.is_complex() else "i"
            check_kind(leaf, "b" if value.dtype == torch.bool else kind, value.dtype)
        else:
            value = np.asarray(value)
            check_kind(leaf, value.dtype.kind, value.dtype)
            value = torch.from_numpy(value.astype(leaf.dtype, order="C"))
        if value.shape != shape:
            raise ValueError(f"{describe(leaf)} must have shape {tuple(shape)}, got {tuple(value.shape)}")
        return value.detach().to(self._device, memory.torch_dtype(leaf.dtype)).contiguous()
