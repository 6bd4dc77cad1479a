"""The run of random play that every check follows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from warpenv.declare.environment import INT_MAX
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step


def say_nothing(moment: str) -> None:
    """The default for whatever reports progress."""


@dataclass(frozen=True)
class RandomPlay:
    """A reset and then `num_steps` steps on sampled actions. `announce` hears of each before it happens."""

    num_steps: int
    seed: int
    announce: Callable[[str], None] = say_nothing

    def moments(self, sim: Simulator) -> Iterator[tuple[str, bool]]:
        """Yield a moment's name and whether it is a reset; the caller then makes that reset, or one step.

        Episodes may outlast the run, so all are truncated shortly before its end.
        """
        # The limit that it was made with, since a play that was abandoned may have left another.
        limit = int(sim.spec.fields["max_episode_steps"].value or INT_MAX)
        truncating_step = self.num_steps - self.num_steps // 8
        _set_time_limit(sim, limit)
        self.announce("at reset")
        sim.reset(seed=self.seed)
        yield "at reset", True
        for step in range(1, self.num_steps + 1):
            if step == truncating_step:
                _set_time_limit(sim, 1)
            moment = f"in step {step}"
            self.announce(moment)
            yield moment, False
            _set_time_limit(sim, limit)
            if sim.autoreset == "disabled":
                sim.reset(mask=sim.ended)

    def steps(self, sim: Simulator) -> Iterator[tuple[str, Step]]:
        """Play, and yield each moment's name and outputs."""
        for moment, resetting in self.moments(sim):
            yield moment, sim.reset() if resetting else sim.step(sim.sample_actions())

    def run(self, sim: Simulator) -> None:
        """Play to the end."""
        for _ in self.steps(sim):
            pass


def _set_time_limit(sim: Simulator, limit: int) -> None:
    """In the kernel's memory alone: an assignment to the setting would also redo what `declare()` derives."""
    sim.data.tensors["max_episode_steps"].fill_(limit)
