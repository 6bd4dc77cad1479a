"""Sharing the CPU's cores with other processes.

Between two parallel operations, OpenMP's threads spin for milliseconds before they sleep. On a quiet machine
that makes training a fifth faster. On a busy one a spinning thread holds the core that the thread it waits
for needs, and training is many times slower.

The wait policy is read once, when torch is imported, and fewer threads would round sums differently. But GNU
OpenMP cuts its spinning to 100 rounds whenever it has more threads than there are cores (see GOMP_SPINCOUNT
in its manual). So while our threads have to queue for a core, we keep a spare team of threads asleep.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import torch

LOOK_EVERY = 0.05  # seconds
CROWDED_FROM = 0.1  # seconds that our threads queue for a core, in each second
SPARE_TEAM_STAYS = 1.0  # seconds after the machine was last seen crowded


def queued_seconds() -> float | None:
    """How long this process's threads have waited for a core, in all. None where the system does not say."""
    nanoseconds = []
    for statistics in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            nanoseconds.append(int(statistics.read_bytes().split()[1]))
    return sum(nanoseconds) / 1e9 if nanoseconds else None


class SpareTeam:
    """OpenMP threads that sleep until `leaves_at`, a time of `time.monotonic`, which may be put off."""

    def __init__(self, leaves_at: float) -> None:
        self.leaves_at = leaves_at
        gathered = threading.Event()
        self.leader = threading.Thread(target=self._lead, args=(gathered,), name="spare team", daemon=True)
        self.leader.start()
        gathered.wait()

    def _lead(self, gathered: threading.Event) -> None:
        try:
            openmp = ctypes.CDLL(None)  # the copy that torch loaded
            if hasattr(openmp, "GOMP_parallel"):
                # With the working team, one thread more than there are cores. Each makes one harmless call.
                size = max(2, openmp.omp_get_num_procs() - torch.get_num_threads() + 2)
                openmp.GOMP_parallel(openmp.omp_get_thread_num, None, size, 0)
        finally:
            gathered.set()
        while (left := self.leaves_at - time.monotonic()) > 0:
            time.sleep(left)  # a team lasts as long as its leader


class CoreSharing:
    """Watches how long this process queues for the cores, and stops its spinning while that is long."""

    def __init__(self) -> None:
        self.team: SpareTeam | None = None
        self._looked_at, self._queued = time.monotonic(), queued_seconds()
        self._user_chose = "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ

    def look(self) -> None:
        """Call this often from a loop of torch operations. Most calls only read the clock."""
        now = time.monotonic()
        if now - self._looked_at < LOOK_EVERY:
            return
        elapsed, self._looked_at = now - self._looked_at, now
        if self._user_chose or torch.get_num_threads() == 1:
            return
        before, self._queued = self._queued, queued_seconds()
        if before is not None and self._queued is not None and self._queued - before < CROWDED_FROM * elapsed:
            return
        if self.team is not None and self.team.leader.is_alive():
            self.team.leaves_at = now + SPARE_TEAM_STAYS
        else:
            self.team = SpareTeam(now + SPARE_TEAM_STAYS)


share_cores = CoreSharing().look
