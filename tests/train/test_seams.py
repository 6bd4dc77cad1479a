"""The places where the trainer is extended: algorithms, memory, samplers and callbacks."""

import pytest
import torch
from torch import nn

import warpenv
from tests.train.commands import refusal, succeeds
from tests.train.toys import ALONE, QUICK, Game, greedy_returns, trainer_for, weights_of
from warpenv.evaluation import evaluate
from warpenv.train import Callback, Checkpoint, TrainConfig, Trainer, load_policy, train
from warpenv.train.algorithms import ALGORITHMS
from warpenv.train.algorithms.algorithm import Algorithm, AlgorithmSettings
from warpenv.train.algorithms.optimiser import FlatAdam
from warpenv.train.collect.samplers import SequenceSampler
from warpenv.train.runs.metrics import read_metrics
from warpenv.train.runs.plan import plan

MORTAL = Game(length=5, dies_at=3, period=2)


class StepSettings(AlgorithmSettings):
    step_size: float = 0.0


class Reinforce(Algorithm):
    """The policy gradient of the next reward alone, over whole sequences."""

    Settings, statistics, learns_memory = StepSettings, ("loss", "replay_error"), True

    def __init__(self, experience, settings, execution):
        super().__init__(experience, settings, execution)
        self.sampler = SequenceSampler(experience, minibatches=1)
        self.optimiser = FlatAdam(self.policy.parameters(), max_grad_norm=1, fused=False)
        self.optimiser.learning_rate.fill_(settings.step_size)

    def update(self, progress):
        experience, (sequences,) = self.experience, self.sampler.epoch()
        storage, width = experience.storage, sequences.shape[1]
        ended = (storage.terminated | storage.truncated)[..., None].expand_as(experience.alive).flatten()
        memory = None if experience.first_memory is None else experience.first_memory[sequences[0]]
        log_probs = []
        for rows in sequences:
            mask, action = experience.choices(rows)
            if memory is not None:
                memory = memory * ~ended[rows, None]
            distribution, memory = self.policy.decide(experience.inputs(rows)._replace(memory=memory), mask)
            if memory is not None:
                memory = memory * experience.alive.flatten()[rows, None]
            log_probs.append(distribution.log_prob(action))
        log_prob, reward = torch.stack(log_probs), experience.reward.flatten()[sequences + width]
        loss = -(log_prob * (reward - reward.mean())).mean()
        self.optimiser.step(loss)
        return torch.stack([loss, (log_prob - experience.log_prob.flatten()[sequences]).abs().max()]).detach()

    def state(self):
        return self.optimiser.state


class Counter(nn.Module):
    """Remembers how many steps it has seen, and prefers the choice of that number."""

    memory_size = 1

    def __init__(self, spec):
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(()))

    def recur(self, inputs):
        choices = torch.arange(3, device=inputs.memory.device)
        return -self.sharpness * (choices - inputs.memory).abs(), inputs.memory + 1


@pytest.fixture
def reinforce(monkeypatch):
    """Makes a trainer whose pair learns by `Reinforce`, while the run's defaults are PPO's."""
    monkeypatch.setitem(ALGORITHMS, "reinforce", Reinforce)

    def build(env, device="cpu", step_size=0.0, **options):
        groups = ALONE | {"pair": {"algorithm": "reinforce", "step_size": step_size}}
        return trainer_for(env, device, groups=groups, **options)

    return build


def test_an_algorithm_brings_its_own_settings_statistics_and_state(reinforce, device, tmp_path):
    trainer = reinforce(Game(match=1), device, step_size=0.05)
    *_, last = trainer
    assert (greedy_returns(trainer)["pair"] == 4).all()
    assert "replay_error/pair" in last and "kl/pair" not in last
    trainer.checkpoint().save(tmp_path / "file")
    resumed = reinforce(Game(match=1), device, step_size=0.05, resume=tmp_path / "file")
    assert resumed.learners["pair"].optimiser.state["step"] == 25


