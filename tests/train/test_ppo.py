"""Returns, the loss and the optimiser, against plain references."""

import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.train.toys import Dial, Game, trainer_for, weights_of
from warpenv.train import DivergedError, Inputs
from warpenv.train.algorithms.optimiser import FlatAdam
from warpenv.train.algorithms.scan import discounted_sums
from warpenv.train.layers import Dense, quick_tanh
from warpenv.train.normalisers import RunningMoments

EXACT = {"precision": "float32"}


@given(st.integers(1, 70), st.integers(0, 1000))
def test_the_scan_equals_a_loop(steps, seed):
    gain, carry = torch.rand(2, steps, 3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    expected = gain.clone()
    for t in reversed(range(steps - 1)):
        expected[t] += carry[t] * expected[t + 1]
    torch.testing.assert_close(discounted_sums(gain, carry), expected)


def returns_one_agent_at_a_time(trainer, gamma, lam):
    """(t, replica, agent) → the λ-return of each decision, from the textbook's recursion."""
    storage, policy, steps = trainer.rollout.storage, trainer.policies["pair"], trainer.rollout.length

    def values(obs):
        rows = obs.flatten(0, 2)
        return policy.value(Inputs(rows, torch.zeros(len(rows), dtype=torch.long))).view(obs.shape[:3]).cpu()

    with torch.no_grad():
        value, final = values(storage.obs["pair"]), values(storage.final_obs["pair"])
    reward, over = storage.reward["pair"].cpu(), storage.agent_terminated["pair"].cpu()
    free, cut = storage.action_mask["pair"].sum(-1).cpu() > 1, storage.truncated.cpu()

    def target(t, *agent):
        after = (t + 1, *agent)
        if over[after]:
            later = 0
        elif cut[after[:2]]:
            later = final[after]
        elif t + 1 == steps:
            later = value[after]
        else:
            trace = lam if free[after] else 1
            later = (1 - trace) * value[after] + trace * target(*after)
        return reward[after] + gamma * later

    return {at: float(target(*at)) for at in itertools.product(range(steps), range(3), range(2)) if free[at]}


@pytest.mark.parametrize("skip_forced", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"length": 7, "period": 1},
        {"length": 9, "max_episode_steps": 5, "period": 3, "dies_at": 4},
        {"length": 9, "max_episode_steps": 4, "period": 2, "dies_at": 4},
        {"length": 6, "max_episode_steps": 6, "period": 5},
    ],
)
def test_returns_follow_the_recursion(device, settings, skip_forced):
    options = {
        "gamma": 0.9,
        "gae_lambda": 0.7,
        "rollout_length": 13,
        "speed": EXACT | {"skip_forced": skip_forced},
    }
    trainer = trainer_for(Game(wage=0.3, match=1, **settings), device, num_envs=3, **options)
    trainer.iterate()
    trainer.rollout.collect()
    learner = trainer.learners["pair"]
    rows, cut = learner.rows_to_learn(), learner.truncated_rows()
    decides = learner.training_masks()[0]
    with torch.no_grad():
        _, returns = learner.advantages(learner.sampler.all_rows if rows is None else rows, cut, decides)
    expected = returns_one_agent_at_a_time(trainer, 0.9, 0.7)
    assert set(expected) == set(map(tuple, decides.nonzero().tolist()))
    assert {at: returns[at].item() for at in expected} == pytest.approx(expected, abs=1e-4)


def one_update(trainer, tamper=lambda experience: None):
    torch.manual_seed(0)
    trainer.rollout.collect()
    tamper(trainer.rollout.experience["pair"])
    trainer.learners["pair"].update(0)
    return torch.cat(
        [weights_of(trainer), trainer.policies["pair"].observation_normaliser.vectors[0].moments.mean.cpu()]
    )


@pytest.mark.parametrize("skip_forced", [True, False])
def test_dead_agents_add_no_gradient(device, skip_forced):
    def scramble(experience):
        dead = ~experience.alive
        assert dead.any()
        experience.storage.obs["pair"][dead] = 77
        experience.reward[1:][dead[:-1]] = -1e3
        experience.log_prob[dead] = -300

    def build():
        return trainer_for(Game(match=1, dies_at=1, period=2), device, speed={"skip_forced": skip_forced})

    torch.testing.assert_close(one_update(build(), scramble), one_update(build()), rtol=0, atol=1e-6)


def test_agents_that_another_player_plays_add_no_gradient(device):
    def build():
        trainer = trainer_for(Game(own_index=1), device)
        ones = torch.ones(32, 2, dtype=torch.int32, device=device)
        trainer.share_group("pair", lambda step: ones, torch.tensor([True, False]))
        return trainer

    def scramble(experience):
        assert (experience.reward[1:, :, 1] == 1).all()  # the stand-in's action was played
        experience.reward[:, :, 1] = -50

    torch.testing.assert_close(one_update(build(), scramble), one_update(build()), rtol=0, atol=1e-6)
    assert build().iterate()["return/pair"] == pytest.approx(4 / 3, abs=0.4)  # the learner's, not 4


def test_skipping_forced_steps_leaves_the_gradient_as_it_is(device):
    env, options = (
        Game(match=1, length=12, period=6),
        {"algorithm": "a2c", "num_envs": 128, "rollout_length": 32},
    )
    skipping, dense = (
        trainer_for(env, device, speed=EXACT | {"skip_forced": s}, normalise_values=False, **options)
        for s in (True, False)
    )
    skipping.rollout.collect()
    dense.learners["pair"].experience = skipping.learners["pair"].experience
    assert len(skipping.learners["pair"].rows_to_learn()) <= skipping.learners["pair"].sampler.size / 2
    for trainer in skipping, dense:
        trainer.learners["pair"].update(0)
    torch.testing.assert_close(*(each.learners["pair"].optimiser.state["mean"] for each in (skipping, dense)))


