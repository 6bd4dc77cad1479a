"""One recurrent policy keeps apart the memories of the simulators that it plays."""

import copy
import dataclasses
import gc

import pytest
import torch

import warpenv
from tests.train.recall import Recall
from tests.train.toys import trainer_for
from warpenv.adapters.group import GroupVectorEnv

ENV = Recall(length=6, forced_at=-1, watched=True)


@pytest.fixture
def policy(device):
    return trainer_for(ENV, device, memory="gru").policies["pair"]


def episode(policy, seed, shown=lambda step: step):
    """Yields the probabilities and values of each step, in a simulator of its own."""
    sim = warpenv.make(ENV, 8, policy.device)
    step = sim.reset(seed=seed)
    for _ in range(5):
        seen = policy.assess(shown(step), greedy=True)
        yield seen.probabilities, seen.value
        step = sim.step(sim.sample_actions())


@pytest.mark.parametrize("shown", [lambda step: step, copy.deepcopy, dataclasses.replace])
def test_taking_turns_changes_nothing(policy, shown):
    alone = [list(episode(policy, seed)) for seed in (0, 1)]
    in_turns = list(zip(episode(policy, 0, shown), episode(policy, 1, shown), strict=True))
    torch.testing.assert_close(in_turns, list(zip(*alone, strict=True)), atol=0, rtol=0)


def test_two_adapters_can_share_an_opponent(policy):
    def steps(seed):
        seen = []

        def opponent(step):
            seen.append(policy.assess(step, greedy=True))
            return seen[-1].action

        envs = GroupVectorEnv(ENV, "watcher", {"pair": opponent}, 8, device=policy.device)
        envs.reset(seed=seed)
        for _ in range(4):
            envs.step([0] * 8)
            yield seen[-1].probabilities

    alone = list(steps(0))
    beside_another = [own for own, _ in zip(steps(0), steps(100), strict=True)]
    torch.testing.assert_close(beside_another, alone, atol=0, rtol=0)


def test_a_step_belongs_to_the_simulator_that_wrote_it_last():
    first, second = (warpenv.make(ENV, 8, "cpu") for _ in range(2))
    step, origin = first.reset(), second.reset().origin
    assert step.origin != origin
    assert second.observe(out=step).origin == origin


def test_the_memory_of_a_simulator_that_is_gone_is_freed(policy):
    list(episode(policy, 0))
    gc.collect()
    list(episode(policy, 1))
    assert len(policy._followers) == 1
