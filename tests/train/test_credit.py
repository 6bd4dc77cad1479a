"""Learners credit what the dead earn, and shaped rewards while they fade."""

import pytest
import torch

import warpenv
from tests.train.sacrifice import Sacrifice, share_that_leaves
from warpenv.train import DivergedError, Inputs, Trainer

ENVS = 32
# The prize is known only through the critic, so the policy must go on exploring until that has learned.
SHORT_ROLLOUTS = {
    "rollout_length": 2,
    "iterations": 150,
    "learning_rate": 0.01,
    "entropy_weight": [0.5, 0, 0],
}
FIVE_SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]


def trainer_for(env, device, seed=0, iterations=20, rollout_length=5, **settings):
    config = {"hidden": [16], "epochs": 2, "minibatches": 1, "learning_rate": 0.02, **settings}
    steps = {"rollout_length": rollout_length, "total_steps": iterations * ENVS * rollout_length}
    return Trainer(warpenv.make(env, ENVS, device), config | steps, seed)


def trained(*arguments, **settings):
    trainer = trainer_for(*arguments, **settings)
    list(trainer)
    return trainer


@pytest.mark.parametrize("seed", FIVE_SEEDS)
@pytest.mark.parametrize("dead_earn", [True, False])
def test_the_sacrifice_is_learned_only_if_the_dead_earn(device, dead_earn, seed):
    trainer = trained(Sacrifice(dead_earn=dead_earn), device, seed)
    assert share_that_leaves(trainer) == pytest.approx(float(dead_earn), abs=0.05)


@pytest.mark.parametrize("seed", FIVE_SEEDS)
@pytest.mark.parametrize("returns_at", [3, 10**6])
def test_the_sacrifice_is_learned_when_its_prize_is_in_a_later_rollout(device, returns_at, seed):
    trainer = trained(Sacrifice(returns_at=returns_at), device, seed, **SHORT_ROLLOUTS)
    assert share_that_leaves(trainer) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"memory": "gru"}, {"central_critic": True}])
def test_other_networks_learn_the_sacrifice(device, options):
    trainer = trained(Sacrifice(), device, **SHORT_ROLLOUTS, **options)
    assert share_that_leaves(trainer) > 0.95


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"length": 3}, 1.75),  # 1 + γ + γ²
        ({"length": 99, "max_episode_steps": 2}, 2),  # 1 / (1 - γ), by bootstrapping from the dead
        ({"length": 4, "returns_at": 2}, 1.875),
        ({"length": 3, "dead_earn": False}, 1),
    ],
)
def test_the_value_of_leaving_holds_the_discounted_wages_that_follow(device, settings, expected):
    env = Sacrifice(wage=1, prize=0, always_leaves=True, **settings)
    trainer = trained(env, device, iterations=60, gamma=0.5, normalise_values=False, learning_rate=[0.03, 0])
    obs = trainer.sim.reset(seed=1).obs["pair"][:, 0]
    with torch.no_grad():
        value = trainer.policies["pair"].value(Inputs(obs, torch.zeros_like(obs[:, 0]).long()))
    assert value.mean().item() == pytest.approx(expected, abs=0.05)


def test_shaping_fades_over_half_the_run_and_stays_out_of_the_return(device):
    trainer = trainer_for(Sacrifice(prize=1, bribe=8), device, iterations=8, learning_rate=0)
    experience, bonuses = trainer.rollout.experience["pair"], []
    for metrics in trainer:
        bonuses.append(experience.reward.max().item() - 1)
        assert metrics["return/pair"] == 1
    assert bonuses == [8, 6, 4, 2, 0, 0, 0, 0]


def test_a_shaped_reward_that_stays_decides_what_is_learned(device):
    assert share_that_leaves(trained(Sacrifice(bribe=20), device, shaping=1)) < 0.05
    assert share_that_leaves(trained(Sacrifice(bribe=20), device, shaping=0)) > 0.95


def test_a_shaped_reward_that_is_not_finite_is_named(device):
    trainer = trainer_for(Sacrifice(), device)
    trainer.sim.data.tensors["bribe"].fill_(torch.inf)
    with pytest.raises(DivergedError, match=r"shaped reward is (inf|nan) for group 'pair'"):
        trainer.iterate()


def test_shaping_is_refused_where_nothing_is_shaped():
    with pytest.raises(ValueError, match=r"shaping would have no effect.*shaped=True"):
        trainer_for("cartpole", "cpu", shaping=[1, 0])
