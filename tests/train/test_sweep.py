"""`warpenv sweep`, on a game in which a setting is the score: its `wage` is paid at each of four steps."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.train import toys
from tests.train.commands import refusal, succeeds
from warpenv.errors import OutOfMemoryError
from warpenv.train import Checkpoint
from warpenv.train.runs import many
from warpenv.train.runs.metrics import read_metrics
from warpenv.train.runs.plan import plan
from warpenv.train.studies.results import Results
from warpenv.train.studies.sweeping import sweep

optuna = pytest.importorskip("optuna")

RUN_FILE = f"""
env: {toys.__file__}:Game
num_envs: 16
settings: {{match: 1}}
train:
  total_steps: 1024
  rollout_length: 8
  hidden: [8]
  epochs: 1
  learning_rate: [0.05, 0]
  groups: {{rival: {{mode: constant}}}}
"""


@pytest.fixture
def run_file(tmp_path):
    (tmp_path / "game.yaml").write_text(RUN_FILE)
    return tmp_path / "game.yaml"


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(Results, "save", lambda *arguments: [])


def by_trial(results):
    return sorted(results.rows, key=lambda row: row["trial"])


def test_the_worse_half_is_pruned_and_a_failure_is_recorded(run_file, tmp_path, device, no_figures):
    space = {"wage": [10, 50, 1e39, 20, 40, 30]}  # the third is past a float32
    options = {"settings": {"match": 0}, "prune_at": [0.5], "workers": 0, "device": device}
    results = sweep(run_file, out=tmp_path / "out", space=space, **options)
    outcomes = [(row["state"], row["score"], row["percent_trained"]) for row in results.rows]
    assert outcomes == [
        *(("complete", score, 100) for score in (200, 160, 120)),
        *(("pruned", score, 50) for score in (80, 40)),
        ("failed", None, 0),
    ]
    assert results.rows[-1]["error"] and results.details["best"]["point"] == {"wage": 50}
    steps = [read_metrics(tmp_path / f"out/trial-{n}/seed-1000/metrics.jsonl")[-1]["steps"] for n in (0, 1)]
    assert steps == [512, 1024]


@pytest.mark.slow
def test_the_command_batches_trials_and_writes_the_best_run_file(run_file, tmp_path, monkeypatch):
    run_file.write_text(RUN_FILE + "sweep: {trials: 3, seeds: 2, space: {train.gamma: 0.5..0.9}}")
    sizes, real = [], many.train_together
    monkeypatch.setattr(
        many, "train_together", lambda runs, *more: sizes.append(len(runs)) or real(runs, *more)
    )
    out = tmp_path / "out"
    command = ["sweep", run_file, "--search", "train.learning_rate.0=log:1e-6..0.1", "--out", out, "--json"]
    printed = json.loads(succeeds(*command, "--no-prune").stdout)
    assert sizes == [6]

    best, rows = printed["best"], printed["rows"]
    assert best["score"] == max(row["score"] for row in rows)
    config = plan(str(out / "best.yaml")).config
    assert (config.gamma, config.learning_rate[0]) == tuple(best["point"].values())
    assert (config.learning_rate[1], config.report_episodes) == (0, 64)
    trained = Checkpoint.load(out / f"trial-{best['trial']}/seed-1001").header.config
    assert trained == config.model_copy(update={"report_episodes": 0})
    assert len(list(csv.DictReader((out / "sweep.csv").read_text().splitlines()))) == 3
    assert (out / "sweep.png").stat().st_size and (out / "sweep.pdf").stat().st_size
    study = optuna.load_study(study_name="warpenv", storage=f"sqlite:///{out}/study.db")
    assert study.best_trial.number == best["trial"]

    more = json.loads(succeeds(*command, "--no-prune", "--trials", 4).stdout)["rows"]
    assert len(more) == 4 and all(row in more for row in rows)
    assert len({row["train.gamma"] for row in more}) == 4
    assert "train.epochs is 1 there and 2 here" in refusal(*command, "--no-prune", "--set", "train.epochs=2")


@pytest.mark.slow
def test_the_sampler_learns_where_the_score_is_low(run_file, tmp_path, no_figures):
    options = {"trials": 24, "batch": 4, "prune_at": [], "minimise": True, "workers": 0}
    config = {"total_steps": 128}
    results = sweep(run_file, config, out=tmp_path / "out", space={"wage": "0..100"}, **options)
    wages = [row["wage"] for row in by_trial(results)]
    assert sum(wages[-8:]) / 8 < 25 and results.details["best"]["point"]["wage"] < 10  # chance gives 50


@pytest.mark.slow
def test_an_interrupted_study_goes_on_as_the_unbroken_one(run_file, tmp_path, no_figures):
    def interrupt(member, metrics):
        if member.iteration == 3:
            raise KeyboardInterrupt

    options = {"space": {"train.learning_rate": "log:1e-3..0.1"}, "trials": 4, "device": "cpu"}
    with pytest.raises(KeyboardInterrupt):
        sweep(run_file, out=tmp_path / "broken", callbacks=[interrupt], **options)
    unbroken = sweep(run_file, out=tmp_path / "unbroken", **options).rows
    assert sweep(run_file, out=tmp_path / "broken", **options).rows == unbroken
    assert {row["state"] for row in unbroken} == {"complete", "pruned"}


@pytest.mark.slow
def test_neither_a_full_disk_nor_a_batch_that_is_too_large_fails_a_trial(
    run_file, tmp_path, monkeypatch, no_figures
):
    real, faults = many.train_together, [OSError("No space left on device")]

    def train_few(runs, *more):
        if faults:
            raise faults.pop()
        if len(runs) > 2:
            raise OutOfMemoryError("too many")
        real(runs, *more)

    monkeypatch.setattr(many, "train_together", train_few)
    options = {"out": tmp_path / "out", "space": {"train.gamma": "0.5..0.9"}, "trials": 4, "prune_at": []}
    with pytest.raises(OSError, match="No space"):
        sweep(run_file, **options)
    assert [row["state"] for row in sweep(run_file, **options).rows] == ["complete"] * 4


@pytest.mark.slow
def test_workers_share_a_study_and_take_over_from_a_killed_one(run_file, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "warpenv", "sweep", run_file, "--search", "train.gamma=0.5..0.9"]
    command += ["--trials", "8", "--batch", "2", "--steps", "4096", "--no-prune", "--out", out]

    def wait_for(path, worker):
        while not path.exists():
            assert worker.poll() is None
            time.sleep(0.01)

    with subprocess.Popen(command) as first:
        wait_for(out / "trial-1/seed-1000/checkpoint.safetensors", first)
        os.kill(first.pid, signal.SIGSTOP)  # it lives, and so keeps its two trials
        try:
            subprocess.run(command, check=True, timeout=100)
        finally:
            first.kill()
    before = {row["trial"]: row for row in json.loads((out / "sweep.json").read_text())["rows"]}
    assert [before[trial]["state"] for trial in range(8)] == ["running"] * 2 + ["complete"] * 6

    after = json.loads(succeeds(*command[3:], "--json").stdout)["rows"]
    assert [row["state"] for row in after] == ["complete"] * 8
    assert all(row["train.gamma"] == before[row["trial"]]["train.gamma"] for row in after)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "nothing to search"),
        (["--search", "train.learning_rat=0..1"], "unknown setting 'learning_rat'"),
        (["--search", "train.epochs=1..4"], "valid integer"),
        (["--search", "train.gamma=0.9"], "expected LOW..HIGH"),
        (["--search", "train.gamma=log:0..1"], "above 0"),
        (["--search", "train.hidden.3=[4,8]"], "item of a list"),
        (["--search", "wage=0..1", "--set", "wage=2"], "both set and searched"),
        (["--search", "wage=0..1", "--metric", "reward"], "return/pair, return/rival"),
        (["--search", "wage=0..1", "--set", "train.groups.rival.mode=train"], "not clear what is better"),
        (["--search", "wage=0..1", "--trials", 0], "trials=0"),
    ],
)
def test_a_wrong_sweep_is_refused_before_it_writes(run_file, tmp_path, options, words):
    assert words in refusal("sweep", run_file, "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


def test_a_damaged_study_and_a_missing_extra_are_plain_errors(run_file, tmp_path, monkeypatch):
    (tmp_path / "study.db").write_text("not a database, " * 20)
    command = ["sweep", run_file, "--search", "wage=0..1", "--out", tmp_path]
    assert "not a usable study" in refusal(*command)
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert refusal(*command) == "Error: a sweep needs optuna: pip install 'warpenv[optuna]'\n"
