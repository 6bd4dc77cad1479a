"""Many runs in one call: their folders, callbacks, failures and worker processes."""

import gc
import itertools
import json
import signal
import subprocess
import sys
import time

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import warpenv
from tests.train.batches import batch_of, iterated, same_tensors, untimed
from tests.train.commands import SMALL, cli, refusal, succeeds
from tests.train.toys import Game
from warpenv.errors import OutOfMemoryError
from warpenv.train import Callback, Checkpoint, DivergedError, Run, batches_of, train, train_many, train_seeds
from warpenv.train.runs.batches import together
from warpenv.train.runs.batches.jobs import Options, Planner
from warpenv.train.runs.folder import RunFolder
from warpenv.train.runs.metrics import read_metrics
from warpenv.train.runs.playback import final_report

BRIEF = {"hidden": [8], "rollout_length": 8, "epochs": 1, "total_steps": 256, "report_episodes": 0}
QUIET = {"device": "cpu", "progress": False}


@pytest.fixture
def no_curves(monkeypatch, no_plots):
    monkeypatch.setattr(together._Together, "draw_curves", lambda self: None)


def logged(folder):
    return [untimed(record) for record in read_metrics(folder / "metrics.jsonl")]


def test_each_seed_leaves_an_ordinary_run(tmp_path, device, no_plots):
    options = [
        *SMALL,
        "--device",
        device,
        "--set",
        "max_episode_steps=12",
        "--set",
        "train.report_episodes=6",
    ]
    command = ["train", "cartpole", *options, "--steps", 256, "--seeds", 3, "--seed", 4, "--out", tmp_path]
    result = json.loads(succeeds(*command, "--json").stdout)
    assert [(each["seed"], each["steps"], each["error"]) for each in result["seeds"]] == [
        (seed, 256, None) for seed in (4, 5, 6)
    ]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["seed-4", "seed-5", "seed-6"]
    assert "seed-4 already holds a run" in refusal(*command)

    run = tmp_path / "seed-5"
    files = [
        "checkpoint.safetensors",
        "config.yaml",
        "curves.png",
        "metrics.jsonl",
        "report.csv",
        "report.json",
    ]
    assert sorted(RunFolder(run).own_files()) == files
    assert len({Image.open(each / "curves.png").tobytes() for each in tmp_path.iterdir()}) == 3
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("entropy/agent")
    expected = [(record["steps"], pytest.approx(record["entropy/agent"])) for record in logged(run)]
    assert [(event.step, event.value) for event in events] == expected and len(events) == 4

    env = warpenv.registry.resolve("cartpole", max_episode_steps=12)
    alone = final_report(env, Checkpoint.load(run), device, None, None).summary
    assert json.loads((run / "report.json").read_text())["summary"][1:] == alone[1:]  # greedy, and random
    succeeds("eval", run, "--num-envs", 2, "--device", device)
    assert json.loads(succeeds("train", run, "--resume", "--steps", 320, "--json").stdout)["steps"] == 320


