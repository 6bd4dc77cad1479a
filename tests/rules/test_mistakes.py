"""What a newcomer gets wrong is refused, or raises, with their own line and what to do. None shows C++."""

import re
import textwrap

import pytest

import warpenv
from tests.rules.modules import module_of
from warpenv.errors import KernelError, RulesError

GAME = """
import math
import random

import numpy as np

import warpenv
from warpenv import Constant, Environment, Group, Parameter, Size, Spec, State
from warpenv.schema import And, Continuous, Discrete, DiscreteExclusive, Set

PRICES = {{0: 1.5, 1: 2.5}}
WALLS = np.zeros(4, int)


def factorial(n):
    return 1 if n <= 1 else n * factorial(n - 1)


class Game(Environment):
    num_players: Size = 4
    width: int = 5

    def declare(self):
        sees = And({{"place": Continuous(2), "near": Set(Continuous(1), 2), "kind": DiscreteExclusive(3)}})
        fields = {{"place": State(int, "players", 2), "energy": State(float, "players"), "pot": State(int)}}
        fields |= {{"cost": Constant(float, value=[1, 2]), "case": Parameter(int)}}
        fields |= {{"bytes": State(np.uint8, 2)}}
        return Spec(groups={{"players": Group(self.num_players, sees, Discrete(3))}}, fields=fields)

    def reset(self):
        self.place[:] = self.energy[:] = self.pot = self.bytes[:] = 0

    def step(self):
{step}

    def observe(self):
{observe}
"""
CPP = re.compile(r"g\+\+|nvcc|::|\.cuh?\b|\.cpp\b|template|env\.")

# The line that is at fault ends in `# here`.
IN_STEP = {
    "eaten = []\neaten.append(self.pot)  # here": "np.zeros, and keep a count",
    "seen = {}  # here": "use a tuple or an array",
    "self.energy[0] = PRICES[self.pot]  # here": "use a tuple or an array",
    "hands = [0] * 4\nhands[self.pot] = 1  # here": "make an array with np.zeros",
    "total = self.energy[self.energy > 0].sum()  # here": "np.where(mask, a, 0)",
    "board = np.zeros(self.width)  # here": "annotate it as Size",
    "total = self.energy[: self.pot].sum()  # here": "a[i : i + 3]",
    "(alive,) = np.nonzero(self.energy)  # here": "use np.where(mask, a, b)",
    "rich = [e for e in self.energy if e > 1]  # here": "a mask beside them",
    "self.pot = factorial(self.pot)  # here": "write a loop",
    "self.pot = np.random.randint(3)  # here": "draw from self.random",
    "self.pot = random.randint(0, 3)  # here": "draw from self.random",
    "self.pot = self.random.randint(3)  # here": "integer",
    "self.score = 1  # here": '"score": State(',
    "self.pot = self.enrgy[0]  # here": "Did you mean energy?",
    "self.width += 1  # here": "copy it into a State field",
    "self.cost[0] = 2  # here": "declare it as State",
    "WALLS[self.pot] = 1  # here": "declare a State field",
    "self.pot = self.pot / 2  # here": "divide with //",
    "self.place += 0.5  # here": "declare it as float",
    "self.energy[self.pot / 2] = 1  # here": "divide with //",
    "for k in range(self.energy[0]):  # here\n    pass": "write int(",
    "for k in self.num_players:  # here\n    pass": "write range(",
    "for player in self.players:\n    self.energy[player] = 1  # here": "agent.index",
    "for player in self.players:\n    player.energy -= 1  # here": "self.energy[agent.index]",
    "self.players[0].alive = False  # here": "mortal=True",
    "self.players[0].action = 1  # here": "cannot be assigned",
    "self.players[0].obs.place = 1, 2  # here": "only in observe",
    "if self.energy > 0:  # here\n    pass": ".any() or .all()",
    "if self.energy.any:  # here\n    pass": "call it",
    "self.energy[:] = math.sqrt(self.energy)  # here": "use numpy's function",
    "self.energy[:] = max(self.energy, 0)  # here": "np.maximum",
    "self.energy[:] = self.place  # here": "shape (4, 2) into shape (4,)",
    "self.energy[4] = 1  # here": "index 4 is out of range for self.energy",
    "x, y, z = self.place[0]  # here": "3 names cannot take 2 values",
    "self.place[0] = (1, 2) - (self.pot, 1)  # here": "np.array(",
    "self.pot = (self.energy[0] > 0) + (self.energy[1] > 0)  # here": "int(a) + b",
    "rows = [self.place[k] for k in range(4)]\nself.place[0] = 1\nself.pot = rows[0][0]  # here": ".copy()",
    "self.pot == 1  # here": "write one =",
    "best = None\nfor k in range(4):\n    best = k  # here\nself.pot = best": "such as -1",
    "self.pot = totl  # here": "'totl' is not defined",
    "try:  # here\n    pass\nexcept IndexError:\n    pass": "test for the case with `if`",
    "breakpoint()  # here": "interpret=True",
    "return self.energy, False  # here": "give rewards as agent.reward",
    "old = self.energy\nself.energy = old + 1\nself.pot = int(old[0])  # here": ".copy()",
    "row = self.place[0] if self.pot else self.place[1]\nrow[0] = 1  # here": "keep an index",
    "for k in warpenv.parallel(range(4)):\n    if self.energy[k]:\n        break  # here": "can end the loop",
}
IN_OBSERVE = {
    "self.pot += 1  # here": "do this in step",
    "self.players[0].obs.place = self.players[0].action, 0  # here": "keep what you need of it in a State",
    "self.players[0].obs = 1, 2  # here": "assign to each of",
    "self.players[0].obs.plase = 1, 2  # here": "Did you mean place?",
    "self.players[0].obs.place = 1, 2, 3  # here": "shape (3,) into shape (2,)",
    "self.players[0].obs.near = self.energy[:2]  # here": ".append(",
    "self.players[0].mask[0] = False  # here": "masked=True",
    "return self.place  # here": "agent.obs in observe",
}
AS_THEY_RUN = {
    "self.energy[self.pot + 4] = 1  # here": "index 4 is out of",
    "self.energy[self.pot - 5] += 1  # here": "index -5 is out of",
    "self.players[self.pot + 7].reward = 1  # here": "index 7 is out of range for self.players",
    "self.pot = 7 // self.pot  # here": "by zero",
    "self.place[:] = 7 % self.place  # here": "by zero",
    "self.energy[0] = 1.5 / self.pot  # here": "by zero",
    "self.bytes[0] = self.pot + 300  # here": "uint8",
    "assert self.pot > 0, 'the pot is empty'  # here": "the pot is empty",
    "self.pot = self.random.integer(self.pot)  # here": "empty range",
    "self.pot = self.random.choice(self.energy > 0)  # here": "no true cell",
}
COMPILED_ONLY = {  # CPython raises another error for these, or none
    "if self.pot:\n    prize = 1\nself.pot = prize  # here": "prize is used before it is assigned",
    "self.energy[:3] = self.energy[self.pot - 1 : self.pot + 2]  # here": "pad the array",
    "self.pot = min(k for k in range(4) if self.energy[k])  # here": "default=",
    "if not self.pot:\n    raise ValueError(f'a pot of {self.pot}')  # here": "Error: a pot of {self.pot}",
}
OBSERVING = {
    "for k in range(3):\n    self.players[0].obs.near.append(k)  # here": "is full; the Set holds 2",
    "self.players[0].obs.kind = self.pot + 3  # here": "a choice from 0 to 2",
}