def test_a2c_follows_the_plain_policy_gradient():
    plain = {"normalise_values": False, "normalise_observations": False, "normalise_advantages": False}
    trainer = trainer_for(
        Game(match=1, length=1), algorithm="a2c", max_grad_norm=1e9, entropy_weight=0.1, **plain
    )
    trainer.rollout.collect()
    experience, learner = trainer.rollout.experience["pair"], trainer.learners["pair"]
    obs, reward = experience.storage.obs["pair"][:-1].flatten(0, 2), experience.reward[1:].flatten()
    logits, value = trainer.policies["pair"].model(Inputs(obs, None))
    choices = torch.distributions.Categorical(logits=logits)
    gain = choices.log_prob(experience.action["discrete"][:-1].flatten()) * (reward - value.detach())
    loss = (0.5 * (value - reward) ** 2 - gain - 0.1 * choices.entropy()).mean()
    expected = learner.optimiser._join(torch.autograd.grad(loss, learner.optimiser.parameters))
    learner.update(0)
    torch.testing.assert_close(learner.optimiser.state["mean"] / 0.1, expected)  # Adam's first mean


def test_a_ratio_beyond_the_clip_gives_no_gradient():
    trainer = trainer_for(Game())
    trainer.rollout.collect()
    learner, log_prob = trainer.learners["pair"], trainer.rollout.experience["pair"].log_prob.flatten()

    def pull(ratio, advantage):
        samples = torch.tensor([-np.log(ratio), advantage, 0, 0.5, 0]).float().repeat(len(log_prob), 1)
        samples[:, 0] += log_prob
        loss, terms = learner.loss(torch.tensor([0]), samples)
        assert terms[4:].tolist() == pytest.approx(
            [ratio - 1 - np.log(ratio), float(abs(ratio - 1) > 0.2)], abs=1e-5
        )
        return torch.autograd.grad(loss, trainer.policies["pair"].model.actor_head.bias)[0].any()

    assert not pull(1.3, 1) and not pull(0.7, -1)
    assert pull(1.3, -1) and pull(0.7, 1) and pull(1.1, 1)


def test_mixed_actions_have_the_density_that_torch_gives():
    trainer = trainer_for(Dial())
    trainer.rollout.collect()
    experience, policy, rows = (
        trainer.rollout.experience["agent"],
        trainer.policies["agent"],
        torch.arange(64),
    )
    inputs, (mask, action) = experience.inputs(rows), experience.choices(rows)
    outputs = policy.model(inputs._replace(obs=policy.observation_normaliser(inputs.obs)))[0]
    logits = outputs[:, :5].masked_fill(~mask, -torch.inf).split([2, 3], 1)
    parts = [torch.distributions.Categorical(logits=each) for each in logits]
    parts.append(torch.distributions.Normal(outputs[:, 5], policy.log_std.exp()))
    drawn = [*action["discrete"].T, action["continuous"][:, 0]]
    expected = sum(part.log_prob(values) for part, values in zip(parts, drawn, strict=True))
    torch.testing.assert_close(experience.log_prob.flatten()[rows], expected)
    torch.testing.assert_close(policy(inputs, mask)[0].entropy(), sum(part.entropy() for part in parts))


@pytest.mark.parametrize("block", [1, 32])
def test_every_row_is_in_one_minibatch(device, block):
    learner = trainer_for(Game(), device, minibatches=3, speed={"shuffle_block": block}).learners["pair"]
    rows = torch.arange(3 * 4096, device=device)
    shuffled = learner.sampler.epoch(rows)
    assert shuffled.shape == (3, 4096) and shuffled.flatten().sort().values.equal(rows)
    assert (shuffled.float().mean(1) / len(rows) - 0.5).abs().max() < 0.1


@pytest.mark.parametrize("fused", [True, False])
def test_flat_adam_equals_torchs_adam_with_clipping(device, fused):
    ours = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 1)).to(device)
    theirs, x = copy.deepcopy(ours), torch.randn(7, 3, device=device)
    flat, adam = (
        FlatAdam(ours.parameters(), 0.1, fused),
        torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5),
    )
    flat.learning_rate.fill_(0.01)
    for _ in range(5):
        flat.step(ours(x).square().sum())
        adam.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.1)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_running_moments_count_only_the_rows_given():
    moments, values = RunningMoments(2), torch.randn(300, 2) * torch.tensor([0.01, 50]) + 1000
    counted = torch.arange(300) % 3 > 0
    for part in slice(0, 100), slice(100, 300):
        moments.update(values[part], counted[part])
    torch.testing.assert_close(moments.mean, values[counted].double().mean(0).float())
    torch.testing.assert_close(
        moments.scale, values[counted].double().std(0, correction=0).float(), rtol=1e-3, atol=0
    )


def test_the_quick_tanh_and_padded_layers_change_nothing():
    x = torch.linspace(-30, 30, 400).view(-1, 4).requires_grad_()
    torch.testing.assert_close(quick_tanh(x), x.tanh())
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (quick_tanh(x), x.tanh())))
    for outputs in 3, 9:
        layer = Dense(4, outputs, 1.0)
        torch.nn.init.normal_(layer.bias)
        plain, layer.padded = layer(x), True
        torch.testing.assert_close(layer(x), plain)


def test_a_nan_loss_stops_the_run(device):
    trainer = trainer_for(Game(wage=1), device)
    trainer.iterate()
    trainer.policies["pair"].model.critic_head.bias.data.fill_(torch.nan)
    with pytest.raises(DivergedError, match=r"iteration 2: the loss of 'pair' is NaN"):
        trainer.iterate()
