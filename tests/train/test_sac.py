"""SAC and its replay buffer, against the paper's formulas and on problems with known answers."""

import collections
import itertools

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import warpenv
from tests.train.value_toys import Churn, Sliders, greedy_return, make_trainer, train_fully
from warpenv.errors import OutOfMemoryError
from warpenv.runtime import memory
from warpenv.train import Inputs, Trainer
from warpenv.train.collect.replay_buffer import ReplayBuffer
from warpenv.train.heads import SquashedGaussian

SMALL = {
    "algorithm": "sac",
    "hidden": [16, 16],
    "learning_rate": 0.01,
    "batch_size": 64,
    "updates_per_step": 2,
    "warmup_size": 0,
    "tau": 0.1,
}
GAMMA, NOISE = 0.9, 0.7


def test_a_squashed_gaussian_has_the_density_of_torchs_own():
    torch.manual_seed(0)
    outputs, log_std = 0.5 * torch.randn(100, 4, dtype=torch.float64), torch.tensor([-1.0, -0.5])
    ours = SquashedGaussian(outputs, log_std)
    theirs = TransformedDistribution(
        Normal(outputs[:, :2], (outputs[:, 2:] + log_std).exp()), TanhTransform()
    )
    action, log_prob = ours.rsample()
    expected = theirs.log_prob(action).sum(-1)
    torch.testing.assert_close((log_prob, ours.log_prob({"continuous": action})), (expected, expected))
    assert ours.draw(greedy=True)["continuous"].equal(outputs[:, :2].tanh())
    saturated = SquashedGaussian(torch.tensor([[50.0, 50.0]]), log_std[:1])
    assert saturated.rsample()[1].isfinite() and saturated.log_prob(saturated.draw()).isfinite()


def test_the_buffer_draws_evenly_from_the_latest_entries_that_were_kept(device):
    torch.manual_seed(0)
    number = torch.arange(200, device=device)
    entries = [{"obs": {"a": part, "b": -part[:, None]}, "state": None} for part in number.split(10)]
    buffer, expected = ReplayBuffer(entries[0], 13, "it"), collections.deque(maxlen=13)
    for batch in entries:
        kept = torch.rand(10, device=device) < 0.6
        buffer.add(batch, kept)
        expected.extend(batch["obs"]["a"][kept].tolist())
        drawn = buffer.sample(5000)["obs"]
        values, counts = drawn["a"].unique(return_counts=True)
        assert values.tolist() == list(expected) and drawn["b"].equal(-drawn["a"][:, None])
        assert counts.min() > 0.75 * counts.float().mean()


def plain_step(learner, critics, obs, alive, memories, action=None):
    """For one replica: min Q and both Q of `action` or of the policy's, its log-density, and the memories."""
    policy, agent = learner.policy, torch.arange(3)
    memory, critic_memory = memories
    seen = policy.observation_normaliser(obs, policy.members.of(agent))
    outputs, memory = policy._call("recur", Inputs(seen, agent, memory=memory))
    mean, std = outputs[:, :2], (outputs[:, 2:] + policy.log_std).exp()
    drawn = (mean + NOISE * std).tanh()
    log_prob = (Normal(mean, std).log_prob(mean + NOISE * std) - (1 - drawn**2).log()).sum(-1)

    action = (drawn if action is None else action) * alive[:, None]
    judged, state = torch.cat([action, alive[:, None]], 1), None
    if policy.config.central_critic:
        others = [action.detach().index_fill(0, i, 0).flatten() for i in agent]
        judged = torch.cat([judged, torch.stack(others)], 1)
        state = policy.state_normaliser(obs.view(1, -1)).expand(3, -1)
    inputs = Inputs(seen, agent, state, critic_memory, action=judged)
    q, critic_memory = critics.run("forward", inputs) if policy.members.axis else critics(inputs)
    return q, log_prob, [None if each is None else each * alive[:, None] for each in (memory, critic_memory)]


