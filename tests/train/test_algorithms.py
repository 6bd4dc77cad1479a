"""PQN and SAC in whole runs: settings, checkpoints, playing, self-play and schemas."""

import json

import pytest
import torch

import warpenv
from tests.train.commands import refusal, succeeds
from tests.train.test_memory import OwnGRU
from tests.train.toys import Dial, weights_of
from tests.train.value_toys import Churn, Pictures, Sliders, Tables, greedy_return, make_trainer, train_fully
from warpenv.train import Checkpoint, TrainConfig, Trainer, load_policy
from warpenv.train.algorithms import ALGORITHMS
from warpenv.train.runs.plan import changed_config, plan

PQN = {"algorithm": "pqn", "hidden": [16], "epochs": 1, "minibatches": 2}
SAC = {"algorithm": "sac", "hidden": [16], "updates_per_step": 1, "batch_size": 32, "warmup_size": 0}
MEMORY = {"memory": "gru", "memory_width": 4}
SLIDING = Churn(continuous=True)
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("cartpole", {"algorithm": "pqn", "clip": 0.1}, "clip needs `algorithm: ppo` or `algorithm: a2c`"),
        ("cartpole", {"mixer": "vdn"}, "unknown setting 'mixer'.* mixer needs `algorithm: pqn`"),
        ("cartpole", {"groups.agent.tau": 0.1}, "in the group 'agent': .* tau needs `algorithm: sac`"),
        ("cartpole", {"algorithm": "pqn", "central_critic": True}, "central_critic does not apply to .*pqn"),
        ("cartpole", {"algorithm": "pqn", "mixer_width": 8}, "mixer_width would have no effect"),
        ("cartpole", {"algorithm": "pqn", "epsilon": [2, 0]}, "epsilon=.* at most 1"),
        ("cartpole", {"algorithm": "sac"}, "`algorithm: sac` needs continuous actions alone"),
        ("pendulum", {"algorithm": "pqn"}, "`algorithm: pqn` needs discrete actions alone"),
        ("pendulum", {"algorithm": "sac", "shared_trunk": True}, "shared_trunk does not apply to .*sac"),
        ("pendulum", {"algorithm": "sac", "target_entropy": 1}, "target_entropy=1"),
        (Dial(), {"algorithm": "sac"}, "the group 'agent' has discrete ones"),
        (Dial(), {"algorithm": "pqn"}, "the group 'agent' has continuous ones"),
        (Tables(), {"algorithm": "pqn", "mixer": "vdn", "self_play": {}}, "`mixer: vdn` .* under self_play"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(env, settings, message):
    with pytest.raises(ValueError, match=message):
        Trainer(warpenv.make(env, 8, "cpu"), settings)


def test_a_trainers_setting_without_its_prefix_is_told_what_to_write(tmp_path):
    options = ["--set", "algorithm=pqn", "--set", "mixer=vdn", "--out", tmp_path]
    assert "write --set train.algorithm=pqn --set train.mixer=vdn" in refusal("train", "cartpole", *options)


def test_another_algorithm_keeps_what_was_chosen_and_takes_its_own_defaults():
    shipped = plan("cartpole").config
    spelled_out = shipped.model_dump(mode="json") | {"central_critic": True, "hidden": [5]}
    for pqn in (
        changed_config(spelled_out, {"algorithm": "pqn"}).for_group("agent"),
        changed_config(spelled_out, {"groups.agent.algorithm": "pqn"}).for_group("agent"),
    ):
        assert (pqn.gamma, pqn.hidden) == (shipped.gamma, (5,))
        assert pqn.layer_norm and not pqn.central_critic and pqn.max_grad_norm == 10
    assert not TrainConfig(algorithm="pqn", layer_norm=False).for_group("agent").layer_norm
    assert not TrainConfig(algorithm="pqn", groups={"a": {"algorithm": "ppo"}}).for_group("a").layer_norm


def test_a_loaded_policy_is_trained_only_by_an_algorithm_of_its_head(tmp_path):
    sim, file = warpenv.make(Tables(), 8, "cpu"), tmp_path / "file"
    Trainer(sim, {"algorithm": "pqn"}).checkpoint().save(file)
    assert Trainer(sim, {"algorithm": "pqn", "mixer": "vdn", "load": file}).iterate()["loss/pair"] > 0
    with pytest.raises(ValueError, match="has the head 'q_values', and PPO trains the head 'actor_critic'"):
        Trainer(sim, {"load": file})
    with pytest.raises(ValueError, match="`mixer: qmix` needs the state"):
        Trainer(sim, {"algorithm": "pqn", "mixer": "qmix", "load": file})


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Churn(), PQN | MEMORY | {"mixer": "qmix"}),
        (SLIDING, SAC | {"buffer_size": 100}),
        pytest.param(Churn(), PQN | {"self_play": {"save_every": 1, "games": 4}}, marks=SLOW),
        pytest.param(SLIDING, SAC | {"self_play": {"save_every": 1, "games": 4}}, marks=SLOW),
        pytest.param(SLIDING, SAC | MEMORY | {"central_critic": True, "share_weights": False}, marks=SLOW),
    ],
)
def test_a_resumed_run_goes_on_bit_for_bit(env, options, tmp_path):
    whole = make_trainer(env, num_envs=4, iterations=4, **options)
    whole.iterate(), whole.iterate()
    whole.checkpoint().save(tmp_path / "file")
    resumed = make_trainer(env, num_envs=4, iterations=4, resume=tmp_path / "file", **options)
    list(whole), list(resumed)
    assert weights_of(resumed).equal(weights_of(whole))
    torch.testing.assert_close(resumed.checkpoint().tensors, whole.checkpoint().tensors, rtol=0, atol=0)


