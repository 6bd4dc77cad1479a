"""How an adapter gets actions into a simulator, and the outputs that it shows out of it."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from warpenv.runtime import memory
from warpenv.runtime.plan.layout import Leaf
from warpenv.sim.actuators import checked_actions
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.sim.trees import builder

Shape = tuple[int, ...]


class Shown(NamedTuple):
    """An output of the simulator, in the shape and type that an adapter gives it."""

    leaf: Leaf
    shape: Shape
    dtype: np.dtype


class Selection:
    """The outputs that an adapter shows. A transfer gives a list with an array for each of `shown`."""

    def __init__(self, sim: Simulator) -> None:
        self._sim = sim
        self._places: dict[int, int] = {}  # in `shown`, by index in the simulator's outputs
        self.shown: list[Shown] = []

    def add(self, part: Any, reshape: Callable[[Shape], Shape] = tuple) -> Any:
        """Show a part of `sim.outputs.tree`, and return the same tree with each array's place in `shown`.

        `reshape` gives the shape to show from the simulator's `(envs, …)`. Masks become int8, which
        gymnasium's samplers need. An output that is added twice keeps its first shape.
        """
        if isinstance(part, dict):
            return {key: self.add(child, reshape) for key, child in part.items()}
        if part not in self._places:
            leaf = self._sim.outputs.leaves[part]
            dtype = np.dtype(np.int8) if leaf.path[0].endswith("action_mask") else leaf.dtype
            self._places[part] = len(self.shown)
            self.shown.append(Shown(leaf, reshape((self._sim.num_envs, *leaf.shape)), dtype))
        return self._places[part]


class _View(NamedTuple):
    """How to get a shown tensor from a Step. None stands for no change."""

    path: tuple[str, ...]
    dtype: torch.dtype | None
    shape: Shape | None


def _view_of(sim: Simulator, shown: Shown) -> _View:
    leaf, shape, dtype = shown
    return _View(
        leaf.path,
        None if dtype == leaf.dtype else memory.torch_dtype(dtype),
        None if shape == (sim.num_envs, *leaf.shape) else shape,
    )


class Transfer:
    """Steps through the Simulator's own calls, and gives tensors or numpy copies of them.

    `step` takes a value for each of `sim.inputs.leaves`, in the shapes `action_shapes`.
    With `keep_step`, `last_step` is the whole Step of the latest call.
    """

    def __init__(
        self,
        sim: Simulator,
        shown: Sequence[Shown],
        action_shapes: Sequence[Shape],
        numpy: bool,
        keep_step: bool,
    ) -> None:
        self._sim, self._shown, self._action_shapes = sim, list(shown), action_shapes
        self._numpy, self._keep_step = numpy, keep_step
        self._last_step: Step | None = None
        self._views = [_view_of(sim, each) for each in shown]
        # The simulator checks the actions that come in its own shapes.
        self._reshaped_actions = [
            (slot, leaf, (sim.num_envs, *leaf.shape))
            for slot, leaf in enumerate(sim.inputs.leaves)
            if action_shapes[slot] != (sim.num_envs, *leaf.shape)
        ]
        self._reused: Step | None = None  # stays on a GPU, while the caller gets copies on the host

    @property
    def last_step(self) -> Step | None:
        """None before the first call, and without `keep_step`."""
        return self._last_step

    def reset(self, seed: Any, mask: Any) -> list[Any]:
        """As `Simulator.reset`. Returns an array for each shown output."""
        return self._show(self._sim.reset(seed, mask, out=self._reused))

    def step(self, actions: Sequence[Any]) -> list[Any]:
        """As `Simulator.step`. Returns an array for each shown output."""
        sim, shaped = self._sim, list(actions)
        for slot, leaf, shape in self._reshaped_actions:
            shaped[slot] = checked_actions(leaf, self._action_shapes[slot], shaped[slot]).reshape(shape)
        return self._show(sim.step(sim.inputs.unflatten(shaped), out=self._reused))

    def close(self) -> None:
        """Free the buffers, and close the simulator."""
        self._reused = None
        self._sim.close()

    def _show(self, step: Step) -> list[Any]:
        sim, tensors = self._sim, []
        for path, dtype, shape in self._views:
            tensor: Any = reduce(getitem, path, vars(step))
            if dtype is not None:
                tensor = tensor.view(dtype)
            tensors.append(tensor if shape is None else tensor.view(shape))
        if self._keep_step:
            self._last_step = step
        if not self._numpy:
            return tensors
        if sim.device.type == "cuda":
            if not self._keep_step and sim.autoreset != "same_step":  # in which old final rows would show
                self._reused = step
            tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]  # into pinned memory
            sim.check_errors()  # and waits for the copies
        return [tensor.numpy() for tensor in tensors]


class HostTransfer(Transfer):
    """For numpy on the CPU: the kernel writes straight into the returned arrays, with no torch call.

    No array borrows its memory from a tensor that the caller can reach, because torch frees that memory
    when the tensor is sent to another process. The tensors of `last_step` borrow from the arrays instead.
    """

    def __init__(
        self, sim: Simulator, shown: Sequence[Shown], action_shapes: Sequence[Shape], keep_step: bool
    ) -> None:
        outputs, leaves = sim.outputs, [each.leaf for each in shown]
        others = [leaf for leaf in outputs.leaves if leaf not in leaves]
        if keep_step:  # a Step needs every output, so the others follow those that are shown
            shown = [*shown, *(Shown(leaf, *outputs.spec_of(leaf)) for leaf in others)]
            leaves, others = leaves + others, []
            self._build_step, self._origin = builder(outputs.tree), outputs.origin
            self._step_parts = [(leaves.index(leaf), *outputs.spec_of(leaf)) for leaf in outputs.leaves]
        super().__init__(sim, shown, action_shapes, numpy=True, keep_step=False)
        self._keep_arrays = keep_step
        self._last_arrays: list[np.ndarray] | None = None  # until `last_step` is made from them
        self._pool = self._empty_pool()
        self._discarded = {leaf: memory.host_zeros(*outputs.spec_of(leaf)) for leaf in others}
        buffers = [
            memory.host_zeros(shape, leaf.dtype)
            for leaf, shape in zip(sim.inputs.leaves, action_shapes, strict=True)
        ]
        self._action_slots = list(enumerate(buffers))
        self._action_leaves = sim.inputs.leaves
        self._call = sim.pack_step(buffers)

    @property
    def last_step(self) -> Step | None:
        if self._last_arrays is not None:
            arrays, self._last_arrays = self._last_arrays, None
            tensors = [
                torch.from_numpy(np.ndarray(shape, dtype, buffer=arrays[place]))
                for place, shape, dtype in self._step_parts
            ]
            self._last_step = Step(**self._build_step(tensors), origin=self._origin)
        return self._last_step

    def reset(self, seed: Any, mask: Any) -> list[Any]:
        arrays = super().reset(seed, mask)
        if self._keep_arrays:
            self._last_arrays = arrays
        return arrays

    def step(self, actions: Sequence[Any]) -> list[Any]:
        for slot, buffer in self._action_slots:
            given = actions[slot]
            if type(given) is not np.ndarray:
                given = _tensor_to_array(given) if isinstance(given, Tensor) else np.asarray(given)
            if given.dtype is not buffer.dtype or given.shape != buffer.shape:
                checked_actions(self._action_leaves[slot], buffer.shape, given)
            buffer[...] = given
        bundle = self._pool.take()
        if bundle.packed is None:
            bundle.packed = self._pack_outputs(bundle.addresses)
        self._sim.step_packed(bundle.packed, self._call)
        arrays = list(map(np.ndarray.view, bundle.arrays))
        if self._keep_arrays:
            self._last_arrays = arrays
        return arrays

    def close(self) -> None:
        self._pool, self._discarded = self._empty_pool(), {}
        super().close()

    def _empty_pool(self) -> memory.HostPool:
        return memory.HostPool([(each.shape, each.dtype) for each in self._shown])

    def _pack_outputs(self, shown_addresses: Sequence[int]) -> bytes:
        self._sim.require_episode()
        outputs = self._sim.outputs
        addresses = {leaf: array.ctypes.data for leaf, array in self._discarded.items()}
        addresses.update(zip((each.leaf for each in self._shown), shown_addresses, strict=True))
        return outputs.pack([addresses[leaf] for leaf in outputs.leaves])


def open_transfer(
    sim: Simulator,
    selection: Selection,
    reshape_actions: Callable[[Shape], Shape] = tuple,
    *,
    tensors: bool = False,
    keep_step: bool = False,
) -> Transfer:
    """The quickest transfer. `reshape_actions` gives the caller's shape from the simulator's `(envs, …)`."""
    shapes = [reshape_actions((sim.num_envs, *leaf.shape)) for leaf in sim.inputs.leaves]
    if sim.device.type == "cpu" and not tensors:
        return HostTransfer(sim, selection.shown, shapes, keep_step)
    return Transfer(sim, selection.shown, shapes, numpy=not tensors, keep_step=keep_step)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """A copy, which stays valid whatever becomes of the tensor's memory."""
    return tensor.to("cpu", copy=True).numpy()


def _tensor_to_array(tensor: Tensor) -> np.ndarray:
    readable = tensor.float() if tensor.dtype == torch.bfloat16 else tensor  # numpy has no such type
    return readable.numpy(force=True)


def unbatch(batch: Any) -> Any:
    """The rows of an array, or of a dict of arrays."""
    if not isinstance(batch, dict):
        return batch
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
