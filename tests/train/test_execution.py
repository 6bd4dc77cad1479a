"""CUDA graphs and compilation must not change what is learned."""

import copy

import pytest
import torch

from tests.train.toys import Dial, Game, greedy_returns, trained, trainer_for, weights_of
from warpenv.schema import Actions, Discrete
from warpenv.train.distributions import ActionDistribution
from warpenv.train.layers import quick_tanh

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SPARSE = Game(match=1, length=12, max_episode_steps=9, period=6, dies_at=4)


@pytest.mark.slow
@pytest.mark.parametrize("env", [SPARSE, Dial()], ids=["game", "dial"])
def test_acting_and_the_loss_each_compile_to_one_graph(device, env):
    trainer = trainer_for(
        env, device, central_critic=True, agent_embedding=2, speed={"precision": "bfloat16"}
    )
    trainer.rollout.collect()
    (learner,) = trainer.learners.values()
    experience, samples = learner.experience, torch.ones(learner.sampler.size, 5, device=device)
    with torch.no_grad():
        record = torch.compile(experience.actor.record, fullgraph=True, backend="eager")
        record(experience.situations[0], experience.decisions[0])
    loss = torch.compile(learner.loss, fullgraph=True, backend="eager")
    losses = (each(learner.sampler.all_rows, samples) for each in (loss, learner.loss))
    torch.testing.assert_close(*losses, rtol=0.05, atol=0.05)  # the two tanh round differently


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torch's own, on importing Inductor
@pytest.mark.slow
def test_inductor_gives_the_eager_update_and_draws_legal_actions():
    options = {"hidden": [8], "epochs": 1, "num_envs": 16, "entropy_weight": 0.01}
    eager, compiled = (
        trainer_for(
            SPARSE, speed={"compile": compiles, "precision": "float32", "skip_forced": False}, **options
        )
        for compiles in (False, True)
    )
    for _ in range(2):  # into the second episode, past a time limit
        compiled.rollout.collect()
    experience = compiled.rollout.experience["pair"]
    assert not experience.storage.illegal["pair"].any() and experience.storage.truncated.any()
    assert experience.action["discrete"].unique().tolist() == [0, 1, 2]

    eager.learners["pair"].experience = lent = copy.copy(experience)
    lent.policy = eager.policies["pair"]  # whose normalisers the update moves
    statistics = []
    for trainer in eager, compiled:
        torch.manual_seed(0)
        statistics.append(trainer.learners["pair"].update(0))
    torch.testing.assert_close(*statistics, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(weights_of(eager), weights_of(compiled), atol=1e-4, rtol=0)
    assert compiled.iterate()["kl/pair"] < 0.01  # acting and the loss agree on the log-probabilities


def test_compiled_draws_follow_the_distribution(device):
    logits = torch.tensor([0.0, 1, 1e4, -1, 0.5], device=device).expand(20_000, -1)
    mask, actions = logits < 100, Actions(Discrete(3, 2))
    assert actions.branches == (3, 2)

    def draw():
        return ActionDistribution(logits, mask, None, actions).draw()["discrete"]

    torch.manual_seed(0)
    first, second = torch.compile(draw, fullgraph=True, backend="eager")().T
    shares = torch.bincount(2 * first + second, minlength=6) / len(logits)
    expected = torch.outer(logits[0, :2].softmax(0), logits[0, 3:].softmax(0)).flatten()
    assert not shares[4:].any()
    torch.testing.assert_close(shares[:4], expected, atol=0.015, rtol=0)  # four standard errors


def test_the_compiled_tanh_is_right_to_the_last_place_of_bfloat16():
    x = torch.cat([torch.linspace(-9, 9, 2000), torch.logspace(-20, 20, 50)]).bfloat16()
    torch.testing.assert_close(torch.compile(quick_tanh, backend="eager")(x), x.tanh(), atol=0, rtol=2**-7)


def test_padding_rows_to_a_graphs_sizes_changes_nothing():
    options = {"algorithm": "a2c", "iterations": 3, "num_envs": 64, "rollout_length": 32}
    options |= {"normalise_values": False, "normalise_observations": False}
    plain, padded = (trainer_for(SPARSE, **options) for _ in range(2))
    learner = padded.learners["pair"]
    learner.execution = copy.copy(learner.execution)
    learner.execution.graphs = True  # the functions are bound already, so only the padding follows
    for trainer in plain, padded:
        trainer.iterate()
    learners = [each.learners["pair"] for each in (plain, padded)]
    lengths = [[len(each.rows_to_learn()), len(each.truncated_rows())] for each in learners]
    assert lengths[1] == [1024, 512] != lengths[0]
    torch.testing.assert_close(weights_of(plain), weights_of(padded), atol=1e-4, rtol=0)


@needs_gpu
@pytest.mark.parametrize("env", [SPARSE, Dial()], ids=["game", "dial"])
def test_graphs_are_replayed_with_fresh_draws(env):
    trainer = trained(env, "cuda", iterations=8, num_envs=512)
    (learner,) = trainer.learners.values()
    assert trainer._collect.graphs and learner.graphed_learn.graphs
    assert learner.optimiser.state["step"] == 8 * 4
    drawn = []
    for _ in range(2):
        trainer.sim.reset(seed=0)
        with trainer._random.active():
            trainer._collect()
        drawn.append(learner.experience.action["discrete"].clone())
    assert not drawn[0].equal(drawn[1])


@needs_gpu
def test_graphs_learn_what_eager_code_does():
    runs = [
        trained(
            Game(match=1),
            "cuda",
            iterations=6,
            speed={"precision": "float32", "cuda_graphs": graphs, "skip_forced": False},
        )
        for graphs in (True, False)
    ]
    torch.testing.assert_close(*map(weights_of, runs), atol=1e-3, rtol=0)


@needs_gpu
def test_compiled_graphs_learn():
    trainer = trained(Game(match=1, period=4), "cuda", num_envs=1024, gamma=0.5, speed={"compile": True})
    assert greedy_returns(trainer)["pair"].mean() > 2.3  # 1 for the choice, and 3 halves for forced steps
