"""The GPU back end: pycuda compiles and launches, in torch's context and in step with its current stream."""

import functools
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pycuda.compiler
import pycuda.driver as driver
import torch

from warpenv.runtime import private
from warpenv.runtime.backends import cache, compilers
from warpenv.runtime.layout import Layout, Target

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING


class _Thread(threading.local):
    has_context = False  # torch has made its context current here, so that a launch need not push it


_thread = _Thread()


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
    """A kernel of `source`. Its arguments are given as their packed bytes."""

    def __init__(self, source: str, name: str, device: torch.device) -> None:
        arch = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
        self._index, module = device.index, _module(_cubin(source, arch), device.index)
        self._function = _in_context(self._index, lambda: module.get_function(name))
        self._launch = self._function._launch_kernel  # what prepared_async_call calls, once it has packed

    def launch(self, grid: tuple[int], block: tuple[int], *arguments: bytes) -> None:
        if handle := private.current_stream(self._index):
            stream, ours = _stream_beside(self._index, handle)
            current = torch.cuda.current_stream(self._index)
            ours.wait_stream(current)
            _in_context(self._index, lambda: self._launch(grid, block, b"".join(arguments), 0, stream))
            current.wait_stream(ours)
        elif _thread.has_context and private.current_device() == self._index:
            self._launch(grid, block, b"".join(arguments), 0, None)  # torch's default stream is CUDA's own
        else:
            _in_context(self._index, lambda: self._launch(grid, block, b"".join(arguments), 0, None))
            torch.cuda.default_stream(self._index).query()  # any call into CUDA's runtime binds the thread
            _thread.has_context = private.current_device() == self._index


class CudaKernel:
    target: Target = "cuda"

    def __init__(self, layout: Layout, source: str, debug: bool, device: torch.device, num_envs: int) -> None:
        geometry = (layout.blocks(num_envs),), (layout.block_size,)
        self.run, self.sample = (
            functools.partial(Function(source, name, device).launch, *geometry)
            for name in ("warpenv_run", "warpenv_sample")
        )
