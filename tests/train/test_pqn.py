"""PQN and its mixers, against the papers' formulas and on problems with known answers."""

import itertools

import pytest
import torch

from tests.train.recall import Recall
from tests.train.sacrifice import Sacrifice, share_that_leaves
from tests.train.toys import ALONE, Game, greedy_returns
from tests.train.value_toys import Churn, Tables, greedy_return, make_trainer, train_fully
from warpenv.schema import Continuous
from warpenv.train import Inputs
from warpenv.train.algorithms import on_rollouts
from warpenv.train.heads import ActionValues
from warpenv.train.mixers import QMIX

SMALL = {"algorithm": "pqn", "hidden": [16], "epochs": 2, "minibatches": 2, "learning_rate": [0.02, 0]}
# As in the QMIX paper, every joint action is tried equally often, so the targets must not follow the play.
UNIFORM = SMALL | {"epsilon": 1, "q_lambda": 0, "iterations": 40}
FIVE_SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]
GAMMA, LAMBDA = 0.9, 0.6


def test_epsilon_greedy_spreads_epsilon_over_each_branchs_allowed_choices():
    torch.manual_seed(0)
    values = torch.tensor([[9.0, 1, 2, 0, 5, 3, 4]]).expand(20_000, -1)
    mask = torch.tensor([[False, True, True, True, False, True, True]]).expand(20_000, -1)
    greedy = ActionValues(values, mask, (3, 4))
    exploring = greedy.epsilon_greedy(torch.tensor(0.3))
    expected = torch.tensor([0, 0.15, 0.85, 0.1, 0, 0.1, 0.8])
    drawn = exploring.draw()["discrete"] + torch.tensor([0, 3])
    torch.testing.assert_close(drawn.flatten().bincount() / 20_000, expected, atol=0.01, rtol=0)
    torch.testing.assert_close(exploring.choices.probabilities()[0], expected)
    assert greedy.draw()["discrete"].unique(dim=0).tolist() == [[2, 3]]
    assert greedy.best_value()[0] == (2 + 4) / 2
    assert greedy.value_of({"discrete": torch.tensor([[1, 0]]).expand(20_000, -1)})[0] == (1 + 0) / 2


def test_qmix_never_falls_as_an_agents_value_rises():
    torch.manual_seed(0)
    mixer, values = QMIX(Continuous(5), agents=3, width=8), (3 * torch.randn(500, 3)).requires_grad_()
    for parameter in mixer.parameters():
        torch.nn.init.normal_(parameter)
    (slopes,) = torch.autograd.grad(mixer(values, torch.randn(500, 5)).sum(), values)
    assert slopes.min() >= 0 and slopes.std() > 0


def plain_values(learner, obs, mask, alive, memory, action=None):
    """max Q, or Q of `action`, for each agent of one replica, and their next memory."""
    policy, agent = learner.policy, torch.arange(3)
    member = policy.members.of(agent)
    inputs = Inputs(policy.observation_normaliser(obs, member), agent, memory=memory)
    outputs, memory = policy._call("recur", inputs)
    values = learner.value_of_dead.clone()
    for i in agent[alive]:
        branches = outputs[i].where(mask[i], -torch.inf).split([2, 3])
        chosen = [q.max() if action is None else q[action[i, b]] for b, q in enumerate(branches)]
        values[i] = sum(chosen) / 2
    mixer = learner.mixer
    if learner.settings.mixer == "vdn":
        values = values.sum().expand(3)
    elif learner.settings.mixer == "qmix":
        state = policy.state_normaliser(obs.view(1, -1))
        hidden = values @ mixer.first_weights(state).abs().view(3, -1) + mixer.first_biases(state)
        total = torch.nn.functional.elu(hidden) @ mixer.second_weights(state).abs().T + mixer.second_bias(
            state
        )
        values = total.view(1).expand(3)
    return policy.value_moments.restore(values, member), None if memory is None else memory * alive[:, None]


