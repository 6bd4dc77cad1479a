"""Two implementations of one environment, such as its CPU and GPU builds, compared a step at a time.

Every step starts both from one snapshot, so rounding never accumulates. Integers, flags and random bits
must be equal. A float may be off by `tolerance` times the largest of its size, its array's mean size and 0.1.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from warpenv.check.arguments import refuse_ambiguous
from warpenv.check.play import RandomPlay, say_nothing
from warpenv.check.values import Difference, Values, values_of
from warpenv.errors import KernelError, WarpenvError
from warpenv.registry import EnvironmentLike, make
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot
from warpenv.sim.trees import flattened

# A GPU fuses multiplications with additions, sums in another order and has its own sinf and expf. Each
# costs a few parts in 10⁷, which one step's cancellations and divisions can magnify some hundred times.
TOLERANCE = 2e-4
MOST_ON_THRESHOLD = 0.05  # of all replica-steps
LARGEST_NUDGE = 1e-4  # the relative change that moves a state off a threshold
NUM_NUDGES = 3
UNEVEN_BATCH = 67  # leaves the last warp and the last CPU vector partly empty

Side = Callable[[Snapshot, bool], Values]  # what a reset (if true) or a step on sampled actions gives


class Mismatch(WarpenvError):
    """Two implementations of one environment disagree."""


@dataclass(frozen=True)
class Agreement:
    """How closely two implementations followed each other."""

    compared: int  # replica-steps
    on_threshold: int  # those in which rounding tipped a comparison, and that were left out
    largest_error: float  # among the rest, in the tolerance's terms

    def __str__(self) -> str:
        return (
            f"{self.compared:,} replica-steps agree to {self.largest_error:.1g}, "
            f"but for {self.on_threshold} on a threshold"
        )


def compare_backends(
    env: EnvironmentLike,
    /,
    num_envs: int = UNEVEN_BATCH,
    steps: int | None = None,
    seed: int | None = None,
    device: str = "cuda",
    tolerance: float | None = None,
    **settings: Any,
) -> Agreement:
    """Raise `Mismatch` unless `device` agrees with the CPU. `settings` are those of `make`.

    By default `steps` is 40, `seed` is 0 and `tolerance` is 2e-4. Giving one that is also a setting raises
    ValueError, unless `env` is an instance. Both run in this process. Raises DeviceError if `device` cannot
    be used.
    """
    options: dict[str, Any] = {"steps": steps, "seed": seed, "tolerance": tolerance}
    given = {name: value for name, value in options.items() if value is not None}
    with make(env, num_envs, "cpu", **settings) as cpu:
        refuse_ambiguous(given, env, cpu.env)
        with make(env, num_envs, device, **settings) as other:
            return compare(cpu, partial(advance, other), **given)


def advance(sim: Simulator, start: Snapshot, resetting: bool) -> Values:
    """A simulator as a `Side`. Its sampled actions are among the values, as a test of the random bits."""
    sim.restore(start)
    if resetting:
        return values_of(sim, sim.reset())
    actions = sim.sample_actions()
    drawn = {name: tensor.cpu() for name, tensor in flattened(actions, "actions")}
    return drawn | values_of(sim, sim.step(actions))


def compare(
    sim: Simulator,
    other: Side,
    steps: int = 40,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    announce: Callable[[str], None] = say_nothing,
) -> Agreement:
    """Raise `Mismatch` unless `other` follows `sim` through random play. A tolerance of 0 excuses nothing."""
    generator = torch.Generator().manual_seed(seed)
    compared, on_threshold, largest_error, first_excused = 0, 0, 0.0, ""

    def difference_from(start: Snapshot, resetting: bool) -> Difference | None:
        theirs = other(start, resetting)
        ours = advance(sim, start, resetting)
        return Difference.between(ours, theirs) if theirs else None

    def still_wrong(wrong: torch.Tensor, start: Snapshot, resetting: bool) -> torch.Tensor:
        """A replica on a threshold agrees once its state is moved a little. A wrong rule stays wrong."""
        end = sim.snapshot()
        with suppress(KernelError):  # a nudged state may break the environment's own requirements
            for _ in range(NUM_NUDGES):
                again = difference_from(_nudged(sim, start, generator), resetting)
                if again is not None:
                    wrong = wrong & (again.by_replica() > tolerance)
                if not wrong.any():
                    break
        sim.restore(end)
        return wrong

    for moment, resetting in RandomPlay(steps, seed, announce).moments(sim):
        start = sim.snapshot()
        difference = difference_from(start, resetting)
        if difference is None:
            continue
        errors = difference.by_replica()
        wrong = errors > tolerance
        if wrong.any():
            unexplained = still_wrong(wrong, start, resetting) if tolerance else wrong
            if unexplained.any():
                replica = int(unexplained.nonzero()[0])
                raise Mismatch(f"{moment}, {difference.describe(tolerance, replica)}")
            on_threshold += int(wrong.sum())
            first_excused = first_excused or f"{moment}, {difference.describe(tolerance)}"
        compared += len(errors)
        largest_error = max(largest_error, errors.masked_fill(wrong, 0).max().item())
    if on_threshold > max(1, MOST_ON_THRESHOLD * compared):
        raise Mismatch(
            f"{first_excused}; {on_threshold} of {compared} replica-steps differ, too many for rounding"
        )
    return Agreement(compared, on_threshold, largest_error)


def _nudged(sim: Simulator, start: Snapshot, generator: torch.Generator) -> Snapshot:
    """Floats move towards zero, which keeps them inside most ranges, and a reset draws another start."""
    tensors = dict(start.tensors)
    for name, tensor in sim.data.of_kind("state").items():
        if tensor.is_floating_point():
            tensors[name] = tensors[name] * (
                1 - LARGEST_NUDGE * torch.rand(tensor.shape, generator=generator)
            )
    tensors["_episode"] = tensors["_episode"] + torch.randint(1, 2**20, (), generator=generator).int()
    return Snapshot(tensors, start.layout)
