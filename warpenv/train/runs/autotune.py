"""Choosing the number of replicas by measuring."""

import gc
from collections.abc import Callable

import psutil
import torch

from warpenv.errors import OutOfMemoryError
from warpenv.runtime.memory import free_bytes
from warpenv.train import distributed
from warpenv.train.execution import WARM_UP_CALLS
from warpenv.train.runs.trainer import Trainer

FIRST_BATCH = 16  # replicas in each process
MIN_ITERATIONS = 50  # a batch so large that the run has fewer would learn little
GOOD_ENOUGH = 0.85  # of the best throughput; a smaller batch learns more from each step
MEMORY_SHARE = 0.5  # of what is free


def _used_bytes(device: torch.device) -> int:
    return torch.cuda.memory_reserved(device) if device.type == "cuda" else psutil.Process().memory_info().rss


def _probe(trainer: Trainer) -> tuple[float, int]:
    """Agent-steps a second, and the bytes in use."""
    warm_up = WARM_UP_CALLS + 1 if trainer.execution.graphs else 1
    with trainer:
        speeds = [trainer.iterate()["speed/agent_steps_per_s"] for _ in range(warm_up + 2)]
        return max(speeds[warm_up:]), _used_bytes(trainer.sim.device)


def pick_num_envs(build: Callable[[int], Trainer], device: torch.device) -> int:
    """Double the batch of `build(num_envs)` while it gets faster, memory lasts and the run stays long.

    Returns the smallest number of replicas that is nearly as fast as the best. Every process must call it.
    """
    before, room = _used_bytes(device), MEMORY_SHARE * free_bytes(device)
    speeds: dict[int, float] = {}
    num_envs = FIRST_BATCH * distributed.world_size()
    while True:
        try:
            trainer = build(num_envs)
            speeds[num_envs], used = _probe(trainer)
        except (OutOfMemoryError, torch.OutOfMemoryError):
            if not speeds or distributed.world_size() > 1:
                raise
            break
        too_large = 2 * (used - before) > room or trainer.iterations < 2 * MIN_ITERATIONS
        del trainer
        gc.collect()  # a trainer's parts refer to each other
        torch.cuda.empty_cache()
        levelled = speeds.get(num_envs // 4, 0) >= GOOD_ENOUGH * max(speeds.values())
        if levelled or any(distributed.gather(too_large)):
            break
        num_envs *= 2
    return min(size for size, speed in speeds.items() if speed >= GOOD_ENOUGH * max(speeds.values()))