def plain_returns(learner, replica, shaping_weight):
    """Peng's Q(λ) for one replica, backwards in time, and the Q-values of the actions that were played."""
    experience, storage, team = learner.experience, learner.experience.storage, learner.mixer is not None
    obs, mask, alive = (
        part["trio"][:, replica] for part in (storage.obs, storage.action_mask, storage.alive)
    )
    terminated, truncated = storage.terminated[:, replica], storage.truncated[:, replica]
    reward = (storage.reward["trio"] + shaping_weight * storage.shaped_reward["trio"])[:, replica]
    died, steps = storage.agent_terminated["trio"][:, replica], len(obs) - 1
    memory = None if experience.first_memory is None else experience.first_memory.view(-1, 3, 4)[replica]

    best_next, played = [], []
    for t in range(steps):
        action = experience.action["discrete"][t, replica]
        value, memory = plain_values(learner, obs[t], mask[t], alive[t], memory, action)
        played.append(value)
        following = obs[t + 1], mask[t + 1], alive[t + 1]
        if truncated[t + 1]:
            final = (
                storage.final_obs["trio"][t + 1, replica],
                storage.final_action_mask["trio"][t + 1, replica],
            )
            following = *final, alive[t] & ~died[t + 1]
        best_next.append(plain_values(learner, *following, memory)[0])
        if memory is not None and (terminated[t + 1] or truncated[t + 1]):
            memory = memory * 0

    returns = torch.zeros(steps + 1, 3)
    for t, i in itertools.product(reversed(range(steps)), range(3)):
        chooses = alive[t + 1] & (mask[t + 1].sum(-1) > 2)
        if terminated[t + 1] or (died[t + 1, i] and not team and not learner.policy.group.dead_earn):
            later = 0
        elif truncated[t + 1] or t == steps - 1:
            later = best_next[t][i]
        elif chooses.any() if team else chooses[i]:
            later = LAMBDA * returns[t + 1, i] + (1 - LAMBDA) * best_next[t][i]
        else:
            later = returns[t + 1, i]
        returns[t, i] = (reward[t + 1].mean() if team else reward[t + 1, i]) + GAMMA * later
    return returns[:-1], torch.stack(played)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Churn(), {}),
        (Churn(freedom=0.2), {"forced_critic_stride": 5}),
        pytest.param(Churn(dead_earn=True), {"memory": "gru", "memory_width": 4}, marks=pytest.mark.slow),
        pytest.param(Churn(dead_earn=True), {"mixer": "vdn"}, marks=pytest.mark.slow),
        (Churn(freedom=0.2), {"mixer": "vdn"}),
        (Churn(), {"mixer": "qmix", "memory": "mingru", "memory_width": 4}),
        (Churn(), {"mixer": "qmix", "memory": "gru", "memory_width": 4, "share_weights": False}),
    ],
)
def test_the_targets_and_the_loss_follow_the_formulas(env, options, monkeypatch):
    monkeypatch.setattr(on_rollouts, "PACKING_PAYS_FROM", 1)
    settings = SMALL | {"gamma": GAMMA, "q_lambda": LAMBDA, "minibatches": 1, "shaping": 0.5}
    trainer = make_trainer(env, num_envs=6, rollout_length=11, **settings, **options)
    trainer.iterate(), trainer.iterate(), trainer.rollout.collect()
    learner = trainer.learners["trio"]
    with torch.no_grad():
        rows, (decides, trained) = learner.rows_to_learn(), learner.training_masks()
        assert rows is not None or env.freedom > 0.5  # where most steps are forced, the others are picked
        rows = learner.sampler.all_rows if rows is None else rows
        returns = learner.lambda_returns(*learner.values(rows, learner.truncated_rows()), decides)
        by_replica = [plain_returns(learner, replica, 0.5) for replica in range(6)]
        expected, played = (torch.stack(parts, 1) for parts in zip(*by_replica, strict=True))
        counts, storage = trained[:-1], learner.experience.storage
        assert storage.truncated.any() and storage.terminated.any() and (counts & ~decides[:-1]).any()
        torch.testing.assert_close(returns[:-1][counts], expected[counts])

        moments, member = learner.policy.value_moments, learner.policy.members.of(torch.arange(3))
        errors = moments(played, member) - moments(expected, member)
        targets, weights = moments(returns, member).flatten(), (trained / trained.sum()).flatten()
        loss = learner.loss(next(iter(learner.epoch(rows))), targets, weights)
        torch.testing.assert_close(loss, errors[counts].square().mean())


