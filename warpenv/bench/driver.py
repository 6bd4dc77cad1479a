"""What the benchmark needs of an interface: a simulator, and a way to play recorded actions through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Autoreset, Simulator

Tape = Sequence[ActionDict]  # the actions of consecutive steps; the runner refills the same tensors


@dataclass
class Driver:
    """An interface that has been reset. `load` is not timed, and returns the function that is."""

    sim: Simulator
    load: Callable[[Tape], Callable[[], object]]
    autoreset: Autoreset | None = None  # the mode that the timed loop amounts to, where it resets by itself


def tape_player(step: Callable[[Any], object], tape: Sequence[Any]) -> Callable[[], object]:
    """Steps through the tape, holding each result until the next has come, as a user's loop does."""

    def play() -> object:
        result = None
        for actions in tape:
            result = step(actions)
        return result

    return play