def plain_losses(learner, shaping_weight):
    """The critics' loss, the actor's and the temperature's, over the latest rollout, one step at a time."""
    experience, storage, group = learner.experience, learner.experience.storage, learner.policy.group
    moments, alpha = learner.policy.value_moments, learner.log_temperature.exp().detach()
    reward = storage.reward["trio"] + shaping_weight * storage.shaped_reward["trio"]
    reward = reward / (moments.mean**2 + moments.scale**2).sqrt()
    errors, objectives, entropy_gaps = [], [], []
    for replica, t in itertools.product(range(reward.shape[1]), range(len(reward) - 1)):
        now, then = (t, replica), (t + 1, replica)
        if t == 0:
            first = experience.first_memory, experience.first_critic_memory
            online = target = [None if each is None else each.view(-1, 3, 4)[replica] for each in first]
        obs, alive, died = (
            storage.obs["trio"][now],
            experience.alive[now],
            storage.agent_terminated["trio"][then],
        )
        action = experience.action["continuous"][now]
        own_q, log_prob, _ = plain_step(learner, learner.critics, obs, alive, online)
        q, _, online = plain_step(learner, learner.critics, obs, alive, online, action)
        _, _, target = plain_step(learner, learner.target_critics, obs, alive, target, action)

        next_obs, next_alive = storage.obs["trio"][then], experience.alive[then]
        if storage.truncated[then]:
            next_obs, next_alive = storage.final_obs["trio"][then], alive & ~died
        next_q, next_log_prob, _ = plain_step(learner, learner.target_critics, next_obs, next_alive, target)
        soft_value = next_q.min(1).values - alpha * next_log_prob * next_alive
        ends = storage.terminated[then] | (died & (not group.dead_earn))
        y = reward[then] + GAMMA * soft_value.detach() * ~ends
        errors.append((q - y[:, None])[alive | group.dead_earn])
        objectives.append((alpha * log_prob - own_q.min(1).values)[alive])
        entropy_gaps.append((learner.log_temperature * (-log_prob.detach() + 2))[alive])
        if online[0] is not None and (storage.terminated[then] or storage.truncated[then]):
            online = target = [0 * each for each in online]
    return torch.cat(errors).square().mean(), torch.cat(objectives).mean(), torch.cat(entropy_gaps).mean()