def test_without_a_saved_buffer_a_resumed_run_warms_up_again():
    options = SAC | {"save_buffer": False, "warmup_size": 100, "num_envs": 4}
    first = make_trainer(Sliders(safety=1), **options)
    assert [first.iterate()["loss/pair"] != 0 for _ in range(2)] == [False, True]
    checkpoint = first.checkpoint()
    resumed = make_trainer(Sliders(safety=1), resume=checkpoint, **options)
    assert not checkpoint.under("replay")
    assert [resumed.iterate()["loss/pair"] != 0 for _ in range(2)] == [False, True]


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(("env", "algorithm"), [("cartpole", "pqn"), ("pendulum", "sac")])
def test_a_policy_is_played_without_its_algorithm(env, algorithm, tmp_path, monkeypatch):
    small = ["--steps", 64, "--num-envs", 2, "--set", "train.report_episodes=0", "--device", "cpu"]
    succeeds("train", env, "--set", f"train.algorithm={algorithm}", *small, "--out", tmp_path)
    monkeypatch.delitem(ALGORITHMS, algorithm)
    evaluation = ["eval", tmp_path, "--json", "--num-envs", 4, "--device", "cpu", "--out", tmp_path]
    sampled, greedy = (
        json.loads(succeeds(*evaluation, *how).stdout)["mean_return"] for how in ([], ["--greedy"])
    )
    assert (sampled == greedy) == (algorithm == "pqn")
    assert Checkpoint.load(tmp_path).header.policies["agent"].network.head != "actor_critic"


def test_an_assessment_has_q_values_in_the_units_of_the_reward():
    options = PQN | {"epsilon": 1, "epochs": 4, "learning_rate": [0.03, 0]}
    trainer = train_fully(Tables(gifts=True), **options)
    assessment = load_policy(trainer.sim, "pair", trainer.checkpoint()).assess(trainer.sim.reset())
    expected = torch.tensor([1.5, 0.5]).expand(32, 2, 2)  # the other agent gives 3 half of the time
    torch.testing.assert_close(assessment.q_values, expected, rtol=0, atol=0.2)
    assert assessment.value.equal(assessment.q_values[..., 0]) and assessment.probabilities[..., 0].all()


@SLOW
@pytest.mark.parametrize("options", [PQN, PQN | {"mixer": "qmix"}, SAC, SAC | {"central_critic": True}])
def test_a_cue_is_read_from_a_dict_of_a_set_and_an_image(options):
    env = Pictures(continuous=options["algorithm"] == "sac")
    assert greedy_return(train_fully(env, learning_rate=0.003, **options | {"hidden": [64, 64]})) == 1


@SLOW
@pytest.mark.parametrize(("env", "options"), [(Churn(), PQN), (SLIDING, SAC)])
def test_a_users_recurrent_model_is_trained(env, options):
    config = options | {"rollout_length": 4}
    del config["hidden"]
    trainer = Trainer(warpenv.make(env, 4, "cpu"), config, models={"trio": OwnGRU})
    before = trainer.policies["trio"].model.cell.weight_hh.clone()
    trainer.iterate()
    assert not trainer.policies["trio"].model.cell.weight_hh.equal(before)


def test_sacs_critics_may_have_memory_although_a_users_model_has_none():
    class Linear(torch.nn.Linear):
        def actor(self, inputs):
            return super().forward(inputs.obs)

        def forward(self, inputs):
            return self.actor(inputs), None

    models = {"trio": lambda spec: Linear(spec.observation.size, spec.outputs)}
    trainer = Trainer(warpenv.make(SLIDING, 4, "cpu"), SAC | MEMORY | {"rollout_length": 3}, models=models)
    assert trainer.iterate()["value_loss/trio"] > 0 and trainer.rollout.experience["trio"].critic_memory.any()


@pytest.mark.parametrize(
    ("env", "options"),
    [(Churn(), PQN | {"mixer": "qmix", "epochs": 4}), (SLIDING, SAC | {"central_critic": True})],
)
def test_cpu_graphs_change_no_bit(env, options):
    runs = [
        train_fully(env, num_envs=4, iterations=4, speed={"cpu_graphs": on}, **options)
        for on in (True, False)
    ]
    assert weights_of(runs[0]).equal(weights_of(runs[1]))


@SLOW
@pytest.mark.parametrize(("env", "options"), [(Churn(), PQN | {"mixer": "qmix"}), (SLIDING, SAC | MEMORY)])
def test_bfloat16_gives_nearly_the_same_first_losses(env, options):
    speeds = [{"precision": precision} for precision in ("float32", "bfloat16")]
    exact, rounded = (make_trainer(env, speed=speed, **options).iterate()["loss/trio"] for speed in speeds)
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.1)