def test_an_interrupted_batch_resumes_as_if_unbroken_and_takes_new_seeds(tmp_path, no_curves):
    def interrupt(member, metrics):
        if (member.index, member.iteration) == (0, 2):
            signal.raise_signal(signal.SIGINT)

    options = {"seeds": 2, "num_envs": 8, "settings": {"gravity": 5}, **QUIET}
    train_seeds("cartpole", BRIEF, out=tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train_seeds("cartpole", BRIEF, out=tmp_path / "cut", callbacks=[interrupt], **options)
    assert Checkpoint.load(tmp_path / "cut/seed-1").header.iteration == 2
    assert "gamma is 0.995 in the checkpoint" in refusal(
        "train", tmp_path / "cut", "--resume", "--set", "train.gamma=0.5"
    )
    assert "Trained 2 seeds" in succeeds("train", tmp_path / "cut", "--resume", "--device", "cpu").stdout
    for name in "seed-0", "seed-1":
        cut, whole = tmp_path / "cut" / name, tmp_path / "whole" / name
        assert same_tensors(Checkpoint.load(cut), Checkpoint.load(whole)) and logged(cut) == logged(whole)

    first, _, new = train_seeds("cartpole", seeds=3, out=tmp_path / "cut", resume=True, **QUIET)
    assert (first.metrics, new.steps, new.config) == ({}, 256, first.config)
    assert Checkpoint.load(new.out).header.settings["gravity"] == 5


class Diary(Callback):
    """Notes each member's moments, adds a metric, and stops the second member early."""

    def __init__(self):
        self.moments = {}

    def on_start(self, member):
        self.moments[member.index] = ["start"]

    def on_iteration(self, member, metrics):
        self.moments[member.index].append(member.iteration)
        metrics["my/index"] = torch.tensor(member.index)
        if (member.index, member.iteration) == (1, 2):
            member.stop()

    def on_checkpoint(self, member, path):
        self.moments[member.index].append(f"saved {Checkpoint.load(path).header.iteration}")

    def on_end(self, member):
        self.moments[member.index].append("failed" if member.error else "end")


@pytest.mark.parametrize("workers", [None, 0, pytest.param(2, marks=pytest.mark.slow)])
def test_runs_stop_and_fail_alone(tmp_path, workers, no_curves):
    changes = [{"total_steps": 192}, {"clip": 0.1}, {"learning_rate": 1e30}, {"gamma": 7}, {}]
    runs = [Run(tmp_path / str(i), BRIEF | each, num_envs=8) for i, each in enumerate(changes)]
    (tmp_path / "4").mkdir(), (tmp_path / "4/curves.png").write_text("mine")
    diary = Diary()
    members = train_many("cartpole", runs, callbacks=[diary], workers=workers, **QUIET)
    assert diary.moments == {
        0: ["start", "saved 0", 1, 2, 3, "saved 3", "end"],
        1: ["start", "saved 0", 1, 2, "saved 2", "end"],
        2: ["start", "saved 0", "failed"],
    }
    short, stopped, diverged, wrong, blocked = members
    assert (short.error, short.steps, stopped.error, stopped.stopped) == (None, 192, None, True)
    assert isinstance(diverged.error, DivergedError) and Checkpoint.load(diverged.out).header.iteration == 0
    assert "gamma=7" in str(wrong.error) and "would replace curves.png" in str(blocked.error)
    assert [record["my/index"] for record in logged(stopped.out)] == [1, 1]
    assert short.episode_means()["return/agent"] == short.metrics["return/agent"]


@pytest.mark.parametrize("workers", [None, 0])
def test_a_callbacks_exception_ends_the_whole_call(tmp_path, workers):
    runs = [Run(tmp_path / str(seed), BRIEF, seed, num_envs=8) for seed in range(2)]
    with pytest.raises(ZeroDivisionError):
        train_many("cartpole", runs, callbacks=[lambda member, metrics: 1 / 0], workers=workers, **QUIET)


@pytest.mark.slow
def test_an_interrupt_saves_a_workers_run_and_starts_no_other(tmp_path):
    def interrupt(member, metrics):
        if member.iteration == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train_seeds(
            "cartpole", BRIEF, seeds=2, out=tmp_path, num_envs=8, callbacks=[interrupt], workers=1, **QUIET
        )
    assert Checkpoint.load(tmp_path / "seed-0").header.iteration == 3
    assert not RunFolder(tmp_path / "seed-1").own_files()


def test_a_seed_that_a_curriculum_has_changed_goes_on_in_its_own_simulator(tmp_path, no_curves, monkeypatch):
    def lighter(trainer, metrics):
        trainer.sim.data["gravity"] = 1

    monkeypatch.setattr(torch, "get_num_threads", lambda: 0)  # so no worker is started
    options = {"num_envs": 8, **QUIET}
    train("cartpole", BRIEF, seed=1, out=tmp_path / "seed-1", callbacks=[lighter], **options)
    members = train_seeds("cartpole", {"total_steps": 320}, seeds=2, out=tmp_path, resume=True, **options)
    gravity = [Checkpoint.load(each.out).tensors["simulator/0/gravity"].item() for each in members]
    assert gravity == pytest.approx([9.8, 1]) and [each.steps for each in members] == [320, 320]


def test_each_seed_follows_a_curriculum_as_it_would_alone(tmp_path, no_curves):
    def curriculum(run, metrics):
        run.sim.data["gravity"] = 50.0 * run.iteration * (1 + run.seed)
        metrics["my/weights"] = sum(each.sum() for each in run.policies["agent"].parameters()).item()

    options = {"num_envs": 8, "callbacks": [curriculum], **QUIET}
    with pytest.raises(AttributeError, match="no `sim` for callbacks: pass workers=0"):
        train_seeds("cartpole", BRIEF, seeds=2, out=tmp_path / "batch", **options)
    train_seeds("cartpole", BRIEF, seeds=2, out=tmp_path / "batch", workers=0, resume=True, **options)

    for member in train_seeds("cartpole", BRIEF, seeds=2, out=tmp_path / "many", workers=0, **options):
        alone = tmp_path / f"alone-{member.seed}"
        train("cartpole", BRIEF, seed=member.seed, out=alone, **options)
        assert logged(member.out) == logged(alone)
        for folder in member.out, tmp_path / "batch" / member.out.name:
            assert Checkpoint.load(folder).tensors["simulator/0/gravity"].item() == 200 * (1 + member.seed)
        with pytest.raises(AttributeError, match="is not training"):  # its memory is free
            _ = member.sim


def test_a_single_run_and_a_folder_of_seeds_are_not_taken_for_each_other(tmp_path, no_curves):
    train("cartpole", BRIEF, out=tmp_path / "seed-4", num_envs=8, **QUIET)
    with pytest.raises(ValueError, match="holds a single run"):
        train_seeds("cartpole", BRIEF, seeds=2, out=tmp_path / "seed-4", **QUIET)
    assert f"such as {tmp_path / 'seed-4'}" in refusal("export", tmp_path, "--out", tmp_path / "policy.pt2")


def test_only_runs_whose_shapes_agree_share_a_batch():
    varied = {"learning_rate": [1, 0], "entropy_weight": 1, "clip": 1, "gamma": 1, "gae_lambda": 1}
    runs = [
        Run("a"),
        Run("b", {"hidden": [3]}),
        Run("c", varied | {"total_steps": 5, "groups.agent.value_weight": 2}, seed=3),
        Run("d", settings={"gravity": 1}),
        Run("e", num_envs=3),
        Run("f", {"hidden": [3], "gamma": 0.5}),
        Run("g", {"gamma": 2}),
        Run("h", {"speed.compile": True}),
        Run("i", {"speed.compile": True}),
        Run("j", {"algorithm": "a2c"}),
    ]
    assert batches_of("cartpole", runs) == [[0, 2], [1, 5], [3], [4], [6], [7], [8], [9]]
    assert batches_of(Game(), [Run("a"), Run("b")], players={"rival": print}) == [[0], [1]]


def own_model(dropout):
    class Model(torch.nn.Module):
        memory_size = 0

        def __init__(self, spec):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(4, spec.outputs + 1))

        def forward(self, inputs):
            outputs = self.layers(inputs.obs)
            return outputs[:, 1:], outputs[:, 0]

    return {"agent": Model}