@pytest.mark.parametrize(
    ("dead_earn", "options"),
    [
        (False, {}),
        (False, {"central_critic": True}),
        pytest.param(True, {}, marks=pytest.mark.slow),
        (False, {"memory": "gru", "memory_width": 4}),
        pytest.param(
            True,
            {"memory": "mingru", "memory_width": 4, "central_critic": True, "share_weights": False},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_losses_and_the_actors_gradient_follow_the_formulas(monkeypatch, dead_earn, options):
    settings = SMALL | {"gamma": GAMMA, "updates_per_step": 3 / 7, "learning_rate": 0.003, "shaping": 0.5}
    env = Churn(continuous=True, dead_earn=dead_earn)
    trainer = make_trainer(env, num_envs=3, rollout_length=7, **settings, **options)
    trainer.iterate(), trainer.rollout.collect()
    learner, storage = trainer.learners["trio"], trainer.rollout.storage
    assert storage.truncated.any() and storage.terminated.any()
    batch = learner.entries.as_rows(learner.entries.of_rollout())
    learner.experience.shaping_weight.fill_(0.25)  # it has faded since the steps were stored
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.full_like(like, NOISE))

    ours, expected = (learner.critic_loss(batch), *learner.actor_loss(batch)[:2]), plain_losses(learner, 0.25)
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)
    weights = learner.optimiser.parameters
    gradients = [torch.autograd.grad(losses[1] + losses[2], weights) for losses in (ours, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_the_critics_memory_crosses_rollouts():
    options = SMALL | {
        "memory": "gru",
        "memory_width": 4,
        "warmup_size": 10**5,
        "normalise_observations": False,
    }
    remembered = []
    for rollout_length in 2, 6:
        trainer = make_trainer(Sliders(length=9, recall=1), rollout_length=rollout_length, **options)
        for _ in range(6 // rollout_length):
            trainer.iterate()
        remembered.append(trainer.rollout.experience["pair"].critic_memory)
    assert remembered[0].any()
    torch.testing.assert_close(*remembered)


def test_nothing_is_learned_before_the_warm_up_and_then_the_targets_follow_by_tau(device):
    options = SMALL | {"warmup_size": 100, "updates_per_step": 1, "rollout_length": 1}
    trainer = make_trainer(Sliders(safety=1), device, **options)
    learner = trainer.learners["pair"]
    first = [parameter.clone() for parameter in learner.critics.parameters()]
    assert trainer.iterate()["loss/pair"] == 0 and learner.optimiser.state["step"] == 0
    assert trainer.iterate()["loss/pair"] != 0 and learner.optimiser.state["step"] == 1
    expected = [0.9 * old + 0.1 * new for old, new in zip(first, learner.critics.parameters(), strict=True)]
    torch.testing.assert_close(list(learner.target_critics.parameters()), expected)


def test_an_agent_learns_to_stay_where_that_pays(device):
    trainer = train_fully(Sliders(prize=0.1, safety=1), device, iterations=8, **SMALL)
    assert greedy_return(trainer) == 1 and trainer.iterate()["return/pair"] > 0.8  # a coin earns 0.55


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(OutOfMemoryError, match=r"of 'agent'.* 10,000,000,000,000, needs 440,000\.00 GB"):
        Trainer(warpenv.make("pendulum", 2, "cpu"), {"algorithm": "sac", "buffer_size": 10**13})


def test_a_buffer_that_could_not_be_saved_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 60_000_000)
    sim = warpenv.make("pendulum", 2, "cpu")
    assert Trainer(sim, {"algorithm": "sac", "save_buffer": False}).learners["agent"].buffer.capacity == 10**6
    with pytest.raises(OutOfMemoryError, match=r"unless save_buffer is false, saving .* needs 0\.09 GB"):
        Trainer(sim, {"algorithm": "sac"})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dead_earn", [True, False])
def test_an_agent_sacrifices_itself_only_if_the_dead_earn(device, dead_earn, seed):
    trainer = train_fully(Sliders(dead_earn=dead_earn, prize=10, safety=1), device, seed, **SMALL)
    assert greedy_return(trainer) == (10 if dead_earn else 1)


@pytest.mark.slow
@pytest.mark.parametrize(("shaping", "expected"), [(1, 1), ([1, 0, 0, 0], 10)])
def test_a_bribe_fades_in_the_steps_that_are_already_stored(shaping, expected):
    env = Sliders(prize=10, safety=1, bribe=20)
    assert greedy_return(train_fully(env, iterations=40, shaping=shaping, **SMALL)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_only_memory_recalls(seed):
    options = SMALL | {"iterations": 15, "batch_size": 128}
    assert (
        greedy_return(train_fully(Sliders(recall=1), "cpu", seed, memory="gru", memory_width=8, **options))
        > -0.05
    )
    assert greedy_return(train_fully(Sliders(recall=1), "cpu", seed, **options), 256) < -0.2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_only_a_central_critic_explains_the_state_and_the_other_agents_action(seed):
    options = SMALL | {"target_entropy": 0.5, "initial_temperature": 1}  # so the actions stay spread out
    env = Sliders(length=1, together=1)
    *_, central = make_trainer(env, "cpu", seed, central_critic=True, **options)
    *_, independent = make_trainer(env, "cpu", seed, **options)
    assert central["value_loss/pair"] < 0.05 and independent["value_loss/pair"] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_the_defaults_solve_pendulum_within_50_000_steps(seed):
    trainer = Trainer(warpenv.make("pendulum", 64, "cpu"), {"algorithm": "sac", "total_steps": 49_152}, seed)
    *_, last = trainer
    assert trainer.steps <= 50_000 and greedy_return(trainer, 256) > -170  # random play earns about -1,200
    assert last["entropy/agent"] == pytest.approx(-1, abs=0.2)


def test_a_part_of_a_gradient_step_is_refused():
    with pytest.raises(ValueError, match=r"is 0\.7, and no whole number of gradient steps"):
        make_trainer(
            Churn(continuous=True), num_envs=3, rollout_length=7, **SMALL | {"updates_per_step": 0.1}
        )
