"""The GPU back end: pycuda compiles and launches, in torch's context and in step with its current stream."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pycuda.compiler
import pycuda.driver as driver
import torch

from warpenv.runtime import cache, compilers
from warpenv.runtime.layout import Layout, Target

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING


@functools.cache
def _context(index: int) -> Any:
    """The primary context, which is torch's: a second one would break its backward pass."""
    torch.cuda.init()
    driver.init()
    return driver.Device(index).retain_primary_context()


def _in_context(index: int, action: Callable[[], Any]) -> Any:
    # pycuda aborts a process that leaves one of its contexts pushed.
    _context(index).push()
    try:
        return action()
    finally:
        driver.Context.pop()


@functools.cache
def _module(cubin: Path, index: int) -> Any:
    """Kept for good: unloading would wait for the device, and break graphs that were captured."""
    return _in_context(index, lambda: driver.module_from_buffer(cubin.read_bytes()))


@functools.cache
def _stream_beside(index: int, torch_stream: int) -> tuple[Any, torch.cuda.Stream]:
    """pycuda cannot launch on torch's side streams, so each gets one of pycuda's that torch can order it with."""
    stream = _in_context(index, lambda: driver.Stream(_NON_BLOCKING))
    return stream, torch.cuda.ExternalStream(stream.handle, index)


def _cubin(source: str, arch: str) -> Path:
    nvcc = compilers.nvcc()

    def build() -> bytes:
        try:
            with warnings.catch_warnings(action="ignore"):  # pycuda turns all that nvcc prints into one
                options = list(compilers.NVCC_FLAGS)
                return pycuda.compiler.compile(
                    source, nvcc, options, no_extern_c=True, arch=arch, cache_dir=False
                )
        except driver.CompileError as error:
            raise compilers.rejection(nvcc, f"{error.stdout or ''}{error.stderr or ''}") from None

    return cache.fetch(
        [source, arch, *compilers.NVCC_FLAGS, compilers.describe(nvcc, "--version")], ".cubin", build
    )


class CudaKernel:
    target: Target = "cuda"

    def __init__(self, layout: Layout, source: str, debug: bool, device: torch.device, num_envs: int) -> None:
        index, arch = device.index, "sm_{}{}".format(*torch.cuda.get_device_capability(device))
        module = _module(_cubin(source, arch), index)
        geometry = _context(index), index, (layout.blocks(num_envs), 1), (layout.block_size, 1, 1)
        argument_bytes = 8 * (3 + len(layout.data) + len(layout.outputs) + 1 + len(layout.inputs))

        def launcher(name: str) -> Callable[[bytes, bytes, bytes], None]:
            function = _in_context(index, lambda: module.get_function(name))
            return functools.partial(_launch, function.prepare([f"{argument_bytes}s"]), *geometry)

        self.run, self.sample = launcher("warpenv_run"), launcher("warpenv_sample")


def _launch(
    function: Any,
    context: Any,
    index: int,
    grid: tuple,
    block: tuple,
    data: bytes,
    outputs: bytes,
    call: bytes,
) -> None:
    # Triton's way to the current stream: the public call costs as much as the launch.
    handle = torch._C._cuda_getCurrentRawStream(index)
    stream = None  # torch's default stream is CUDA's own
    if handle:
        (stream, ours), current = _stream_beside(index, handle), torch.cuda.current_stream(index)
        ours.wait_stream(current)
    context.push()
    try:
        function.prepared_async_call(grid, block, stream, data + outputs + call)
    finally:
        driver.Context.pop()
        if handle:
            current.wait_stream(ours)
