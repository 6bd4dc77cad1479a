"""Each problem exposes one mistake that a trainer can make, and has a known best return."""

import pytest
import torch
from torch import nn

from tests.train.toys import ALONE, Dial, Game, greedy_returns, trained, trainer_for, weights_of
from warpenv.train import Inputs


def first_value(trainer):
    obs = trainer.sim.reset(seed=1).obs["pair"].flatten(0, 1)
    with torch.no_grad():
        return trainer.policies["pair"].value(Inputs(obs, obs[:, 0].long())).mean().item()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"length": 1}, 1),
        ({"length": 99, "max_episode_steps": 1}, 2),  # 1 / (1 - γ)
        ({"length": 1, "max_episode_steps": 1}, 1),
        ({"length": 10**6, "period": 5}, 2),  # rollouts end on forced steps, which keep their discount
    ],
)
def test_time_limits_bootstrap_and_terminations_do_not(device, settings, expected):
    trainer = trained(
        Game(wage=1, clock=0, **settings), device, gamma=0.5, iterations=40, normalise_values=False
    )
    assert first_value(trainer) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(
    "num_envs", [2, 32]
)  # 2: as many replicas as agents, so a transpose would pass unseen
def test_each_agent_learns_its_own_cue(device, num_envs):
    trainer = trained(Game(match=1), device, num_envs=num_envs, rollout_length=128 // num_envs, gamma=0.5)
    assert (greedy_returns(trainer)["pair"] == 4).all()


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "a2c"},
        {"shared_trunk": True, "activation": "relu"},
        {"central_critic": True},
        {"speed": {"precision": "bfloat16"}},
    ],
)
def test_the_variants_learn(device, options):
    assert (greedy_returns(trained(Game(match=1), device, gamma=0.5, **options))["pair"] == 4).all()


def test_an_embedding_tells_the_agents_apart(device):
    assert (greedy_returns(trained(Game(own_index=1), device, agent_embedding=4))["pair"] == 4).all()


@pytest.mark.parametrize("period", [1, 10])
def test_a_reward_later_than_one_rollout_is_learned(device, period):
    env = Game(length=10, bribe=0.3, prize=1, period=period, forbid_two=True)
    # The entropy keeps both openings in play until the critic has carried the prize back to the first.
    options = {"entropy_weight": 0.3, "normalise_advantages": False, "gamma": 1, "learning_rate": [0.02, 0]}
    trainer = trained(env, device, rollout_length=3, iterations=120, epochs=1, **options)
    assert (greedy_returns(trainer)["pair"] == 1).all()


def test_opposed_groups_each_find_their_optimum(device):
    trainer = trained(Game(stake=1), device, groups={}, gamma=0.5)
    step = trainer.sim.reset(seed=1)
    assert (trainer.policies["pair"].play(step, greedy=True) == 1).all()
    assert (trainer.policies["rival"].play(step, greedy=True) == 2).all()


def test_masks_hold_in_training_and_evaluation(device):
    trainer = trainer_for(Game(forbid_two=True, period=2, dies_at=2), device)
    policy = trainer.policies["pair"]
    policy.model.actor_head.bias.data[2] = 1e4
    trainer.iterate()
    assert not trainer.rollout.storage.illegal["pair"].any()
    for step in trainer.rollout.storage.out:
        for greedy in True, False:
            assert step.action_mask["pair"].gather(2, policy.play(step, greedy)[..., None]).all()


def test_branches_and_ranges_are_learned_together(device):
    trainer = trained(Dial(), device, iterations=40, rollout_length=4, learning_rate=[0.02, 0])
    assert greedy_returns(trainer)["agent"].min() > 1.9


def test_a_central_critic_explains_what_the_actor_cannot_see(device):
    explained = [
        list(trainer_for(Dial(jackpot=100), device, iterations=10, central_critic=central))[-1][
            "explained_variance/agent"
        ]
        for central in (True, False)
    ]
    assert explained[0] > 0.9 and explained[1] < 0.1


class Linear(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.actor, self.critic = (nn.Linear(spec.observation.size, n) for n in (spec.outputs, 1))

    def forward(self, inputs):
        return self.actor(inputs.obs), self.critic(inputs.obs)


def play_two(step):
    return torch.full_like(step.reward["rival"], 2, dtype=torch.int64)


def test_a_users_model_learns_against_a_script(device):
    groups = {
        "pair": {"model": f"{__name__}:Linear"},
        "rival": {"mode": "scripted", "script": f"{__name__}:play_two"},
    }
    trainer = trained(Game(stake=1), device, groups=groups, gamma=0.5, learning_rate=0.2)
    assert isinstance(trainer.policies["pair"].model, Linear)
    assert trainer.episode_means()["return/pair"] == pytest.approx(
        0, abs=0.2
    )  # it wins back what the script takes


@pytest.mark.parametrize(
    ("rival", "expected"), [({"mode": "constant", "action": 2}, 4), ({"mode": "random"}, 4 / 3)]
)
def test_fixed_players(device, rival, expected):
    trainer = trained(
        Game(stake=1, period=99, forbid_two=True),
        device,
        iterations=5,
        learning_rate=0,
        groups={"rival": rival},
    )
    assert trainer.episode_means()["return/rival"] == pytest.approx(expected - 0.5, abs=0.4)


def test_a_loaded_group_plays_and_stays_frozen(device, tmp_path):
    source = trained(Game(stake=1), device, groups={}, gamma=0.5, iterations=10)
    source.checkpoint().save(tmp_path / "source.safetensors")
    rival = {
        "mode": "frozen",
        "load": tmp_path / "source.safetensors",
        "hidden": [3],
    }  # the file's network holds
    trainer = trained(Game(stake=1), device, groups={"rival": rival}, iterations=5)
    torch.testing.assert_close(trainer.policies["rival"].state_dict(), source.policies["rival"].state_dict())
    assert list(trainer.learners) == ["pair"] and trainer.episode_means()["return/pair"] < 0.2


def test_schedules_run_from_start_to_end():
    trainer = trainer_for(Game(), iterations=4, learning_rate=[0.4, 0], entropy_weight=[1, 0, 2])
    learner = trainer.learners["pair"]
    seen = [
        value.item() for _ in trainer for value in (learner.optimiser.learning_rate, learner.entropy_weight)
    ]
    assert seen == pytest.approx([0.4, 1, 0.3, 0.5, 0.2, 0, 0.1, 1])


def test_a_seed_fixes_the_run_whatever_else_draws():
    first, before = trainer_for(Game(match=1), iterations=3), torch.get_rng_state()
    first.iterate()
    assert torch.get_rng_state().equal(before)
    torch.rand(5)
    list(first)
    assert weights_of(first).equal(weights_of(trained(Game(match=1), iterations=3)))
    assert not weights_of(first).equal(weights_of(trained(Game(match=1), iterations=3, seed=1)))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"rivals": {}}, r"no group \['rivals'\]"),
        ({"rival": {"epoch": 1}}, "in the group 'rival': unknown setting 'epoch'"),
        ({"rival": {"mode": "constant", "action": 3}}, "choices 0 to 2, got 3"),
        ({"rival": {"mode": "scripted"}}, "go together"),
        ({"pair": {"model": "nowhere:Model"}}, "cannot import 'nowhere:Model'"),
        ({"pair": {"minibatches": 513}}, "512 samples of 'pair'"),
        (ALONE | {"pair": {"mode": "random"}}, "no group is left"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        trainer_for(Game(), groups=groups)
