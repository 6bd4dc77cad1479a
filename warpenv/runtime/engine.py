"""A compiled environment with its memory: what the Simulator and the adapters launch."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from warpenv.declare.spec import Spec
from warpenv.errors import CompileError
from warpenv.runtime import memory
from warpenv.runtime.backends import devices
from warpenv.runtime.codegen import header, source
from warpenv.runtime.data import DataManager, data_bytes
from warpenv.runtime.faults import Faults
from warpenv.runtime.plan.layout import Layout, nbytes


def _compiled(layout: Layout, debug: bool, device: torch.device, num_envs: int) -> devices.Kernel:
    try:
        return devices.kernel_type(device)(layout, source.assemble(layout, debug), debug, device, num_envs)
    except CompileError as error:
        if size := header.size_at_fault(str(error)):
            raise ValueError(
                f"a size cannot be called {size!r}: it becomes a constant in the kernel, where C or "
                "warpenv already has that name; rename it"
            ) from error
        raise


class Engine:
    """The kernel, its data and its record of faults. `run` and `sample` take packed arguments.

    `interpreter` makes what runs in place of a compiled kernel, on a CPU.
    """

    def __init__(
        self,
        spec: Spec,
        num_envs: int,
        device: torch.device,
        stack: int,
        debug: bool,
        interpreter: Callable[[Layout, DataManager], Any] | None = None,
    ) -> None:
        self.layout = layout = Layout(
            spec, "cpu" if interpreter else devices.kernel_type(device).target, stack
        )
        outputs = num_envs * sum(map(nbytes, layout.outputs))
        with memory.room_for(
            f"a batch of {num_envs:,} replicas", data_bytes(layout, num_envs), device, outputs
        ):
            self.data = DataManager(layout, num_envs, device)
        self.is_compiled = interpreter is None
        self.faults = Faults(device)
        self._alarm = self.faults.alarm
        self.kernel: Any = (
            interpreter(layout, self.data) if interpreter else _compiled(layout, debug, device, num_envs)
        )
        addresses = [tensor.data_ptr() for tensor in (self.faults.record, *self.data.tensors.values())]
        self._table = np.array([num_envs, self.data.pitch, *addresses], np.uint64).tobytes()
        self.pack_outputs = struct.Struct(f"{len(layout.outputs)}Q").pack  # addresses, in the layout's order
        self.pack_call = struct.Struct(f"{1 + len(layout.inputs)}Q").pack  # flags, then the inputs' addresses
        self._no_outputs = bytes(8 * len(layout.outputs))

    def run(self, outputs: bytes, call: bytes) -> None:
        self.kernel.run(self._table, outputs, call)
        if self._alarm[0]:  # a GPU rings it late, and is not waited for
            self.faults.check()

    def sample(self, call: bytes) -> None:
        self.kernel.sample(self._table, self._no_outputs, call)
