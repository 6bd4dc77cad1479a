"""The CPU back end: a shared library, threaded by the OpenMP pool that torch uses."""

import ctypes
import os

import torch

from warpenv.runtime import compilers
from warpenv.runtime.layout import Layout, Target, nbytes

BYTES_PER_THREAD = 48 * 1024  # less work than this does not repay waking a thread

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True  # the pool's threads are not in the child, which would wait for them for ever


os.register_at_fork(after_in_child=_note_fork)


class CpuKernel:
    target: Target = "cpu"

    def __init__(self, layout: Layout, source: str, debug: bool, device: torch.device, num_envs: int) -> None:
        flags = compilers.HOST_DEBUG if debug else compilers.HOST_OPTIMISED
        self._run = ctypes.CDLL(str(compilers.host_library(source, flags))).warpenv_run
        self._run.restype = None
        work = num_envs * sum(nbytes(leaf) for leaf in layout.outputs if not leaf.path[0].startswith("final"))
        self._useful_threads = 1 if debug else min(work // BYTES_PER_THREAD, -(-num_envs // layout.tile_size))

    def run(self, data: bytes, outputs: bytes, call: bytes) -> None:
        alone = self._useful_threads < 2 or _forked
        self._run(data, outputs, call, 1 if alone else min(self._useful_threads, torch.get_num_threads()))

    sample = run  # the call's flags tell them apart