@pytest.mark.parametrize(
    ("dropout", "batched"), [(0, True), pytest.param(0.1, False, marks=pytest.mark.slow)]
)
def test_a_users_model_is_batched_or_else_trained_in_workers(tmp_path, dropout, batched, no_curves, capsys):
    options = {"models": own_model(dropout), "num_envs": 8, "device": "cpu"}
    members = train_seeds("cartpole", BRIEF, seeds=2, out=tmp_path, **options)
    assert [(member.error, member.steps) for member in members] == [(None, 256)] * 2
    assert ("train apart" in capsys.readouterr().err) != batched
    alone = train("cartpole", BRIEF, seed=1, out=tmp_path / "alone", progress=False, **options)
    assert logged(members[1].out) != logged(members[0].out)
    if not batched:
        torch.testing.assert_close(Checkpoint.load(members[1].out).tensors, alone.checkpoint().tensors)


def test_what_cannot_be_done_is_refused_before_any_folder_is_made(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(OutOfMemoryError, match=r"a batch of 1,000,000,000 runs, at about .* MB each, needs"):
        train_seeds("cartpole", seeds=10**9, out=out, device="cpu")
    with pytest.raises(ValueError, match="two runs have the same folder"):
        train_seeds("cartpole", seeds=[1, 1], out=out)
    command = ["train", "cartpole", "--out", out]
    assert "num_envs must be a positive integer" in refusal(*command, "--seeds", 2, "--num-envs", "auto")
    assert "no checkpoint of these seeds" in refusal(*command, "--seeds", 2, "--resume")
    assert "only with --seeds" in refusal(*command, "--workers", 2)
    assert "initial_std would have no effect" in refusal(
        *command, "--seeds", 2, "--set", "train.initial_std=2"
    )
    assert not out.exists()


def test_the_command_names_the_seeds_that_failed(tmp_path):
    result = cli(
        "train", "cartpole", *SMALL, "--seeds", 2, "--set", "train.learning_rate=1e30", "--out", tmp_path
    )
    assert result.exit_code == 1 and "2 of 2 seeds failed:\n  seed 0: training stopped in" in result.output


@pytest.mark.slow
@pytest.mark.parametrize("network", [{"hidden": [128, 128]}, {"memory": "gru"}])
def test_memory_grows_linearly_and_about_as_estimated(network, monkeypatch):
    monkeypatch.setattr("warpenv.train.execution.LARGEST_KEPT_BLOCK", 0)
    options = Options("cartpole", "cpu")
    job = Planner(options).job(Run("unused", network | {"epochs": 1, "speed.cpu_graphs": False}))

    def peak(count):
        gc.collect()
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
        ) as run:
            iterated(batch_of(job.plan.env, [job.plan.config] * count, range(count), envs=64), 1)
        events = [each for each in run.profiler.kineto_results.events() if each.name() == "[memory]"]
        events.sort(key=lambda each: each.start_ns())
        return max(itertools.accumulate(each.nbytes() for each in events))

    one, two, three = map(peak, (1, 2, 3))
    assert three - two == pytest.approx(two - one, rel=0.1)
    assert 0.5 < (three - two) / together.Trial(job, options).nbytes < 1


@pytest.mark.slow
def test_a_killed_batch_resumes_as_if_unbroken(tmp_path):
    options = [*SMALL, "--steps", "2560", "--seeds", "3", "--set", "train.report_episodes=0"]
    command = [sys.executable, "-m", "warpenv", "train", "cartpole", *options]
    subprocess.run([*command, "--out", tmp_path / "whole"], check=True)
    with subprocess.Popen(
        [*command, "--set", "train.checkpoint_seconds=0", "--out", tmp_path / "cut"]
    ) as run:
        while len(read_metrics(tmp_path / "cut/seed-2/metrics.jsonl")) < 5 and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    assert Checkpoint.load(tmp_path / "cut/seed-0").header.iteration < 40
    subprocess.run([*command[:4], tmp_path / "cut", "--resume", "--device", "cpu"], check=True)
    for seed in range(3):
        cut, whole = (tmp_path / name / f"seed-{seed}" for name in ("cut", "whole"))
        assert same_tensors(Checkpoint.load(cut), Checkpoint.load(whole)) and logged(cut) == logged(whole)