@pytest.mark.usefixtures("reinforce")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "reinforce", "clip": 0.1}, r"unknown setting 'clip' \(the settings are .*step_size\)"),
        ({"groups": {"pair": {"step_size": 1}}}, "in the group 'pair': unknown setting 'step_size'"),
        ({"algorithm": "dqn"}, "algorithm='dqn': expected one of ppo, a2c, pqn, sac, reinforce"),
        ({"groups": {"pair": {"algorithm": "dqn"}}}, "in the group 'pair': algorithm='dqn'"),
        ({"gamma": 2}, "gamma=2: "),
    ],
)
def test_a_setting_of_another_algorithm_is_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        TrainConfig.checked(settings)


@pytest.mark.usefixtures("reinforce")
def test_another_algorithm_leaves_the_inherited_settings_that_it_lacks():
    everywhere = plan("covid", {"algorithm": "reinforce", "step_size": 1}).config
    assert everywhere.for_group("planner").algorithm_settings == StepSettings(step_size=1)
    assert everywhere.groups == {"planner": {"agent_embedding": 0}}
    in_one_group = plan("covid", {"groups.planner.algorithm": "reinforce"}).config
    assert in_one_group.for_group("planner").algorithm_settings == StepSettings()
    assert in_one_group.for_group("states") == plan("covid").config.for_group("states")
    with pytest.raises(ValueError, match="unknown setting 'epochs'"):
        plan("cartpole", {"algorithm": "reinforce", "epochs": 3})


@pytest.mark.parametrize("in_a_group", [False, True])
def test_a_missing_algorithm_stops_only_a_resume(in_a_group, monkeypatch, tmp_path):
    sim, own = warpenv.make("cartpole", 2, "cpu"), {"algorithm": "reinforce", "step_size": 0.5}
    with monkeypatch.context() as patch:
        patch.setitem(ALGORITHMS, "reinforce", Reinforce)
        trainer = Trainer(sim, {"groups": {"agent": own}} if in_a_group else own)
        trainer.checkpoint().save(tmp_path / "checkpoint.safetensors")
    loaded = load_policy(sim, "agent", tmp_path)
    torch.testing.assert_close(loaded.state_dict(), trainer.policies["agent"].state_dict())
    succeeds("eval", tmp_path, "--num-envs", 2, "--device", "cpu", "--out", tmp_path)
    assert "algorithm='reinforce': expected one of ppo" in refusal("train", tmp_path, "--resume")
    for config in None, Checkpoint.load(tmp_path).header.config:
        with pytest.raises(ValueError, match=r"algorithm='reinforce'.*ALGORITHMS"):
            Trainer(sim, config, resume=tmp_path)


def test_an_update_that_does_not_fit_its_statistics_is_named(reinforce, monkeypatch):
    monkeypatch.setattr(Reinforce, "update", lambda self, progress: torch.zeros(()))
    with pytest.raises(ValueError, match=r"Reinforce\.update must return"):
        reinforce(Game(), num_envs=2).iterate()


def test_memory_sees_forced_steps_crosses_rollouts_and_ends_with_a_life(reinforce, device):
    trainer = reinforce(MORTAL, device, models={"pair": Counter}, rollout_length=3, num_envs=4)
    for iteration in range(6):
        assert trainer.iterate()["replay_error/pair"] < 1e-6
        age = 3 * iteration % 5  # of the episode, when this rollout began
        expected = [age, age if age <= 3 else 0]  # the second agent acts for the last time at age 2
        assert trainer.rollout.experience["pair"].first_memory.view(4, 2).tolist() == [expected] * 4


