"""The checks that play a debug build and look at what comes out."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from warpenv.check.backends import Mismatch, advance, compare
from warpenv.check.coverage import coverage_of
from warpenv.check.findings import Level
from warpenv.check.play import played_steps
from warpenv.check.values import Difference, Values, declared, first_place, outputs_of, state_of, values_of
from warpenv.runtime.codegen import source
from warpenv.runtime.engine import Flag
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot

Results = Iterator[tuple[Level, str]]


@contextmanager
def _flagged(sim: Simulator, flag: Flag) -> Iterator[None]:
    flags = sim.flags
    sim.flags |= int(flag)
    try:
        yield
    finally:
        sim.flags = flags


def faults(sim: Simulator, steps: int, seed: int) -> Results:
    """The debug build raises these itself."""
    for _ in played_steps(sim, steps, seed):
        pass
    yield "passed", "indices, masks, Sets and requirements"


def numbers(sim: Simulator, steps: int, seed: int) -> Results:
    for moment, step in played_steps(sim, steps, seed):
        for name, values in declared(values_of(sim, step)).items():
            # State may hold an infinite distance or cost; what a trainer gets may not.
            bad = values.isnan() if name.startswith("data.") else ~values.isfinite()
            if bad.any():
                place, index = first_place(name, bad)
                poisoned = values.dtype == torch.float32 and values[index].view(torch.int32) == -1
                cause = ", from scratch that this function had not written" if poisoned else ""
                yield "mistake", f"{moment}, {place} is {values[index]}{cause}"
                return
        for name, group in sim.groups.items():
            if group.bounds is not None and isinstance(obs := step.obs[name], torch.Tensor):
                low, high = (torch.as_tensor(np.asarray(bound, np.float32)) for bound in group.bounds)
                if (bad := ((obs < low) | (obs > high))).any():
                    place, index = first_place(f"obs.{name}", bad)
                    yield "mistake", f"{moment}, {place} is {obs[index]:.8g}, outside the group's bounds"
                    return


def outputs(sim: Simulator, steps: int, seed: int) -> Results:
    observed = [
        (each, name)
        for name, group in sim.groups.items()
        for each in coverage_of(group.observation, f"obs.{name}", group.size)
    ]
    shared = [] if sim.global_state is None else coverage_of(sim.global_state, "global_state", 1)
    totals = [*(f"reward.{name}" for name in sim.groups), *(f"episode.{name}" for name in sim.spec.metrics)]
    with _flagged(sim, Flag.MARKED):
        for _, step in played_steps(sim, steps, seed):
            values = outputs_of(step)
            for coverage, name in observed:
                coverage.add(values[coverage.path].numpy(), step.alive[name].numpy())
            for coverage in shared:
                coverage.add(values[coverage.path].numpy(), np.ones((sim.num_envs, 1), bool))
            totals = [name for name in totals if not values[name].any()]
    rules = source.assemble(sim.engine.layout)
    for coverage in (*(each for each, _ in observed), *shared):
        yield from coverage.findings(rules)
    if totals:
        yield "advice", f"always zero in random play: {', '.join(totals)}"


def resets(sim: Simulator, steps: int, seed: int) -> Results:
    """One seed must give one start, whatever the state was."""
    for _ in played_steps(sim, steps, seed):
        pass
    played = sim.snapshot()
    fields = [name for name, field in sim.spec.fields.items() if field.kind == "state"]
    starts = []
    for filling in (None, 0, 1):
        sim.restore(played)
        if filling is not None:
            for name in fields:
                sim.data[name] = filling
        starts.append(values_of(sim, sim.reset(seed=seed)))
    differences = [Difference.between(starts[0], start) for start in starts[1:]]
    for name in (f"data.{name}" for name in fields):
        stale = torch.stack([each.errors[name] > 0 for each in differences]).any(0)
        if stale.any():
            place, _ = first_place(name, stale)
            yield "mistake", f"{place} survives a reset: write all of it in reset, or declare it a Parameter"


def observing(sim: Simulator, steps: int, seed: int) -> Results:
    """`observe` must change no state, and see nothing but the state."""
    for moment, step in played_steps(sim, steps, seed):
        state = declared(state_of(sim))
        seen = {
            name: values
            for name, values in outputs_of(step).items()
            if name.startswith(("obs.", "action_mask.", "global_state"))
        }
        again = values_of(sim, sim.observe())
        if changed := Difference.between(again, state).describe(0):
            yield "mistake", f"observe changes the state: {moment}, {changed} before"
            return
        if changed := Difference.between(again, seen).describe(0):
            yield (
                "mistake",
                f"observe reads an action, a reward or the like: {moment}, observing again, {changed}",
            )
            return


def order(sim: Simulator, steps: int, seed: int) -> Results:
    def backwards(start: Snapshot, resetting: bool) -> Values:
        with _flagged(sim, Flag.REVERSED):
            return advance(sim, start, resetting)

    try:
        compare(sim, backwards, steps, seed, tolerance=0)
    except Mismatch as mismatch:
        cause = "the order of a phase's items matters, or scratch is read before it is written"
        yield "mistake", f"{cause}: {mismatch} when they run last to first"
