"""How a VectorEnv gets actions in and the outputs that it shows out: as tensors, or as numpy arrays."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import torch

from warpenv.runtime import memory
from warpenv.runtime.engine import Flag
from warpenv.runtime.layout import Leaf
from warpenv.sim.inputs import check_kind, describe
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step, nest


class Shown(NamedTuple):
    """An output of the simulator, in the shape and type that a VectorEnv gives it."""

    leaf: Leaf
    shape: tuple[int, ...]
    dtype: np.dtype


class Transfer:
    """Through the Simulator's own calls. `action_shapes` are the caller's shapes of its inputs."""

    def __init__(
        self, sim: Simulator, shown: Sequence[Shown], action_shapes: Sequence[tuple[int, ...]], numpy: bool
    ) -> None:
        self.sim, self.shown, self.action_shapes, self.numpy = sim, shown, action_shapes, numpy
        self._buffer: Step | None = None  # reused when the caller gets copies on the host

    def reset(self, seed: Any, mask: Any) -> list[Any]:
        return self._show(self.sim.reset(seed, mask, out=self._buffer))

    def step(self, actions: Sequence[Any]) -> list[Any]:
        sim, shaped = self.sim, []
        for leaf, shape, given in zip(sim.inputs.leaves, self.action_shapes, actions, strict=True):
            given = given if isinstance(given, torch.Tensor) else np.asarray(given)
            self._check_shape(leaf, shape, given)
            shaped.append(given if len(shape) > len(leaf.shape) else given[:, None])
        return self._show(sim.step(nest((leaf.path for leaf in sim.inputs.leaves), shaped), out=self._buffer))

    @staticmethod
    def _check_shape(leaf: Leaf, shape: tuple[int, ...], given: np.ndarray | torch.Tensor) -> None:
        if given.shape != shape:
            raise ValueError(f"{describe(leaf)} must have shape {shape}, got {tuple(given.shape)}")

    def _show(self, step: Step) -> list[Any]:
        tensors = []
        for leaf, shape, dtype in self.shown:
            tensor: Any = reduce(getitem, leaf.path, vars(step))
            tensor = tensor if dtype == leaf.dtype else tensor.view(memory.torch_dtype(dtype))
            tensors.append(tensor if len(shape) > len(leaf.shape) else tensor[:, 0])
        if not self.numpy:
            return tensors
        if self.sim.device.type == "cuda":
            self._buffer = step if self.sim.autoreset != "same_step" else None  # or old final rows would show
            tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]  # into pinned memory
            self.sim.check_errors()  # and waits for the copies
        return [tensor.numpy() for tensor in tensors]


class HostTransfer(Transfer):
    """For numpy on the CPU: the kernel writes straight into the returned arrays, with no torch call."""

    def __init__(
        self, sim: Simulator, shown: Sequence[Shown], action_shapes: Sequence[tuple[int, ...]]
    ) -> None:
        super().__init__(sim, shown, action_shapes, numpy=True)
        outputs, leaves = sim.outputs, [each.leaf for each in shown]
        self._pool = memory.HostPool([(each.shape, each.dtype) for each in shown])
        self._hidden = {
            leaf: memory.host_zeros(*outputs.spec_of(leaf)) for leaf in outputs.leaves if leaf not in leaves
        }
        self._actions = [
            memory.host_zeros(shape, leaf.dtype)
            for leaf, shape in zip(sim.inputs.leaves, action_shapes, strict=True)
        ]
        wide = sum(
            Flag.FIRST_WIDE << slot for slot, buffer in enumerate(self._actions) if buffer.dtype == np.int64
        )
        flags = sim.flags | sim.new_flags | Flag.STEP | wide
        self._call = sim.engine.pack_call(flags, *(buffer.ctypes.data for buffer in self._actions))

    def step(self, actions: Sequence[Any]) -> list[Any]:
        engine = self.sim.running_engine()
        for slot, buffer in enumerate(self._actions):
            given = actions[slot]
            if type(given) is not np.ndarray or given.dtype != buffer.dtype or given.shape != buffer.shape:
                given, leaf = np.asarray(given), self.sim.inputs.leaves[slot]
                check_kind(leaf, given.dtype.kind, given.dtype)
                self._check_shape(leaf, buffer.shape, given)
            buffer[...] = given
        bundle = self._pool.take()
        if bundle.packed is None:
            addresses = {leaf: array.ctypes.data for leaf, array in self._hidden.items()}
            addresses.update(zip((each.leaf for each in self.shown), bundle.addresses, strict=True))
            bundle.packed = self.sim.outputs.pack([addresses[leaf] for leaf in self.sim.outputs.leaves])
        engine.run(bundle.packed, self._call)
        return list(map(np.ndarray.view, bundle.arrays))