def game(folder, step="pass", observe="pass"):
    """The class, and the `file:line` of each line that is marked."""
    text = GAME.format(step=textwrap.indent(step, " " * 8), observe=textwrap.indent(observe, " " * 8))
    module = module_of(folder, text)
    marked = [number for number, line in enumerate(text.split("\n"), 1) if line.endswith("# here")]
    return module.Game, [(module.__file__, number) for number in marked]


@pytest.mark.parametrize(
    ("method", "code", "advice"),
    [("step", *each) for each in IN_STEP.items()] + [("observe", *each) for each in IN_OBSERVE.items()],
)
def test_it_is_refused_with_its_line_and_a_remedy(tmp_path, method, code, advice):
    env, [(file, line)] = game(tmp_path, **{method: code})
    with pytest.raises(RulesError) as refusal:
        warpenv.make(env, device="cpu")
    message = str(refusal.value)
    assert re.search(rf'File "{re.escape(file)}", line {line}, in {method}\n.*# here\n +\^+\n', message)
    assert advice in message.splitlines()[-1]
    assert not CPP.search(message.replace(file, ""))


def test_the_caret_is_under_what_is_wrong(tmp_path):
    env, _ = game(tmp_path, "é = 1 + self.enrgy[0] * 2")
    with pytest.raises(RulesError, match=r"\n    é = 1 \+ self.enrgy\[0\] \* 2\n {12}\^{10}\n"):
        warpenv.make(env, device="cpu")


def by_case(codes, first=0):
    return "\n".join(
        f"if self.case == {k}:\n{textwrap.indent(code, '    ')}" for k, code in enumerate(codes, first)
    )


@pytest.mark.parametrize("interpret", [False, True])
def test_a_fault_names_its_line_and_replica(tmp_path, interpret, back_end):
    stepping = AS_THEY_RUN if interpret else AS_THEY_RUN | COMPILED_ONLY
    env, places = game(tmp_path, by_case(stepping), by_case(OBSERVING, len(stepping)))
    sim = warpenv.make(env, 3, "cpu" if interpret else back_end, interpret=interpret)
    for case, (told, (file, line)) in enumerate(zip((stepping | OBSERVING).values(), places, strict=True)):
        sim.data["case"] = -1
        sim.reset(seed=0)
        sim.data["case"][1] = case
        with pytest.raises(KernelError, match=rf"^{re.escape(file)}:{line}: .*{re.escape(told)}.*replica 1"):
            sim.step(sim.sample_actions())
            sim.check_errors()


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("def observe(self)", "def observation(self)", "has no method observe"),
        ("def step(self)", "def step(self, actions)", r"\.py:\d+: step takes only self.*agent\.action"),
        ('"pot": State', '"random": State', "cannot be called 'random'"),
    ],
)
def test_a_class_of_the_wrong_form_is_refused(tmp_path, old, new, told):
    module = module_of(tmp_path, GAME.format(step="        pass", observe="        pass").replace(old, new))
    with pytest.raises(ValueError, match=told):
        warpenv.make(module.Game, device="cpu")
