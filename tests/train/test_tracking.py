"""Weights & Biases, offline: nothing here reaches a network."""

import json
import struct
import sys

import pytest

from tests.train.commands import SMALL, refusal, succeeds
from warpenv.train import train
from warpenv.train.runs.metrics import read_metrics
from warpenv.train.runs.tracking import WandbLogger

BLOCK, HEADER = 32_768, 7  # bytes, in the LevelDB log that W&B writes


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for probe in "STATS", "META", "MACHINE_INFO":
        monkeypatch.setenv(f"WANDB_X_DISABLE_{probe}", "true")
    for folder in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / "home"))
    wandb = pytest.importorskip("wandb")
    yield wandb
    wandb.teardown()


def records_in(path):
    """What `wandb sync` would send of one offline run."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, pending = path.read_bytes(), HEADER, b""
    while place + HEADER <= len(content):
        if (left := BLOCK - place % BLOCK) < HEADER:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pending += content[place + HEADER : place + HEADER + length]
        place += HEADER + length
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(pending)
            pending = b""


def logged(folder):
    """For each time that the run in `folder` was started: W&B's run, its settings, history and exit code."""

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    sessions = []
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        records = list(records_in(path))
        sessions.append(
            {
                "run": next(each.run for each in records if each.HasField("run")),
                "settings": values(item for each in records for item in each.config.update),
                "history": [values(each.history.item) for each in records if each.HasField("history")],
                "exit": next(each.exit.exit_code for each in records if each.HasField("exit")),
            }
        )
    return sessions


@pytest.mark.slow
def test_each_seed_is_a_run_with_its_settings_and_metrics(offline, tmp_path):
    out = tmp_path / "ppo"
    succeeds("train", "cartpole", "--steps", 640, "--seeds", 2, "--out", out, "--wandb", "paper", *SMALL)
    for seed in 0, 1:
        (session,) = logged(out / f"seed-{seed}")
        run, settings = session["run"], session["settings"]
        assert (run.project, run.run_group, run.display_name) == ("paper", "ppo", f"ppo/seed-{seed}")
        assert (settings["seed"], settings["train"]["epochs"], session["exit"]) == (seed, 1, 0)
        own = read_metrics(out / f"seed-{seed}/metrics.jsonl")
        assert [(each["steps"], each["loss/agent"]) for each in session["history"]] == [
            (each["steps"], each["loss/agent"]) for each in own
        ]


@pytest.mark.slow
def test_a_failed_run_is_marked_and_resumed_under_its_id(offline, tmp_path, no_plots):
    def crash(trainer, metrics):
        metrics["own/half"] = 0.5
        if trainer.iteration == 3:
            raise RuntimeError("crash")

    config, out = {"total_steps": 320, "rollout_length": 8, "report_episodes": 0}, tmp_path / "run"
    with pytest.raises(RuntimeError, match="crash"):
        callbacks = [crash, WandbLogger("paper", out)]
        train("cartpole", config | {"checkpoint_seconds": 0}, out=out, num_envs=8, callbacks=callbacks)
    (first,) = logged(out)
    assert first["exit"] == 1 and [each["own/half"] for each in first["history"]] == [0.5, 0.5]

    train("cartpole", out=out, resume=True, callbacks=[WandbLogger("paper", out)])
    second = logged(out)[-1]
    assert second["run"].run_id == first["run"].run_id and second["exit"] == 0
    assert [each["steps"] for each in second["history"]] == [192, 256, 320]


def test_a_missing_extra_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    message = refusal("train", "cartpole", "--wandb", "paper", "--out", tmp_path / "run")
    assert message == "Error: logging to Weights & Biases needs wandb: pip install 'warpenv[wandb]'\n"
    assert not (tmp_path / "run").exists()
