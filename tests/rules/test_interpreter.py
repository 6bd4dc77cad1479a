"""The interpreter does all that the engine does around the rules, with no compiler."""

import sys

import numpy as np
import pytest
import torch

import warpenv
from warpenv import Environment, Group, Spec, State
from warpenv.check.values import Difference, values_of
from warpenv.errors import KernelError
from warpenv.runtime.backends import compilers
from warpenv.schema import Continuous, Discrete, Grid, Ranges


class Pond(Environment):
    """It uses pools, deaths and spawns, masks, both kinds of action, metrics and both ways to end."""

    bite: float = 1.0
    max_episode_steps: int | None = 5

    def declare(self):
        does = {"dive": Discrete(3, 2), "swim": Ranges(-1, 2)}
        return Spec(
            groups={
                "fish": Group(
                    4, {"near": Continuous(2), "map": Grid(2, 1, 2)}, does, masked=True, mortal=True
                ),
                "birds": Group(2, Continuous(1), Discrete(4), mortal=True, dead_earn=True, shaped=True),
            },
            fields={"depth": State(int, "fish", pool=[[0, 1, 2, 3], [3, 3, 0, 0], [1, 1, 1, 1]])},
            metrics=["dives"],
            global_state=Continuous(1),
        )

    def reset(self):
        self.depth[0] += self.random.integer(3)

    def step(self):
        self.depth += self.fish.action.dive[:, 0]
        self.metrics.dives += self.fish.action.dive.sum()
        for agent in self.everyone:
            agent.reward = self.bite + agent.id
            agent.alive = self.random.bernoulli(0.7)
        self.fish.reward += self.fish.action.swim
        self.birds.shaped_reward = self.birds.action
        return self.random.bernoulli(0.15)

    def observe(self):
        for fish in self.fish:
            fish.obs.near = self.depth[fish.index], self.t
            fish.obs.map = self.t + np.arange(4).reshape(2, 1, 2)
            fish.mask.dive[0][self.depth[fish.index] % 3] = False
        self.birds.obs = self.random.integer(9)
        self.global_state = self.depth.sum()


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_whole_episodes_equal_the_engine_s(autoreset, device):
    sims = [
        warpenv.make(Pond, 5, where, autoreset, stack=3, interpret=where == "auto")
        for where in ("auto", device)
    ]

    def assert_alike(call):
        ours, theirs = (values_of(sim, call(sim)) for sim in sims)
        assert not Difference.between(ours, theirs).describe(0)

    assert_alike(lambda sim: sim.reset(seed=3))
    for t in range(14):
        sampled, also_sampled = (sim.named_actions(sim.sample_actions()) for sim in sims)
        assert all(
            torch.equal(sampled["fish"][key], also_sampled["fish"][key].cpu()) for key in ("dive", "swim")
        )
        sampled["fish"]["dive"][:, 0, 0] = t % 3  # sometimes forbidden
        sampled["fish"]["swim"][:, 1] *= 3  # sometimes out of range
        assert_alike(lambda sim, actions=sampled: sim.step(actions))
        if t == 6:
            assert_alike(lambda sim: sim.observe())
            for sim in sims:
                sim.data["bite"] = 2.5
        if autoreset == "disabled" or t == 9:
            assert_alike(lambda sim, t=t: sim.reset(mask=sim.ended.cpu() | (torch.arange(5) == t)))


def test_bad_actions_are_refused_in_the_engine_s_words():
    for interpret in (False, True):
        sim = warpenv.make(Pond, 5, "cpu", "disabled", stack=3, interpret=interpret)
        sim.reset(seed=0)
        actions = sim.sample_actions()
        actions["birds"][3, 1] = 4
        with pytest.raises(KernelError, match=r"'birds', replica 3, agent 1: action 4 is out of range"):
            sim.step(actions)
        assert sim.data["t"].tolist() == [0] * 5
        with pytest.raises(KernelError, match="stepped after its episode had ended"):
            for _ in range(6):
                sim.step(sim.sample_actions())


class Stopping(Pond):
    def step(self):
        notes = {"any Python": [self.t]}
        breakpoint()
        return self.depth[len(notes) + 3]


def test_it_needs_no_compiler_and_a_debugger_stops_in_the_rules(monkeypatch):
    stopped = []
    monkeypatch.setattr(compilers, "host_compiler", lambda: pytest.fail("a compiler was looked for"))
    monkeypatch.setattr(sys, "breakpointhook", lambda: stopped.append(dict(sys._getframe(1).f_locals)))
    sim = warpenv.make(Stopping, interpret=True)
    out = sim.reset(seed=0)
    with pytest.raises(IndexError) as raised:
        sim.step(sim.sample_actions(), out=out)
    assert stopped[0]["notes"] == {"any Python": [1]} and "depth" in dir(stopped[0]["self"])
    assert "step" in [entry.name for entry in raised.traceback[-2:]]


def test_rules_in_cpp_cannot_be_interpreted():
    with pytest.raises(ValueError, match=r"CartPole are in C\+\+"):
        warpenv.make("cartpole", interpret=True)
