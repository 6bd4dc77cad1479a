"""Which of a phase's loops is left for a CPU to vectorise."""

import re

import numpy as np
import pytest

from tests.rules.comparing import assert_compiled_equals_interpreted
from warpenv import Environment, Group, Size, Spec, State
from warpenv.rules.specs import compiled_spec
from warpenv.schema import Continuous, Discrete


class Shares(Environment):
    num_agents: Size = 12

    def declare(self):
        groups = {"agents": Group(self.num_agents, Continuous(24), Discrete(3))}
        return Spec(groups=groups, fields={"counts": State(int, "agents", 24)}, team_size=32)

    def reset(self):
        self.counts = self.random.integer(1, 9, size=self.counts.shape)

    def step(self):
        self.counts[:, 0] += self.agents.action

    def observe(self):
        for agent in self.agents:
            agent.obs = self.counts[agent.index] / np.sum(self.counts[agent.index])


@pytest.mark.parametrize(("agents", "unrolled"), [(12, False), (64, True)])
def test_long_rows_of_few_items_stay_loops(agents, unrolled):
    code = compiled_spec(Shares(num_agents=agents)).code.partition("void observe")[2]
    assert f"team.each({agents}," in code
    assert bool(re.search(r"WARPENV_UNROLL for .* < 24;", code)) == unrolled


@pytest.mark.slow
def test_they_give_python_s_result(back_end):
    assert_compiled_equals_interpreted(Shares, back_end, steps=2)
