"""A run touches only the files that a run wrote, and only once it has something to put in their place."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.train.commands import SMALL, refusal, succeeds
from warpenv.train import Checkpoint, DivergedError, train
from warpenv.train.runs.folder import RunFolder
from warpenv.train.runs.metrics import EventLog, draw_panels, read_metrics
from warpenv.train.runs.plan import plan

RELEASED = Path(__file__).parents[1] / "released"
TRAIN = ["train", "cartpole", *SMALL, "--set", "train.report_episodes=2"]
MY_RUN_FILE = "# my notes\nenv: cartpole\ntrain: {total_steps: 128, report_episodes: 0}\n"

pytestmark = pytest.mark.usefixtures("no_plots")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def logged_steps(folder):
    return [record["steps"] for record in read_metrics(folder / "metrics.jsonl")]


def test_overwriting_replaces_the_whole_run_and_nothing_else(tmp_path):
    (tmp_path / "tensorboard" / "other").mkdir(parents=True)
    for name in "notes.txt", ".partial-mine", "tensorboard/other/events", "tensorboard/events.out.tfevents.1":
        (tmp_path / name).write_text("")
    mine = contents(tmp_path)
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 256)
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 128, "--overwrite", "--set", "train.report_episodes=0")
    assert mine.items() <= contents(tmp_path).items()
    assert logged_steps(tmp_path) == [64, 128] and not list(tmp_path.glob("report.*"))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("kl/agent")
    assert [event.step for event in events] == [64, 128]
    assert plan(tmp_path / "config.yaml").config.total_steps == 128


def test_a_run_of_the_first_release_is_known_and_replaced(tmp_path):
    folder = shutil.copytree(RELEASED / "cartpole", tmp_path / "run")
    assert "already holds a run" in refusal(*TRAIN, "--out", folder)
    succeeds(*TRAIN, "--out", folder, "--steps", 64, "--overwrite")
    assert logged_steps(folder) == [64] and plan(folder / "config.yaml").config.total_steps == 64
    assert json.loads((folder / "report.json").read_text())["summary"][0]["episodes"] == 2


def test_the_users_own_run_file_is_left_and_the_runs_goes_beside_it(tmp_path):
    mine = tmp_path / "config.yaml"
    mine.write_text(MY_RUN_FILE)
    for option in [], ["--overwrite"], ["--resume", "--steps", 192]:
        succeeds("train", mine, *SMALL, "--out", tmp_path, *option)
        assert mine.read_text() == MY_RUN_FILE
    assert plan(tmp_path / "config.resolved.yaml").config == Checkpoint.load(tmp_path).header.config
    succeeds("train", tmp_path / "config.resolved.yaml", "--resume", "--steps", 256, "--device", "cpu")
    assert logged_steps(tmp_path) == [64, 128, 192, 256]


def test_a_run_file_that_was_edited_is_the_users(tmp_path):
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 64)
    run_file = tmp_path / "config.yaml"
    edited = run_file.read_text().replace("gamma: 0.995", "gamma: 0.5")
    run_file.write_text(edited)
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 64, "--overwrite")
    assert "gamma: 0.5\n" in edited and run_file.read_text() == edited


@pytest.mark.parametrize("name", ["metrics.jsonl", "report.csv", "curves.png", "checkpoint.safetensors"])
def test_another_tools_file_under_one_of_our_names_is_refused(name, tmp_path):
    (tmp_path / name).write_text('{"loss": 1}\n')
    before = contents(tmp_path)
    assert f"would replace {name}" in refusal(*TRAIN, "--out", tmp_path, "--overwrite")
    assert contents(tmp_path) == before


def test_the_old_run_stays_whole_until_the_new_one_has_a_checkpoint(tmp_path, monkeypatch):
    options = {"out": tmp_path, "num_envs": 8, "device": "cpu", "progress": False, "overwrite": True}
    config = {"total_steps": 640, "rollout_length": 8, "report_episodes": 2}
    train("cartpole", config, **options)
    before = contents(tmp_path)
    with pytest.raises(DivergedError):
        train("cartpole", config | {"learning_rate": [0, 0, 1e38]}, **options)
    assert contents(tmp_path) == before

    def full_disk(path, data):
        path.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        train("cartpole", config, **options)
    assert contents(tmp_path) == before


def test_a_run_with_a_ruined_checkpoint_can_be_overwritten(tmp_path):
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 128)
    (tmp_path / "checkpoint.safetensors").write_bytes(bytes(100))
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 64, "--overwrite")
    assert Checkpoint.load(tmp_path).header.iteration == 1


@pytest.mark.parametrize("damage", [b"\0\0\0\n", b"\xff\xfe\n", b"[1]\n", b'{"steps": "x"}\n'])
def test_a_damaged_line_of_the_log_is_named_and_does_not_block_a_resume(damage, tmp_path):
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 128)
    first, second = (tmp_path / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "metrics.jsonl").write_bytes(first + damage + b"\0\0" + second + second[:20])
    with pytest.warns(UserWarning, match=r"line 2 of .*metrics.jsonl"):
        succeeds("train", tmp_path, "--resume", "--steps", 192, "--device", "cpu")
    assert logged_steps(tmp_path) == [64, 128, 192]


@pytest.mark.parametrize(("text", "is_torn"), [("", True), ("\0\0", True), ('{"vers', True), ("[{}]", False)])
def test_a_log_without_records_is_replaced_only_if_a_crash_left_it_so(text, is_torn, tmp_path):
    log = shutil.copytree(RELEASED / "cartpole", tmp_path / "run") / "metrics.jsonl"
    log.write_text(text)
    command = ["train", log.parent, "--resume", "--steps", 160, "--device", "cpu"]
    if is_torn:
        succeeds(*command)
        assert logged_steps(log.parent) == [160]
    else:
        assert "would replace metrics.jsonl" in refusal(*command) and log.read_text() == text


def test_a_log_of_a_later_release_is_refused_and_kept(tmp_path):
    succeeds(*TRAIN, "--out", tmp_path, "--steps", 64)
    log = tmp_path / "metrics.jsonl"
    log.write_text(log.read_text().replace('"version": 1', '"version": 2'))
    before = contents(tmp_path)
    assert "metrics.jsonl has version 2" in refusal("train", tmp_path, "--resume", "--device", "cpu")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("constant:7", "choices 0 to 1, got 7"),
        ("constant:nobody=1", "no group"),
        ("best", "no policy is named"),
    ],
)
def test_a_bad_baseline_is_refused_before_anything_is_written(baseline, message, tmp_path):
    assert message in refusal(*TRAIN, "--out", tmp_path, "--set", f"train.baselines=['{baseline}']")
    assert not contents(tmp_path)


def overwrite(folder, *callbacks, seed=0):
    config = {"total_steps": 16, "rollout_length": 2, "epochs": 1, "report_episodes": 0}
    options = {"num_envs": 4, "device": "cpu", "progress": False, "overwrite": True}
    return train("cartpole", config, out=folder, seed=seed, callbacks=callbacks, **options)


def test_a_callbacks_numbers_are_logged_as_they_were_at_the_time(tmp_path):
    count = torch.zeros(())

    def add(trainer, metrics):
        metrics.update({"my/count": count.add_(1), "my/mean": np.float32(0.5), "my/flag": np.True_})

    for start in 0, 2:  # when it overwrites, the metrics wait in memory
        overwrite(tmp_path, add)
        logged = [list(record.values())[-3:] for record in read_metrics(tmp_path / "metrics.jsonl")]
        assert logged == [[start + 1, 0.5, 1], [start + 2, 0.5, 1]]


def test_no_failure_of_a_log_costs_the_old_run(tmp_path, monkeypatch):
    overwrite(tmp_path)
    before = contents(tmp_path)
    for added, message in (
        ({"my/x": "text"}, "'my/x' to 'text' in iteration 1"),
        ({"my/x": torch.ones(2)}, "'my/x' to tensor"),
        ({"version": 2}, "the metric 'version'"),
        ({"steps": 0}, "the metric 'steps'"),
    ):
        with pytest.raises(ValueError, match=message):
            overwrite(tmp_path, lambda trainer, metrics, added=added: metrics.update(added))

    def full_disk(*arguments, **options):
        raise OSError("No space left on device")

    for owner, method in (EventLog, "write"), (Path, "write_text"):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(owner, method, full_disk)
            overwrite(tmp_path, seed=1)
    assert contents(tmp_path) == before


def test_the_users_own_pictures_are_told_from_a_runs(tmp_path):
    folder = shutil.copytree(RELEASED / "cartpole", tmp_path / "run")
    curves = folder / "curves.png"
    draw_panels({"return": {}}, curves, "")
    assert "curves.png" in RunFolder(folder).own_files()
    Figure(figsize=(12, 2.8 * 2)).savefig(curves, dpi=90)  # as the first release drew them
    assert "curves.png" in RunFolder(folder).own_files()

    for name in "curves.png", "report.png":
        Figure(figsize=(1, 1)).savefig(folder / name)
    mine = curves.read_bytes()
    assert "would replace curves.png in" in refusal(*TRAIN, "--out", folder, "--overwrite")
    curves.unlink()
    with pytest.raises(ValueError, match="the run is saved, but its curves would replace"):
        overwrite(folder, lambda trainer, metrics: curves.write_bytes(mine))
    assert curves.read_bytes() == (folder / "report.png").read_bytes() == mine


@pytest.mark.parametrize("name", ["report.csv", "report.json", "recording-1-random.npz"])
def test_eval_replaces_its_own_files_and_no_others(name, tmp_path):
    command = ["eval", "cartpole", "--num-envs", 2, "--device", "cpu", "--record", "angle", "--out", tmp_path]
    for _ in range(2):
        succeeds(*command)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert name in refusal(*command) and contents(tmp_path) == before
