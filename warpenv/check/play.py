"""The run of random play that every check follows."""

from collections.abc import Iterator

from warpenv.declare.environment import INT_MAX
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step


def random_play(sim: Simulator, steps: int, seed: int) -> Iterator[tuple[str, bool]]:
    """Yield a moment's name and whether it is a reset; the caller then makes that reset, or one step.

    Episodes may outlast the run, so all are truncated shortly before its end.
    """
    limit = sim.env.max_episode_steps or INT_MAX
    in_force = sim.data["max_episode_steps"].fill_(limit)  # through the view: the declaration stays as it is
    sim.reset(seed=seed)
    yield "at reset", True
    for step in range(1, steps + 1):
        if step == steps - steps // 8:
            in_force.fill_(1)
        yield f"in step {step}", False
        in_force.fill_(limit)
        if sim.autoreset == "disabled":
            sim.reset(mask=sim.data.tensors["_ended"] != 0)


def played_steps(sim: Simulator, steps: int, seed: int) -> Iterator[tuple[str, Step]]:
    """Random play, as each moment's name and outputs."""
    for moment, resetting in random_play(sim, steps, seed):
        yield moment, sim.reset() if resetting else sim.step(sim.sample_actions())
