"""Steps as a kernel's outputs: making them, and keeping the addresses that it writes to true.

torch can move a tensor's memory and free the old: `share_memory_()` does, and so does a multiprocessing
queue, from a thread of its own and perhaps while the kernel runs. So addresses are compared before and after
a call, and a Step on the host keeps the memory that it was made with alive.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warpenv.runtime import memory, moves, private
from warpenv.runtime.engine import Engine
from warpenv.runtime.plan.layout import Leaf, nbytes
from warpenv.sim.step import BoundDict, RolloutStorage, Step, new_origin
from warpenv.sim.trees import builder, nest


@dataclass(slots=True)
class _Binding:
    """A Step's tensors, in the order of the leaves, and where they were when last seen."""

    origin: int
    tensors: Sequence[Tensor]
    addresses: list[int]
    packed: bytes  # the addresses as the kernel's argument
    host_arrays: Sequence[np.ndarray] = ()  # the memory that the tensors were made with
    has_moved: Callable[[], object] | None = None  # from `addresses`; made when it is first an `out`


class Outputs:
    """Makes the Steps of one simulator, and has its kernel write them.

    `leaves` are a Step's distinct tensors, and `tree` has its shape, with indices into `leaves`.
    """

    def __init__(self, engine: Engine, num_envs: int, device: torch.device, keep_final: bool) -> None:
        self._engine, self._num_envs, self._device = engine, num_envs, device
        self._on_host = device.type == "cpu"
        self._watch = partial(moves.watch, may_compile=engine.is_compiled)
        if engine.is_compiled:
            moves.compiled_loop()  # now, so that no step waits for a compiler
        self.origin = new_origin(self)
        # Without same-step reset the last observation is the final one, and one tensor serves as both.
        paths = [leaf.path for leaf in engine.layout.outputs]
        owners = [path if keep_final else (path[0].removeprefix("final_"), *path[1:]) for path in paths]
        self.leaves = [leaf for leaf in engine.layout.outputs if leaf.path in owners]
        numbers = {leaf.path: number for number, leaf in enumerate(self.leaves)}
        self._leaf_of_slot = [numbers[owner] for owner in owners]
        self.tree = {"action_mask": {}, "final_action_mask": {}, **nest(paths, self._leaf_of_slot)}
        self._build = builder(self.tree, BoundDict)
        self._pool = memory.HostPool([self.spec_of(leaf) for leaf in self.leaves])
        self._tensor_specs = [
            (shape, memory.torch_dtype(dtype)) for shape, dtype in map(self.spec_of, self.leaves)
        ]
        self._new_empty = torch.empty(0, device=device).new_empty  # quicker than naming the device each time

    def spec_of(self, leaf: Leaf) -> tuple[tuple[int, ...], np.dtype]:
        return (self._num_envs, *leaf.shape), leaf.dtype

    def pack(self, addresses: Sequence[int]) -> bytes:
        """The kernel's argument, from an address for each of `leaves`."""
        return self._engine.pack_outputs(*map(addresses.__getitem__, self._leaf_of_slot))

    def write_new(self, call: bytes) -> Step:
        """Run the kernel into tensors that nobody else holds."""
        if self._on_host:
            bundle = self._pool.take()
            bundle.packed = bundle.packed or self.pack(bundle.addresses)
            arrays = list(map(np.ndarray.view, bundle.arrays))
            tensors = list(map(torch.from_numpy, arrays))
            binding = _Binding(self.origin, tensors, bundle.addresses, bundle.packed, arrays)
        else:
            binding = self._bind([self._new_empty(shape, dtype=dtype) for shape, dtype in self._tensor_specs])
        self._engine.run(binding.packed, call)
        return self._step(binding)

    def write_over(self, out: Step, call: bytes) -> None:
        """Run the kernel into `out`."""
        binding = self.binding_of(out)
        if out.origin is not self.origin:
            vars(out)["origin"] = self.origin
        # Autograd cannot see a kernel's writes. This makes it refuse a gradient through a stale observation.
        private.increment_version(binding.tensors)
        self._engine.run(binding.packed, call)
        if binding.host_arrays and binding.has_moved and binding.has_moved():
            self._follow_moves(binding)

    def binding_of(self, out: Step) -> _Binding:
        """Where `out`'s tensors are now. Raises ValueError unless the kernel can write them."""
        binding: _Binding | None = getattr(out, "_binding", None)
        if binding is None or binding.origin != self.origin:
            return self._bind(self._checked(out))  # the caller put it together, or another simulator made it
        if binding.has_moved is None:
            binding.has_moved = self._watch(binding.tensors, binding.addresses)
        if binding.has_moved():
            binding.addresses = [tensor.data_ptr() for tensor in self._checked(out)]
            binding.packed = self.pack(binding.addresses)
            binding.has_moved = self._watch(binding.tensors, binding.addresses)
        return binding

    def rollout(self, steps: int) -> RolloutStorage:
        rows = steps + 1
        specs = [((rows, *shape), dtype) for shape, dtype in map(self.spec_of, self.leaves)]
        size = rows * self._num_envs * sum(map(nbytes, self.leaves))
        what = f"a rollout of {steps:,} steps of {self._num_envs:,} replicas"
        with memory.room_for(what, size, self._device), torch.inference_mode(False):
            if self._on_host:
                arrays = [memory.host_zeros(*spec) for spec in specs]
                tensors = list(map(torch.from_numpy, arrays))
            else:
                arrays, tensors = [], [memory.zeros(*spec, self._device) for spec in specs]
        bindings = (
            self._bind([tensor[t] for tensor in tensors], [array[t] for array in arrays]) for t in range(rows)
        )
        return RolloutStorage(**self._build(tensors), out=tuple(map(self._step, bindings)))

    def _bind(self, tensors: Sequence[Tensor], host_arrays: Sequence[np.ndarray] = ()) -> _Binding:
        addresses = list(map(Tensor.data_ptr, tensors))
        return _Binding(self.origin, tensors, addresses, self.pack(addresses), host_arrays)

    def _step(self, binding: _Binding) -> Step:
        step = object.__new__(Step)  # a frozen dataclass's own constructor costs as much as a small step
        vars(step).update(self._build(binding.tensors), origin=self.origin, _binding=binding)
        return step

    @staticmethod
    def _follow_moves(binding: _Binding) -> None:
        """Copy what the kernel wrote to each tensor that moved away while it ran."""
        for tensor, address, array in zip(
            binding.tensors, binding.addresses, binding.host_arrays, strict=True
        ):
            if tensor.data_ptr() != address and address == array.ctypes.data:
                tensor.copy_(torch.from_numpy(array))

    def _checked(self, out: Step) -> list[Tensor]:
        """The tensors of `out`, if each has the shape, type, device and memory that the kernel expects."""
        if not isinstance(out, Step):
            raise TypeError(f"out= takes a Step, got {type(out).__name__}")
        tensors = []
        for leaf, (shape, dtype) in zip(self.leaves, self._tensor_specs, strict=True):
            try:
                tensor: Any = reduce(getitem, leaf.path, vars(out))
                fits = (tensor.shape, tensor.dtype, tensor.device) == (shape, dtype, self._device)
            except (KeyError, IndexError, TypeError, AttributeError):
                fits = False
            if not (fits and tensor.is_contiguous() and memory.is_backed(tensor)):
                raise ValueError(
                    f"out.{'.'.join(leaf.path)} must be a contiguous {dtype} {shape} on {self._device}"
                )
            tensors.append(tensor)
        addresses = [tensor.data_ptr() for tensor in tensors if tensor.numel()]
        if len(set(addresses)) < len(addresses):
            raise ValueError("out= holds one tensor twice; was it made under another autoreset mode?")
        return tensors