def test_memory_is_resumed(reinforce):
    options = {"models": {"pair": Counter}, "rollout_length": 3, "step_size": 0.1, "iterations": 4}
    whole = reinforce(Game(length=5, own_index=1), **options)
    whole.iterate()
    resumed = reinforce(Game(length=5, own_index=1), resume=whole.checkpoint(), **options)
    list(whole), list(resumed)
    assert weights_of(resumed).equal(weights_of(whole))


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_a_played_policy_remembers_within_an_episode_only(reinforce, device, autoreset):
    checkpoint = reinforce(Game(), device, models={"pair": Counter}).checkpoint()
    sim = warpenv.make(Game(length=3), 2, device, autoreset)
    policy, played = load_policy(sim, "pair", checkpoint, Counter), []

    def play(step):
        actions = sim.sample_actions() | {"pair": policy.play(step, greedy=True)}
        played.append(actions["pair"][0, 0].item())
        return actions

    for _ in range(2):
        evaluate(sim, play)
    assert played == [0, 1, 2] * 2


def test_an_actor_moves_the_memory_only_of_the_rows_that_it_plays(reinforce, device):
    trainer = reinforce(Game(), device, models={"pair": Counter}, num_envs=2)
    sim, actor = trainer.sim, trainer.actors["pair"]
    step = sim.step(sim.sample_actions())
    actor.play_rows(step, torch.tensor([1, 2], device=device), sim.sample_actions()["pair"])
    assert actor.memory.flatten().tolist() == [0, 1, 1, 0]


def test_an_algorithm_for_rows_refuses_a_model_with_memory(reinforce, monkeypatch):
    monkeypatch.setattr(Reinforce, "learns_memory", False)
    with pytest.raises(ValueError, match="'pair' has memory, which Reinforce cannot train"):
        reinforce(Game(), models={"pair": Counter})


@pytest.mark.parametrize("whole_replicas", [False, True])
def test_each_sequence_is_whole_and_in_one_minibatch(device, whole_replicas):
    experience = trainer_for(Game(), device, num_envs=12, rollout_length=5).rollout.experience["pair"]
    rows = SequenceSampler(experience, 3, whole_replicas).epoch()
    t, replica, agent = torch.unravel_index(rows.cpu(), experience.alive.shape)
    assert rows.shape == (3, 5, 8) and rows.flatten().sort().values.tolist() == list(range(5 * 24))
    assert (t == torch.arange(5)[:, None]).all()
    assert (replica == replica[:, :1]).all() and (agent == agent[:, :1]).all()
    assert not whole_replicas or (replica[..., ::2] == replica[..., 1::2]).all()
    with pytest.raises(ValueError, match="cannot make 5 minibatches"):
        SequenceSampler(experience, 5, whole_replicas)


@pytest.mark.usefixtures("no_plots")
def test_callbacks_see_the_run_change_it_and_stop_it(tmp_path):
    calls = []

    class Watcher(Callback):
        def on_start(self, trainer):
            calls.append("start")

        def on_checkpoint(self, trainer, path):
            calls.append(Checkpoint.load(path).header.iteration)

        def on_end(self, trainer):
            calls.append("end")

    def curriculum(trainer, metrics):
        trainer.sim.data["wage"] = trainer.iteration
        metrics["curriculum/wage"] = trainer.iteration
        if trainer.iteration == 3:
            trainer.stop()

    config = QUICK | {"groups": ALONE, "report_episodes": 0}
    options = {"out": tmp_path, "num_envs": 100, "device": "cpu", "progress": False}
    train(Game(), config | {"total_steps": 8000}, callbacks=[Watcher(), curriculum], **options)
    records = read_metrics(tmp_path / "metrics.jsonl")
    assert calls == ["start", 0, 3, "end"]
    assert [(each["return/pair"], each["curriculum/wage"]) for each in records] == [(0, 1), (4, 2), (8, 3)]
    assert train(Game(), {"total_steps": 3200}, resume=True, **options).episode_means()["return/pair"] == 12
    with pytest.raises(TypeError, match="an instance of Callback"):
        train(Game(), config, callbacks=[Watcher], **options)
