"""Which loops run in parallel, which team plays them, and that a whole team gets Python's result."""

import re
import textwrap

import pytest

from tests.rules.comparing import assert_compiled_equals_interpreted
from tests.rules.modules import module_of
from warpenv.check import examine
from warpenv.check.findings import CHECKS
from warpenv.rules.specs import compiled_spec

GAME = """
import numpy as np

import warpenv
from warpenv import Environment, Group, Size, Spec, State
from warpenv.schema import Continuous, Discrete


class Game(Environment):
    n: Size = 100

    def declare(self):
        fields = {{"a": State(int, "n"), "b": State(int, "n"), "x": State(float, "n")}}
        fields |= {{"grid": State(int, "n", 9), "count": State(int), "found": State(bool)}}
        group = Group(self.n, Continuous(1), Discrete(3))
        return Spec(groups={{"agents": group}}, fields=fields, metrics=["sum"], team_size={team_size})

    def reset(self):
        self.a[:] = self.random.integer(self.n, size=self.n)
        self.b[:] = self.x[:] = self.grid[:] = self.count = self.found = 0

    def observe(self):
        pass

    def step(self):
        n, total, best = self.n, 0, -1
{step}
        self.count += total + best
"""
PARALLEL = [
    "for i in range(n):\n    self.b[i] = self.a[i - 1] + self.a[self.a[i]]",
    "for i in range(n // 2):\n    self.b[2 * i] = self.b[2 * i + 1] + i",
    "for i in range(n - 1):\n    self.b[i] = self.b[n - 1] + 1",
    "for i in range(self.a[0]):\n    self.b[i] += 1",
    "for i in range(n):\n    for j in range(9):\n        self.grid[i, j] += i * j",
    "for i in range(25):\n    for plane in range(4):\n        self.b[25 * plane + i] += i",
    "for i in range(25):\n    for k in range(4):\n        self.b.reshape(-1, 5, 5).reshape(-1, 25)[k, i] = i",
    "for i in range(n):\n    self.grid[i, self.a[i] % 9] = self.grid[i].sum() + 1",
    "for i in range(n):\n    total += self.a[i]\n    best = max(best, self.a[i])\n    self.metrics.sum -= 1",
    "for i in range(n):\n    self.b[self.a[i]] += 2",
    "for i in range(n):\n    if self.a[i] != 7:\n        continue\n    self.found = True",
    "for i in range(n):\n    self.b[i] = total\n    total += 3",
    "for i in range(n):\n    self.x[i] = self.random.uniform()",
    "for agent in self.agents:\n    if agent.action:\n        agent.reward = self.random.uniform()",
    "for i in range(n):\n    own = np.sort(self.grid[i] - self.a[:9])\n    self.b[i] = own[1]",
    "for i in warpenv.parallel(self.random.permutation(n)):\n    self.b[i] = self.random.integer(9)",
    "for i, j, k in warpenv.parallel(np.ndindex(4, 3, 2)):\n"
    "    self.grid[3 * i + k, j] = self.random.integer(9) + j // 2",
]
IN_ORDER = {
    "for i in range(1, n):\n    self.b[i] = 1\n    self.a[i] = self.b[i - 1]": (
        "in self.b",
        "b[i] = 1",
        "b[i - 1]",
    ),
    "for i in range(n):\n    self.b[self.a[i]] = i": ("two rounds may write", "= i"),
    "for i in range(26):\n    for plane in range(3):\n        self.b[25 * plane + i] = i": (
        "two rounds",
        "= i",
    ),
    "for i in range(25):\n    for k in range(3):\n        self.b[25 * k + i] = self.b[25 * k + i + 1]": (
        "self.b",
    ),
    "for i in range(n):\n    self.x[self.a[i]] += 0.1": ("in self.x", "+= 0.1"),
    "for i in range(n):\n    total += self.a[i]\n    self.b[i] = total": (
        "left in total",
        "total +=",
        "= total",
    ),
    "for i in range(n):\n    self.b[i] = 5\n    if self.a[i] == 7:\n        break": (
        "can end the loop",
        "break",
    ),
    "for i in range(n):\n    if self.a[i] % 2:\n        self.x[i] = self.random.normal()": ("size=",),
    "while total < 50:\n    total += self.a[total] + 1\n    self.b[:] += total": ("`while`",),
}


def game(folder, step, team_size=None):
    return module_of(folder, GAME.format(step=textwrap.indent(step, " " * 8), team_size=team_size)).Game


def step_code(spec):
    return re.search(r"bool step.*?\n}\n", spec.code, re.DOTALL)[0]


@pytest.mark.parametrize("loop", PARALLEL)
def test_a_loop_whose_order_cannot_matter_is_a_phase(tmp_path, loop):
    spec = compiled_spec(game(tmp_path, loop, 32)())
    assert spec.loops_in_order == ()
    assert re.search(r"team\.each|team\.fold|each_cell", step_code(spec))


@pytest.mark.parametrize(("loop", "told"), IN_ORDER.items())
def test_any_other_is_listed_with_the_lines_that_make_it_so(tmp_path, loop, told):
    (note,) = compiled_spec(game(tmp_path, loop)()).loops_in_order
    heading, *reasons = note.splitlines()
    assert heading.endswith(loop.splitlines()[0])
    assert all(any(words in line for line in reasons) for words in told)


def test_a_team_of_two_warps_gets_python_s_result(tmp_path, back_end):
    assert_compiled_equals_interpreted(
        game(tmp_path, "\n".join([*PARALLEL, *IN_ORDER]), 64), back_end, steps=2
    )


def test_a_flat_view_of_an_array_needs_no_division(tmp_path):
    step = "self.b[:] = self.a.reshape(4, 5, 5).ravel() + self.grid.ravel()[:100]"
    assert not re.search(r" [/%] \d", step_code(compiled_spec(game(tmp_path, step, 32)())))


def test_the_team_follows_the_share_of_parallel_work(tmp_path):
    serial = "for i in range(1, n):\n    self.x[i] = np.sin(self.x[i - 1]) + self.a[i]"
    assert compiled_spec(game(tmp_path, serial)()).team_size == 1
    assert compiled_spec(game(tmp_path, serial.replace("x[i - 1]", "x[i]"))()).team_size == 128


def test_the_race_check_tests_a_loop_that_is_vouched_for(tmp_path):
    env = game(tmp_path, "for i in warpenv.parallel(range(1, n)):\n    self.a[i] = self.a[i - 1]")
    report = examine(env, steps=2, n=6, skip=set(CHECKS) - {"races"})
    (mistake,) = report.mistakes
    assert re.search(r"another item.*\n.*\.py:\d+: self.a\[i\] = self.a\[i - 1\]", mistake.message)


def test_the_kernel_does_not_grow_with_the_arrays(tmp_path):
    env = game(
        tmp_path, "\n".join([*PARALLEL, *IN_ORDER, "self.x[:] = np.cumsum(np.sort(self.x) @ np.eye(n))"])
    )
    small, large = (compiled_spec(env(n=n)).code.count("\n") for n in (1000, 4000))
    assert small == large
