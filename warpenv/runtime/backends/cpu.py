"""The CPU back end: a shared library, threaded by the OpenMP pool that torch uses."""

import ctypes
import os

import torch

from warpenv.runtime.backends import compilers
from warpenv.runtime.plan.geometry import Target
from warpenv.runtime.plan.layout import Layout

BYTES_PER_THREAD = 48 * 1024  # less work than this does not repay waking a thread

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True  # the pool's threads are not in the child, which would wait for them for ever


os.register_at_fork(after_in_child=_note_fork)


def threads_for(work_bytes: int) -> int:
    useful = work_bytes // BYTES_PER_THREAD
    return 1 if useful < 2 or _forked else min(useful, torch.get_num_threads())


class CpuKernel:
    target: Target = "cpu"

    def __init__(self, layout: Layout, source: str, debug: bool, device: torch.device, num_envs: int) -> None:
        flags = compilers.HOST_DEBUG if debug else compilers.HOST_OPTIMISED
        self._run = ctypes.CDLL(str(compilers.host_library(source, flags))).warpenv_run
        self._run.restype = None
        alone = debug or num_envs <= layout.tiling.tile_size  # one thread keeps printf in order
        self._work_bytes = num_envs * layout.passed_bytes
        self._may_share = not alone and self._work_bytes >= 2 * BYTES_PER_THREAD

    def run(self, data: bytes, outputs: bytes, call: bytes) -> None:
        threads = threads_for(self._work_bytes) if self._may_share else 1
        self._run(data, outputs, call, threads)

    sample = run  # the call's flags tell them apart
