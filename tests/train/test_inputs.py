"""What the trainer and the evaluation are given takes effect, or is refused."""

import threading
import time

import numpy as np
import pytest
import torch

import warpenv
from tests.train.test_learning import Linear
from tests.train.toys import Dial, Game, trained, trainer_for, weights_of
from warpenv.evaluation import evaluate
from warpenv.train import TrainConfig, Trainer, load_policy, trained_policy
from warpenv.train.layers import compressed


def test_stack_is_the_simulators_or_is_refused():
    with pytest.raises(ValueError, match=r"stack=4, and the simulator has stack=1"):
        Trainer(warpenv.make("cartpole", 4, "cpu"), TrainConfig(stack=4))
    sim = warpenv.make("cartpole", 4, "cpu", stack=2)
    with pytest.raises(ValueError, match=r"stack=1, and the simulator has stack=2"):
        Trainer(sim, TrainConfig(stack=1))
    assert trained_policy(Trainer(sim).checkpoint()).settings == {"stack": 2}


def test_a_model_for_a_group_without_a_network_is_refused():
    with pytest.raises(ValueError, match="'rival' is given a model"):
        trainer_for(Game(), models={"rival": Linear})


def test_paths_and_dicts_stand_for_checkpoints_and_configs(tmp_path):
    settings = {"total_steps": 64, "rollout_length": 4, "gamma": 0.5, "speed.fused_adam": False}
    first = Trainer(warpenv.make("cartpole", 4, "cpu"), settings, seed=7)
    assert (first.config.gamma, first.config.speed.fused_adam, first.iterations) == (0.5, False, 4)
    first.iterate()
    first.checkpoint().save(tmp_path / "checkpoint.safetensors")
    for path in tmp_path, str(tmp_path / "checkpoint.safetensors"):
        loaded = load_policy(first.sim, "agent", path)
        torch.testing.assert_close(loaded.state_dict(), first.policies["agent"].state_dict())
    resumed = Trainer(warpenv.make("cartpole", 4, "cpu"), resume=tmp_path)
    assert len(list(resumed)) == len(list(first)) == 3 and weights_of(resumed).equal(weights_of(first))

    (tmp_path / "mine.yaml").write_text("env: cartpole\ntrain: {epochs: 7}\n")
    assert Trainer(first.sim, tmp_path / "mine.yaml").config.epochs == 7
    with pytest.raises(ValueError, match=r"unknown setting 'epoch' \(the settings are .*epochs"):
        Trainer(first.sim, {"epoch": 1})
    with pytest.raises(TypeError, match="expected a Checkpoint"):
        load_policy(first.sim, "agent", 3)


@pytest.mark.parametrize(
    "seed", [0, np.int64(5), 2**64 - 1, list(range(64))], ids=["0", "numpy", "large", "list"]
)
def test_a_seeded_evaluation_repeats_and_leaves_the_callers_draws_alone(device, seed):
    trainer = trainer_for(Game(own_index=1), device, num_envs=64)
    sim, policy = trainer.sim, trainer.policies["pair"]

    def by_hand(step):
        return {"pair": policy.play(step), "rival": torch.randint(3, (64, 1)).to(device)}

    for play in by_hand, trained_policy(trainer.checkpoint()).build(sim):
        before = torch.get_rng_state()
        first = evaluate(sim, play, seed).returns["pair"]
        assert torch.get_rng_state().equal(before)
        torch.rand(3)
        assert (evaluate(sim, play, seed).returns["pair"] == first).all()
        assert (evaluate(sim, play, 1).returns["pair"] != first).any()  # rewards follow from the draws alone


def test_trainers_and_evaluations_in_threads_draw_as_they_would_alone():
    def sleepy(step):
        time.sleep(0.001)  # lets the other threads in, in the middle of a rollout
        return torch.randint(3, (32, 1))

    def training(seed):
        return weights_of(trained(Game(match=1, stake=1), iterations=3, seed=seed, players={"rival": sleepy}))

    def evaluation(seed):
        sim = warpenv.make(Game(stake=1, length=30), 32, "cpu")
        played = evaluate(sim, lambda step: sim.sample_actions() | {"rival": sleepy(step)}, seed)
        return torch.tensor(played.returns["rival"])

    jobs = [(training, 0), (training, 1), (evaluation, 2)]
    together = {}
    threads = [
        threading.Thread(target=lambda j=job, s=seed: together.update({s: j(s)})) for job, seed in jobs
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(together, {seed: job(seed) for job, seed in jobs}, rtol=0, atol=0)


@pytest.mark.parametrize(("env", "group"), [(Game(match=1), "pair"), (Dial(), "agent")], ids=["game", "dial"])
def test_a_compressed_policy_takes_half_the_memory_and_plays_alike(device, env, group):
    trainer = trained(env, device, iterations=2, hidden=[256, 256], learning_rate=1e-3)
    policy, step = trainer.policies[group], trainer.sim.reset(seed=1)
    small = compressed(policy)
    before, after = (sum(part.nbytes for part in each.state_dict().values()) for each in (policy, small))
    assert after < 0.56 * before
    torch.testing.assert_close(small.play(step, True), policy.play(step, True), atol=1e-2, rtol=0)
    inputs = trainer.rollout.experience[group].inputs(torch.arange(8, device=device))
    with torch.no_grad():
        torch.testing.assert_close(small.value(inputs), policy.value(inputs), atol=1e-2, rtol=0)


def test_a_lone_layer_is_compressed_too():
    layer = torch.nn.Linear(3, 2)
    assert compressed(layer).state_dict()["levels"].dtype == torch.int16
    torch.testing.assert_close(compressed(layer)(torch.ones(3)), layer(torch.ones(3)), atol=1e-4, rtol=0)
