"""An environment that makes the mistake that its setting names."""

import re
from pathlib import Path

from warpenv import Environment, Group, Scratch, Size, Spec, State
from warpenv.schema import And, Continuous, Discrete, DiscreteExclusive, Set

SOURCE = Path(__file__).with_suffix(".cu")


def faults_of(source):
    """The names in a kernel's `enum Fault`, in order."""
    return re.findall(r"\w+", re.search(r"enum Fault \{(.*?)\}", source.read_text(), re.DOTALL)[1])


def line_of(comment, source=SOURCE):
    """`broken.cu:N:` for the line that ends in this comment."""
    lines = enumerate(source.read_text().splitlines(), 1)
    return f"{source.name}:{next(number for number, line in lines if line.endswith(f'// {comment}'))}:"


FAULTS = faults_of(SOURCE)


class Broken(Environment):
    num_herders: Size = 32
    fault: int = 0

    def declare(self):
        sees = And(
            {
                "time": Continuous(1),
                "silence": Continuous(2),
                "position": Continuous(2),
                "side": DiscreteExclusive(2),
                "sheep": Set(And({"distance": Continuous(1), "size": Continuous(1)}), 2),
            }
        )
        return Spec(
            source=SOURCE,
            groups={
                "herders": Group(self.num_herders, sees, Discrete(3), masked=True),
                "dog": Group(1, Continuous(1), Discrete(2), bounds=(0, 4)),
            },
            fields={
                "place": State(int, "herders"),
                "tally": State(int, 2),
                "effort": Scratch(float, "herders"),
                **{name: State(int) for name in ("moves", "seen", "someone_moved")},
            },
            global_state=Continuous(1),
        )


def reference(env, data, actions):
    place = (data["place"] + actions["herders"]) % 10
    return {
        "place": place,
        "moves": data["moves"] + env.num_herders,
        "reward": {"herders": place, "dog": actions["herders"].sum()},
        "terminated": data["t"] + 1 == 9,
    }
