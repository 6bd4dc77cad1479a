"""Many seeds in one batch: each learns what it would alone, whatever the others do."""

import numpy as np
import pytest
import torch
from scipy import stats

import warpenv
from tests.train.batches import (
    ENVS,
    PPO,
    PQN,
    QUICK_CASES,
    RANGES,
    SAC,
    SLOW_CASES,
    batch_of,
    config_of,
    iterated,
    same_tensors,
    trained_alone,
    untimed,
)
from tests.train.toys import Game
from warpenv.runtime import private, seeding
from warpenv.train import DivergedError, Trainer
from warpenv.train.draws import CountedDraws
from warpenv.train.seeds import SeedBatch


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


CASES = QUICK_CASES | SLOW_CASES
EVERY_CASE = [*QUICK_CASES, *slow(*SLOW_CASES)]
ONE_QUICK_CASE = ["ppo", *slow(*(name for name in CASES if name != "ppo"))]
# On a GPU the others add some gradients or moments in any order, so not even one run repeats its own bits.
REPEATABLE_ON_A_GPU = ("ppo", "ppo, frozen", "ppo, shaped", "sac", "sac, gru")


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def test_counted_draws_are_splitmix64():
    state, expected = 1234567, []
    for _ in range(5):
        state = word = (state + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(word ^ word >> 31)
    draws = CountedDraws(torch.tensor(1234567))
    assert [word % 2**64 for word in [*draws.words(2).tolist(), *draws.words(3).tolist()]] == expected


def test_each_seed_draws_its_own_well_spread_numbers(device):
    def drawn(seeds):
        batch = SeedBatch(seeds, torch.device(device))
        draws, like = batch.draws(), torch.empty(20_000, device=device)
        batch.start_draws([3] * len(seeds))
        both = batch.each(lambda: (draws.for_choices(like.shape), draws.normal_like(like)))()
        return [each.cpu().numpy() for each in both]

    uniform, normal = drawn([0, 1, 2])
    assert min(stats.kstest(each, "uniform").pvalue for each in uniform) > 0.01
    assert min(stats.kstest(each, "norm").pvalue for each in normal) > 0.01
    assert abs(np.corrcoef([*uniform, *normal]) - np.eye(6)).max() < 0.03
    assert (drawn([2, 9])[0][0] == uniform[2]).all()


def test_a_block_of_replicas_plays_the_episodes_of_its_seed(device):
    together = warpenv.make("cartpole", 6, device).reset(seed=seeding.Blocks([7, 2**64 - 1])).obs["agent"]
    alone = [warpenv.make("cartpole", 3, device).reset(seed=seed).obs["agent"] for seed in (7, 2**64 - 1)]
    assert together.equal(torch.cat(alone))


@pytest.mark.parametrize("case", EVERY_CASE)
def test_each_seed_learns_what_it_would_alone(case, device, monkeypatch):
    """Up to rounding, which Adam magnifies where a gradient is near 0."""
    env, settings = CASES[case]
    configs, seeds = [config_of(settings), config_of(settings, other=True)], [5, 3]
    batch = batch_of(env, configs, seeds, device)
    outcomes = iterated(batch, 4)
    for index, checkpoint in enumerate(batch.checkpoints([0, 1])):
        trainer, metrics = trained_alone(env, configs[index], seeds[index], device, 4, monkeypatch)
        expected = {
            name: part for name, part in trainer.checkpoint().tensors.items() if "random/0" not in name
        }
        torch.testing.assert_close(checkpoint.tensors, expected, rtol=2e-3, atol=2e-3)
        assert untimed(outcomes[index]) == pytest.approx(untimed(metrics), rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("case", ONE_QUICK_CASE)
def test_changing_or_ruining_one_seed_leaves_the_others_bit_identical(case, device):
    env, settings = CASES[case]
    usual, other = config_of(settings), config_of(settings, other=True)
    calm = batch_of(env, [usual] * 4, [0, 1, 2, 3], device)
    changed = batch_of(env, [usual, usual, other, usual], [0, 1, 9, 3], device)
    iterated(calm, 1), iterated(changed, 1)
    for parameter in next(iter(changed.policies.values())).parameters():
        parameter.data[0] = torch.nan
    expected, outcomes = iterated(calm, 3), iterated(changed, 3)
    assert isinstance(outcomes[0], DivergedError) and "iteration 2" in str(outcomes[0])
    before, after = calm.checkpoints(range(4)), changed.checkpoints(range(4))
    assert not same_tensors(before[2], after[2])
    for index in 1, 3:
        tolerance = 0 if device == "cpu" or case in REPEATABLE_ON_A_GPU else 1e-3
        assert untimed(outcomes[index]) == pytest.approx(
            untimed(expected[index]), rel=tolerance, abs=tolerance
        )
        torch.testing.assert_close(
            after[index].tensors, before[index].tensors, rtol=tolerance, atol=tolerance
        )


@pytest.mark.parametrize("settings", [{}, pytest.param(PQN | {"mixer": "vdn"}, marks=pytest.mark.slow)])
def test_each_seed_leaves_out_its_own_forced_steps(settings, device, monkeypatch):
    monkeypatch.setattr("warpenv.train.algorithms.on_rollouts.MIN_PADDED_ROWS", 4)
    settings = settings | {"epochs": 2, "rollout_length": 24, "groups": {"rival": {"mode": "constant"}}}

    def learned(learning_replicas, skip_forced=True, **changes):
        speed = {"speed": {"precision": "float32", "skip_forced": skip_forced}}
        config = config_of(settings | changes | speed)
        batch = batch_of(Game(length=12, period=6, match=1), [config] * 3, [0, 1, 2], device)
        learner = batch.learners["pair"]
        learner.experience.learning[learning_replicas:ENVS] = False  # which leaves the first seed fewer rows
        iterated(batch, 3)
        return learner.optimiser.weights, {rows.shape[1] for rows, _ in learner.rows_of_each_size()}

    (weights, sizes), (beside_fewer, more_sizes) = learned(ENVS, minibatches=2), learned(1, minibatches=2)
    assert len(sizes) == 1 and len(more_sizes) == 2
    tolerance = 0 if device == "cpu" else 1e-4
    torch.testing.assert_close(beside_fewer[1:], weights[1:], rtol=tolerance, atol=tolerance)
    # With one minibatch and no normaliser, which rows are visited changes nothing but the rounding.
    plain = {"minibatches": 1, "normalise_observations": False, "normalise_values": False}
    torch.testing.assert_close(learned(1, **plain)[0], learned(1, False, **plain)[0], rtol=1e-3, atol=1e-3)


def test_a_bad_observation_is_named_in_its_own_seed_alone(device):
    batch = batch_of(RANGES, [config_of(PPO)] * 2, [0, 1], device)
    batch.sim.data["position"][ENVS + 2] = torch.nan
    sound, bad = iterated(batch, 1)
    assert sound["iteration"] == 1 and "is nan for group 'agents', replica 2, agent 0" in str(bad)


@pytest.mark.parametrize("case", ONE_QUICK_CASE)
def test_seeds_resume_bit_for_bit_from_wherever_each_was_saved(case):
    env, settings = CASES[case]
    configs, seeds = [config_of(settings, other=index == 1) for index in range(3)], [0, 1, 2]
    whole, saved = batch_of(env, configs, seeds), []
    for _ in range(4):
        iterated(whole, 1)
        saved.append(whole.checkpoints(range(3)))
    resumed = batch_of(env, configs, seeds, resumed=[saved[1][0], saved[0][1], None])
    iterated(resumed, 2)
    for index, checkpoint in enumerate(resumed.checkpoints(range(3))):
        assert same_tensors(checkpoint, saved[3 - index][index])

    alone = Trainer(warpenv.make(env, ENVS, "cpu"), resume=saved[1][1])
    assert (alone.seed, alone.config, alone.iterate()["iteration"]) == (1, configs[1], 3)


def test_a_seed_waits_out_its_own_warm_up():
    config = config_of(SAC)
    ahead = batch_of(RANGES, [config] * 2, [0, 1])
    iterated(ahead, 1)
    mixed = batch_of(RANGES, [config] * 2, [0, 1], resumed=[ahead.checkpoints([0])[0], None])
    learning, waiting = iterated(mixed, 1)
    assert learning["loss/agents"] != 0 == waiting["loss/agents"]
    assert same_tensors(mixed.checkpoints([1])[0], ahead.checkpoints([1])[0])


class Operators(private.OperatorWatcher):
    def __init__(self):
        super().__init__()
        self.called = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.called.append(operator)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", ONE_QUICK_CASE)
def test_an_iteration_calls_as_many_operators_for_any_number_of_seeds(case, device):
    env, settings = CASES[case]
    config, counts = config_of(settings | {"speed": {"cpu_graphs": False, "cuda_graphs": False}}), []
    for count in 2, 5:
        batch = batch_of(env, [config] * count, [0] * count, device)
        iterated(batch, 1)
        with Operators() as operators:
            iterated(batch, 1)
        counts.append(len(operators.called))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("case", ONE_QUICK_CASE)
def test_graphs_change_nothing_that_seeds_learn(case, device, monkeypatch):
    monkeypatch.setattr("warpenv.train.cpu_graphs.CAPTURED_AT_CALL", 2)
    env, settings = CASES[case]
    checkpoints = []
    for graphs in True, False:
        speed = {"speed": {"cpu_graphs": graphs, "cuda_graphs": graphs, "precision": "float32"}}
        batch = batch_of(env, [config_of(settings | speed, other) for other in (False, True)], [0, 1], device)
        iterated(batch, 3 if device == "cpu" else 6)
        captured = [each.graphs for each in (*batch.execution._graphed, *batch.execution._cpu_graphed)]
        assert sum(map(bool, captured)) >= 2 if graphs else not captured
        checkpoints.append([each.tensors for each in batch.checkpoints([0, 1])])
    tolerance = 0 if device == "cpu" else 1e-3
    torch.testing.assert_close(*checkpoints, rtol=tolerance, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("graphs", [True, False])
def test_every_seed_of_a_batch_solves_cartpole(device, graphs):
    planned = warpenv.train.runs.plan.plan(
        "cartpole", {"speed.cuda_graphs": graphs, "speed.cpu_graphs": graphs}
    )
    count = 3 if device == "cpu" else 16
    batch = batch_of(planned.env, [planned.config] * count, range(count), device, envs=planned.num_envs)
    returns = [each["return/agent"] for each in iterated(batch, batch.runs[0].iterations)]
    assert np.median(returns) > 475 and min(returns) > 200


@pytest.mark.parametrize("case", ["ppo", *slow("qmix", "mappo, lstm, own", "sac, gru")])
def test_a_batch_in_bfloat16_learns_about_the_same(case, device):
    env, settings = CASES[case]
    losses = []
    for precision in "bfloat16", "float32":
        batch = batch_of(env, [config_of(settings | {"speed": {"precision": precision}})] * 2, [0, 1], device)
        name = next(iter(batch.learners))
        losses.append([each[f"loss/{name}"] for each in iterated(batch, 2)])
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.5, abs=0.2)
