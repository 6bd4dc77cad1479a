"""The GPU back end: pycuda compiles and launches, in torch's context and in step with its current stream."""

import functools
import tempfile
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
from warpenv.runtime.backends.caps import Caps
from warpenv.runtime.plan.geometry import Target
from warpenv.runtime.plan.layout import Layout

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
    inputs = [source, arch, *compilers.NVCC_FLAGS, compilers.describe(nvcc, "--version")]
    build = functools.partial(_compile, nvcc, arch=arch)
    return cache.fetch(inputs, ".cubin", lambda: compilers.build_guarded_if_possible(build, source))


def _compile(nvcc: str, source: str, arch: str) -> bytes:
    caps, options = Caps.in_force(), list(compilers.NVCC_FLAGS)
    with (
        # Programs can be run from the cache, which is not so of every temporary folder.
        tempfile.TemporaryDirectory(prefix=".partial-", dir=cache.folder()) as folder,
        warnings.catch_warnings(action="ignore"),  # pycuda turns all that nvcc prints into one
    ):
        capped_nvcc = caps.write_launcher(nvcc, folder)
        try:
            return pycuda.compiler.compile(
                source, capped_nvcc, options, no_extern_c=True, arch=arch, cache_dir=False
            )
        except driver.CompileError as error:
            printed = f"{error.stdout or ''}{error.stderr or ''}"
    caps.raise_if_hit(nvcc, printed)
    raise compilers.rejection(nvcc, printed)


class Function:
    """A kernel of `source`. Its arguments are given as their packed bytes.

    Raises CompileError if nvcc rejects the source.
    """

    def __init__(self, source: str, name: str, device: torch.device) -> None:
        arch = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
        module = _module(_cubin(source, arch), device.index)
        self._index = device.index
        self._function = _in_context(self._index, lambda: module.get_function(name))
        self._launch = private.packed_launcher(self._function)

    def launch(self, grid: tuple[int], block: tuple[int], *arguments: bytes) -> None:
        """Queue the kernel after all that is on torch's current stream, and return without waiting."""
        packed = b"".join(arguments)
        if side_stream := private.current_stream(self._index):
            stream, ours = _stream_beside(self._index, side_stream)
            current = torch.cuda.current_stream(self._index)
            ours.wait_stream(current)
            _in_context(self._index, lambda: self._launch(grid, block, packed, 0, stream))
            current.wait_stream(ours)
        elif _thread.has_context and private.current_device() == self._index:
            self._launch(grid, block, packed, 0, None)  # torch's default stream is CUDA's own
        else:
            _in_context(self._index, lambda: self._launch(grid, block, packed, 0, None))
            torch.cuda.default_stream(self._index).query()  # any call into CUDA's runtime binds the thread
            _thread.has_context = private.current_device() == self._index


class CudaKernel:
    """An environment's two entry points, each with the grid that its batch needs."""

    target: Target = "cuda"

    def __init__(self, layout: Layout, source: str, debug: bool, device: torch.device, num_envs: int) -> None:
        blocks, threads = layout.tiling.launch_shape(num_envs, layout.work_bytes)
        geometry = (blocks,), (threads,)
        self.run = functools.partial(Function(source, "warpenv_run", device).launch, *geometry)
        self.sample = functools.partial(Function(source, "warpenv_sample", device).launch, *geometry)
