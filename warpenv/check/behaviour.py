"""The checks that play a debug build and look at what comes out."""

import linecache
import zlib
from collections.abc import Iterator

import numpy as np
import torch

from warpenv.check.backends import Mismatch, advance, compare
from warpenv.check.coverage import coverage_of
from warpenv.check.findings import Result
from warpenv.check.play import RandomPlay
from warpenv.check.values import Difference, Values, declared, first_place, outputs_of, state_of, values_of
from warpenv.declare.spec import TranslatedSpec
from warpenv.runtime.codegen import source
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot
from warpenv.sim.step import Step

_POISON_BITS = -1  # the NaN with which a debug build fills float scratch, read as an int32

Checksums = dict[tuple[str, str], list[int]]  # for a moment and a value's name, one for each replica


def repeats(sim: Simulator, alone: Simulator, play: RandomPlay) -> Iterator[Result]:
    """One seed must give one trajectory, on a second run and in `alone`, which is a batch of one replica."""
    sim.reset(seed=play.seed)
    start = sim.snapshot()  # the rules may change a Parameter, which no reset puts back
    first = checksums_of(sim, play)
    sim.restore(start)
    if change := first_change(first, checksums_of(sim, play)):
        remedy = "keep all state in fields, not in static variables, and draw from `rng`"
        yield "mistake", f"one seed gave two trajectories: {change} differs; {remedy}"
        return
    alone.reset(seed=play.seed)
    if change := first_change(first, checksums_of(alone, play)):
        remedy = "replicas must share no static or global variable"
        yield (
            "mistake",
            f"a replica depends on the rest of its batch: {change} differs without them; {remedy}",
        )


def checksums_of(sim: Simulator, play: RandomPlay) -> Checksums:
    """Play, and keep a checksum of every value: a whole trajectory may not fit in memory."""
    return {
        (moment, name): [zlib.crc32(row.tobytes()) for row in values.numpy()]
        for moment, step in play.steps(sim)
        for name, values in declared(values_of(sim, step)).items()
    }


def first_change(first: Checksums, second: Checksums) -> str:
    """Where two trajectories part, or nothing. `second` may have fewer replicas."""
    for (moment, name), checksums in second.items():
        for replica, checksum in enumerate(checksums):
            if checksum != first[moment, name][replica]:
                return f"{moment}, {name} of replica {replica}"
    return ""


def numbers(sim: Simulator, play: RandomPlay) -> Iterator[Result]:
    """The first value that is not finite, or that is outside its group's bounds."""
    for moment, step in play.steps(sim):
        if wrong := _not_finite(declared(values_of(sim, step))) or _out_of_bounds(sim, step):
            yield "mistake", f"{moment}, {wrong}"
            return


def _not_finite(all_values: Values) -> str:
    for name, values in all_values.items():
        # State may hold an infinite distance or cost; what a trainer gets may not.
        bad = values.isnan() if name.startswith("data.") else ~values.isfinite()
        if bad.any():
            place, index = first_place(name, bad)
            is_poison = values.dtype == torch.float32 and values[index].view(torch.int32) == _POISON_BITS
            cause = ", from scratch that this function had not written" if is_poison else ""
            return f"{place} is {values[index]}{cause}"
    return ""


def _out_of_bounds(sim: Simulator, step: Step) -> str:
    for name, group in sim.groups.items():
        obs = step.obs[name]
        if group.bounds is None or not isinstance(obs, torch.Tensor):
            continue
        low, high = (torch.as_tensor(np.asarray(bound, np.float32)) for bound in group.bounds)
        bad = (obs < low) | (obs > high)
        if bad.any():
            place, index = first_place(f"obs.{name}", bad)
            return f"{place} is {obs[index]:.8g}, outside the group's bounds"
    return ""


def outputs(sim: Simulator, play: RandomPlay) -> Iterator[Result]:
    """Parts of observations that are never written, and rewards and metrics that are always zero."""
    of_groups = [
        (coverage, name)
        for name, group in sim.groups.items()
        for coverage in coverage_of(group.observation, f"obs.{name}", group.size)
    ]
    of_global_state = [] if sim.global_state is None else coverage_of(sim.global_state, "global_state", 1)
    always_zero = [f"reward.{name}" for name in sim.groups] + [f"episode.{name}" for name in sim.spec.metrics]
    always_zero += [f"shaped_reward.{name}" for name, group in sim.groups.items() if group.shaped]
    with sim.diagnosing(mark_unwritten=True):
        for _, step in play.steps(sim):
            values = outputs_of(step)
            for coverage, name in of_groups:
                coverage.add(values[coverage.path].numpy(), step.alive[name].numpy())
            for coverage in of_global_state:
                coverage.add(values[coverage.path].numpy(), np.ones((sim.num_envs, 1), bool))
            always_zero = [name for name in always_zero if not values[name].any()]
    rules = source.assemble(sim.layout)
    if isinstance(sim.spec, TranslatedSpec):
        rules = "".join(line for file in sim.spec.files for line in linecache.getlines(file))
    for coverage in [coverage for coverage, _ in of_groups] + of_global_state:
        yield from coverage.findings(rules)
    if always_zero:
        yield "advice", f"always zero in random play: {', '.join(always_zero)}"


def resets(sim: Simulator, play: RandomPlay) -> Iterator[Result]:
    """One seed must give one start, whatever the state was."""
    play.run(sim)
    played = sim.snapshot()
    fields = [name for name, field in sim.spec.fields.items() if field.kind == "state"]
    after_play = values_of(sim, sim.reset(seed=play.seed))
    differences = []
    for filling in (0, 1):
        play.announce(f"in a reset from a state of all {filling}s")
        sim.restore(played)
        for name in fields:
            sim.data[name] = filling
        differences.append(Difference.between(after_play, values_of(sim, sim.reset(seed=play.seed))))
    for name in fields:
        stale = torch.stack([each.errors[f"data.{name}"] > 0 for each in differences]).any(0)
        if stale.any():
            place, _ = first_place(f"data.{name}", stale)
            yield "mistake", f"{place} survives a reset: write all of it in reset, or declare it a Parameter"


def observing(sim: Simulator, play: RandomPlay) -> Iterator[Result]:
    """`observe` must change no state, and see nothing but the state."""
    for moment, step in play.steps(sim):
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
            cause = "observe reads an action, a reward or the like"
            yield "mistake", f"{cause}: {moment}, observing again, {changed}"
            return


def order(sim: Simulator, play: RandomPlay) -> Iterator[Result]:
    """Running the items of each phase last to first must change nothing."""

    def backwards(start: Snapshot, resetting: bool) -> Values:
        with sim.diagnosing(reverse_items=True):
            return advance(sim, start, resetting)

    try:
        compare(sim, backwards, play.num_steps, play.seed, tolerance=0, announce=play.announce)
    except Mismatch as mismatch:
        cause = "the order of a phase's items matters, or scratch is read before it is written"
        yield "mistake", f"{cause}: {mismatch} when they run last to first"