def test_training_explores_on_a_schedule_and_play_is_greedy(device):
    options = SMALL | {"epsilon": [1, 0], "epsilon_decay": 0.5, "learning_rate": 0, "iterations": 4}
    trainer = make_trainer(Tables(), device, num_envs=512, normalise_observations=False, **options)
    policy, experience = trainer.policies["pair"], trainer.rollout.experience["pair"]
    for metrics, epsilon in zip(trainer, [1, 0.5, 0, 0], strict=True):
        greedy = policy.play(experience.storage.out[0])
        others = (experience.action["discrete"][0, ..., 0] != greedy).float().mean().item()
        assert metrics["epsilon/pair"] == epsilon and others == pytest.approx(epsilon / 2, abs=0.05)


@pytest.mark.parametrize("seed", FIVE_SEEDS)
def test_qmix_represents_a_table_that_vdn_cannot(device, seed):
    assert greedy_return(train_fully(Tables(), device, seed, mixer="qmix", **UNIFORM)) == 8
    assert greedy_return(train_fully(Tables(), device, seed, mixer="vdn", **UNIFORM)) == 7


@pytest.mark.parametrize("seed", FIVE_SEEDS)
def test_only_a_mixed_team_gives_gifts(device, seed):
    for mixer, expected in ("vdn", 2), ("none", 0):
        assert greedy_return(train_fully(Tables(gifts=True), device, seed, mixer=mixer, **SMALL)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_only_memory_recalls_across_a_rollouts_end(device, seed):
    options = SMALL | {"rollout_length": 7, "iterations": 40}
    assert greedy_return(train_fully(Recall(), device, seed, memory="gru", memory_width=16, **options)) == 1
    assert greedy_return(train_fully(Recall(), device, seed, **options), 256) < 0.65


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dead_earn", [True, False])
def test_an_agent_sacrifices_itself_only_if_the_dead_earn(device, dead_earn, seed):
    options = SMALL | {"rollout_length": 2, "iterations": 80}  # the prize is always in a later rollout
    assert (
        share_that_leaves(train_fully(Sacrifice(dead_earn=dead_earn), device, seed, **options)) == dead_earn
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("mixer", ["vdn", "qmix"])
def test_a_team_gains_by_a_sacrifice_although_the_dead_earn_nothing(mixer, seed):
    options = SMALL | {"rollout_length": 2, "iterations": 80, "mixer": mixer, "learning_rate": [0.005, 0]}
    assert share_that_leaves(train_fully(Sacrifice(dead_earn=False), "cpu", seed, **options)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("shaping", "leaves"), [(1, False), ([1, 0, 0], True)])
def test_a_bribe_counts_until_it_has_faded(shaping, leaves):
    options = SMALL | {"iterations": 80, "epsilon": 0.3, "shaping": shaping}
    assert share_that_leaves(train_fully(Sacrifice(bribe=20), **options)) == leaves


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"mixer": "vdn", "share_weights": False}])
def test_a_late_prize_is_found_through_forced_steps_and_masks(device, options):
    game = Game(length=12, period=6, bribe=1, prize=3, forbid_two=True)
    trainer = train_fully(game, device, groups=ALONE, **SMALL | {"iterations": 40}, **options)
    assert (greedy_returns(trainer)["pair"] == 3).all()
