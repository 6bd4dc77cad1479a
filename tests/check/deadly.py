"""An environment that kills or hangs its process in the way that its setting names."""

from pathlib import Path

from tests.check.broken import faults_of
from warpenv import Environment, Group, Parameter, Spec, State
from warpenv.schema import Continuous, Discrete

SOURCE = Path(__file__).with_suffix(".cu")
FAULTS = faults_of(SOURCE)


class Deadly(Environment):
    fault: int = 0

    def declare(self):
        return Spec(
            source=SOURCE,
            groups={"solo": Group(1, Continuous(1), Discrete(2))},
            fields={"x": State(int), "zero": State(int), "visits": Parameter(int)},
            team_size=1,
        )
