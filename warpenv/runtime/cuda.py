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
    """pycuda cannot launch on torch's side streams, so each has one of pycuda's beside it."""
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


class Function:
    """A kernel of `source`, whose arguments are given as their `argument_bytes` packed bytes."""

    def __init__(self, source: str, name: str, argument_bytes: int, device: torch.device) -> None:
        arch = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
        self._index, self._context = device.index, _context(device.index)
        module = _module(_cubin(source, arch), device.index)
        self._function = _in_context(device.index, lambda: module.get_function(name))
        self._function.prepare([f"{argument_bytes}s"])

    def launch(self, blocks: int, threads: int, *arguments: bytes) -> None:
        # Triton's way to the current stream: the public call costs as much as the launch.
        handle = torch._C._cuda_getCurrentRawStream(self._index)
        stream = None  # torch's default stream is CUDA's own
        if handle:
            (stream, ours), current = (
                _stream_beside(self._index, handle),
                torch.cuda.current_stream(self._index),
            )
            ours.wait_stream(current)
        self._context.push()
        try:
            self._function.prepared_async_call((blocks, 1), (threads, 1, 1), stream, b"".join(arguments))
        finally:
            driver.Context.pop()
            if handle:
                current.wait_stream(ours)


class CudaKernel:
    target: Target = "cuda"

    def __init__(self, layout: Layout, source: str, debug: bool, device: torch.device, num_envs: int) -> None:
        size = 8 * (3 + len(layout.data) + len(layout.outputs) + 1 + len(layout.inputs))
        self.run, self.sample = (
            functools.partial(
                Function(source, name, size, device).launch, layout.blocks(num_envs), layout.block_size
            )
            for name in ("warpenv_run", "warpenv_sample")
        )
