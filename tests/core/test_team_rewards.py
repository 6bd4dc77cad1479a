"""Rewards of the dead, and shaped rewards, as the simulator reports them."""

import pickle

import pytest
import torch

import warpenv
from tests.core.squad import SIZE, Squad
from warpenv import Group
from warpenv.schema import Continuous, Discrete


@pytest.mark.parametrize(
    ("dead_earn", "team_size"),
    [(True, 1), pytest.param(False, 32, marks=pytest.mark.slow)],
)
def test_who_is_paid_and_what_the_return_counts(back_end, dead_earn, team_size):
    sim = warpenv.make(Squad, 5, back_end, dead_earn=dead_earn, team_size=team_size)
    step = sim.reset(seed=0)
    assert not step.shaped_reward["squad"].any()
    total, dead_steps = 0, 0
    for count in range(14):
        t = count % 7 + 1
        was_alive = step.alive["squad"].cpu()
        step = sim.step(sim.sample_actions())
        paid = was_alive | dead_earn
        expected = (10.0 * t + torch.arange(SIZE)) * paid
        total = expected if t == 1 else total + expected
        assert torch.equal(step.reward["squad"].cpu(), expected)
        assert torch.equal(step.shaped_reward["squad"].cpu(), -float(t) * paid)
        assert torch.equal(step.episode["return"]["squad"].cpu(), total)
        assert not (step.agent_terminated["squad"].cpu() & ~was_alive).any()
        dead_steps += int((~was_alive).sum())
    assert dead_steps > 50


def test_shaped_rewards_reach_rollouts_and_copies():
    sim = warpenv.make(Squad, 2, "cpu")
    storage = sim.rollout_storage(2)
    sim.reset(seed=0, out=storage.out[0])
    for t in (1, 2):
        sim.step(sim.sample_actions(), out=storage.out[t])
    copy = pickle.loads(pickle.dumps(storage))
    assert copy.shaped_reward["squad"][:, 0, 0].tolist() == [0, -1, -2]
    assert copy.out[2].shaped_reward["squad"].eq(-2).all()
    assert warpenv.make("cartpole", 1, "cpu").reset().shaped_reward is None


class Leavers(warpenv.Environment):
    def declare(self):
        group = Group(3, Continuous(1), Discrete(40, 35), mortal=True, dead_choice=33)
        return warpenv.Spec(groups={"all": group})

    def reset(self):
        pass

    def step(self):
        self.all[1].alive = False

    def observe(self):
        pass


@pytest.mark.parametrize("interpret", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_dead_have_the_declared_choice(device, interpret):
    sim = warpenv.make(Leavers, 2, "cpu" if interpret else device, interpret=interpret)
    sim.reset(seed=0)
    mask = sim.step(sim.sample_actions()).action_mask["all"].cpu()
    assert mask[:, [0, 2]].all() and mask[0, 1].nonzero().flatten().tolist() == [33, 40 + 33]
    step = sim.step(torch.zeros(2, 3, 2, dtype=torch.int64, device=sim.device))
    assert step.illegal["all"].tolist() == [[False, True, False]] * 2


@pytest.mark.parametrize("choice", [-1, 3, 1.0])
def test_the_dead_cannot_have_a_choice_that_a_branch_lacks(choice):
    with pytest.raises(ValueError, match="dead_choice must be an int from 0 to 2"):
        Group(2, Continuous(1), Discrete(5, 3), mortal=True, dead_choice=choice)


def test_only_a_mortal_group_has_dead_to_pay():
    with pytest.raises(ValueError, match="dead_earn=True needs mortal=True"):
        Group(2, Continuous(1), Discrete(2), dead_earn=True)
