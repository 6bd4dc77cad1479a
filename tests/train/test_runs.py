"""Checkpoints, run folders and the command."""

import json
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pytest
import safetensors.torch
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import warpenv
from tests.train.commands import SMALL, cli
from tests.train.test_learning import Linear
from tests.train.toys import Dial, Game, trained, trainer_for, weights_of
from warpenv.files import CONFIGS
from warpenv.schema import And, Continuous
from warpenv.schema.packing import pack
from warpenv.train import Checkpoint, DivergedError, Trainer, load_policy, train
from warpenv.train.runs import autotune, playback
from warpenv.train.runs.checkpoint import require_same
from warpenv.train.runs.metrics import read_metrics
from warpenv.train.runs.plan import plan


def untimed(records):
    return [
        {key: value for key, value in each.items() if not key.startswith(("time", "speed", "seconds"))}
        for each in records
    ]


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Game(match=1, stake=1, length=7, max_episode_steps=5, period=3, dies_at=4), {"groups": {}}),
        (Game(stake=1, length=5), {"groups": {"rival": {"mode": "random"}}}),
        (Dial(), {"central_critic": True}),
    ],
)
def test_a_resumed_run_is_the_unbroken_one(env, options, tmp_path):
    whole, broken = (trainer_for(env, iterations=6, **options) for _ in range(2))
    expected = list(whole)
    records = [broken.iterate() for _ in range(3)]
    broken.checkpoint().save(tmp_path / "file.safetensors")
    resumed = trainer_for(env, iterations=6, resume=Checkpoint.load(tmp_path / "file.safetensors"), **options)
    assert untimed(records + list(resumed)) == untimed(expected)
    torch.testing.assert_close(resumed.checkpoint().tensors, whole.checkpoint().tensors, rtol=0, atol=0)


def test_a_curriculum_resumes_where_it_was():
    first = trainer_for("cartpole", iterations=4)
    first.sim.data["gravity"] = 5.3
    first.iterate()
    resumed = trainer_for("cartpole", iterations=4, resume=first.checkpoint())
    assert resumed.sim.env.gravity == 5.3
    assert untimed(list(resumed)) == untimed(list(first))


def test_a_curriculum_resumes_on_its_own_simulator():
    first = trainer_for("cartpole", iterations=2, num_envs=4)
    first.sim.data["gravity"] = 5.3
    first.iterate()
    checkpoint, expected = first.checkpoint(), untimed(first)
    first.sim.data["gravity"] = 7
    resumed = Trainer(first.sim, resume=checkpoint)
    assert resumed.sim.env.gravity == 5.3 and untimed(resumed) == expected
    assert resumed.checkpoint().header.settings["gravity"] == 9.8
    with pytest.raises(ValueError, match="another run"):
        Trainer(warpenv.make("cartpole", 4, "cpu", gravity=7), resume=checkpoint)


def test_a_checkpoint_moves_between_devices(device):
    first = trainer_for(Game(match=1), device, iterations=8)
    for _ in range(4):
        first.iterate()
    for other in "cpu", device:
        resumed = trainer_for(Game(match=1), other, iterations=8, resume=first.checkpoint())
        assert weights_of(resumed).equal(weights_of(first))
        assert [metrics["iteration"] for metrics in resumed] == [5, 6, 7, 8]


def test_another_schema_or_run_is_refused_with_the_difference():
    checkpoint = trained(Game(), iterations=1).checkpoint()
    with pytest.raises(
        ValueError,
        match=r'(?s)another schema of the group .agent.*observation.type is "Continuous" in.* "Array" here',
    ):
        load_policy(warpenv.make("cartpole", 1, "cpu", stack=2), "agent", renamed(checkpoint))
    with pytest.raises(
        ValueError, match=r"another run:\n  train.gamma is 0.99 in the checkpoint and 0.5 here"
    ):
        trainer_for(Game(), gamma=0.5, resume=checkpoint)
    with pytest.raises(ValueError, match=r"policies for \['pair'\]"):
        load_policy(warpenv.make(Game(), 1, "cpu"), "rival", checkpoint)


def test_the_order_of_a_schemas_parts_counts():
    parts = {"x": Continuous(1), "y": Continuous(1)}
    require_same(pack(And(parts)), pack(And(dict(parts))), "another")
    with pytest.raises(ValueError, match=r"children is \['x', 'y'\] in the checkpoint and \['y', 'x'\]"):
        require_same(pack(And(parts)), pack(And(dict(reversed(parts.items())))), "another")


def renamed(checkpoint):
    policies = {"agent": checkpoint.header.policies["pair"]}
    return Checkpoint(checkpoint.header.model_copy(update={"policies": policies}), checkpoint.tensors)


def test_a_checkpoint_never_imports_the_model_that_it_names():
    groups = {"pair": {"model": "tests.train.test_learning:Linear"}}
    trainer = trained(Game(), iterations=1, groups=groups)
    with pytest.raises(ValueError, match="must be given"):
        load_policy(trainer.sim, "pair", trainer.checkpoint())
    loaded = load_policy(trainer.sim, "pair", trainer.checkpoint(), Linear)
    torch.testing.assert_close(loaded.state_dict(), trainer.policies["pair"].state_dict())


def test_files_that_are_not_checkpoints_are_named(tmp_path):
    path = tmp_path / "file"
    trained(Game(), iterations=1).checkpoint().save(path)
    whole = path.read_bytes()
    for content, message in (
        (whole[:-9], "not a usable checkpoint"),
        (b"", "not a usable checkpoint"),
        (whole.replace(b'version\\":1,\\"env', b'version\\":7,\\"env'), "its version is 7"),
        (safetensors.torch.save({"x": torch.ones(1)}), "no warpenv header"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            Checkpoint.load(path)
    with pytest.raises(ValueError, match="no checkpoint at"):
        Checkpoint.load(tmp_path)


@pytest.mark.parametrize("zeros", [64, 4096, 7000])
@pytest.mark.parametrize("released", [False, True])
def test_a_zeroed_tail_is_noticed(released, zeros, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    if released:  # which has no checksum
        shutil.copy(Path(__file__).parents[1] / "released" / "cartpole" / path.name, path)
    else:
        trained(Game(), iterations=1).checkpoint().save(path)
    path.write_bytes(path.read_bytes()[:-zeros] + bytes(zeros))
    with pytest.raises(ValueError, match="it is damaged"):
        Checkpoint.load(path)


def test_any_flipped_bit_is_noticed(tmp_path):
    path = tmp_path / "file"
    trained(Game(), iterations=1).checkpoint().save(path)
    whole, rng = path.read_bytes(), random.Random(0)
    for place in rng.sample(range(len(whole)), 100):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="not a usable checkpoint"):
            Checkpoint.load(path)


def test_the_command_leaves_a_run_and_never_overwrites_it_unasked(tmp_path):
    command = ["train", "cartpole", "--out", tmp_path, *SMALL]
    result = cli(*command, "--steps", 640, "--json")
    assert json.loads(result.stdout)["steps"] == 640 and "explained variance" in result.stderr
    records = read_metrics(tmp_path / "metrics.jsonl")
    assert json.loads(result.stdout)["mean_return"] == {"agent": records[-1]["return/agent"]}
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("kl/agent")
    assert [event.value for event in events] == pytest.approx([record["kl/agent"] for record in records])
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert plan(tmp_path / "config.yaml").config == Checkpoint.load(tmp_path).header.config

    before = (tmp_path / "checkpoint.safetensors").read_bytes()
    for extra, message in (
        ([], "already holds a run"),
        (["--overwrite", "--set", "train.epoch=1"], "unknown setting 'epoch' (the settings are"),
        (["--overwrite", "--set", "train.groups.agnet.mode=random"], "no group ['agnet']"),
        (["--resume", "--set", "gravity=3"], "settings.gravity is 9.8 in the checkpoint and 3.0 here"),
    ):
        refused = cli(*command, *extra)
        assert refused.exit_code == 1 and message in refused.output
    with filelock.FileLock(tmp_path / ".lock"):
        assert "another run is writing" in cli(*command, "--resume").output
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == before


def test_eval_plays_a_run_and_animates_it(tmp_path, no_plots):
    options = {"num_envs": 64, "device": "cpu", "progress": False, "settings": {"max_episode_steps": 300}}
    train("cartpole", {"total_steps": 8_000, "stack": 2}, out=tmp_path / "run", **options)
    trained_row, _, random_row = json.loads((tmp_path / "run" / "report.json").read_text())["summary"]
    assert trained_row["return_agent"] > random_row["return_agent"] + 10

    command = ["eval", tmp_path / "run", "--out", tmp_path / "eval", "--json", "--device", "cpu"]
    sampled, again, other = (json.loads(cli(*command, "--seed", seed).stdout) for seed in (1, 1, 2))
    assert sampled == again != other and sampled["mean_return"] == {"agent": trained_row["return_agent"]}
    result = cli(
        *command,
        "--greedy",
        "--policy",
        "random",
        "--gif",
        tmp_path / "a.gif",
        "--set",
        "max_episode_steps=9",
    )
    assert json.loads(result.stdout)["mean_return"] == {"agent": 9}
    assert [row["policy"] for row in json.loads(result.stdout)["summary"]] == ["trained", "random"]
    with Image.open(tmp_path / "a.gif") as animation:
        assert 5 <= animation.n_frames <= 10  # equal frames are joined


def test_the_report_cuts_episodes_that_never_end(tmp_path, monkeypatch, no_plots):
    monkeypatch.setattr(playback, "MAX_REPORT_STEPS", 30)
    train(Game(length=10**9), {"total_steps": 1}, out=tmp_path, num_envs=4, device="cpu", progress=False)
    assert [row["length"] for row in json.loads((tmp_path / "report.json").read_text())["summary"]] == [
        30
    ] * 3


def test_eval_imports_a_runs_code_only_when_allowed(tmp_path):
    trained(Game(wage=1), iterations=1).checkpoint().save(tmp_path / "checkpoint.safetensors")
    command = ["eval", tmp_path, "--out", tmp_path / "eval", "--json", "--device", "cpu"]
    assert "outside code (tests.train.toys:Game)" in cli(*command).output
    assert "outside code" in cli("train", tmp_path, "--resume").output
    assert json.loads(cli(*command, "--allow-code").stdout)["mean_return"] == {"pair": 4, "rival": 0}
    assert "defines no render()" in cli(*command, "--allow-code", "--gif", tmp_path / "a.gif").output


def test_ctrl_c_saves_and_resume_needs_no_other_option(tmp_path, monkeypatch, no_plots):
    options = [*SMALL, "--steps", 640, "--seed", 3, "--set", "gravity=5"]
    cli("train", "cartpole", "--out", tmp_path / "whole", *options)
    iterate = Trainer.iterate

    def interrupted(trainer):
        if trainer.iteration == 3:
            signal.raise_signal(signal.SIGINT)
        return iterate(trainer)

    monkeypatch.setattr(Trainer, "iterate", interrupted)
    result = cli("train", "cartpole", "--out", tmp_path / "broken", *options)
    assert result.exit_code == 130 and "--resume" in result.stderr
    assert Checkpoint.load(tmp_path / "broken").header.iteration == 4
    assert cli("train", tmp_path / "broken", "--resume", "--device", "cpu").exit_code == 0
    runs = [tmp_path / "whole", tmp_path / "broken"]
    torch.testing.assert_close(*(Checkpoint.load(each).tensors for each in runs), rtol=0, atol=0)
    assert untimed(read_metrics(runs[0] / "metrics.jsonl")) == untimed(
        read_metrics(runs[1] / "metrics.jsonl")
    )


def test_a_kill_leaves_the_last_checkpoint_whole(tmp_path, no_plots):
    command = ["train", "cartpole", "--out", str(tmp_path), *SMALL, "--set", "train.checkpoint_seconds=0"]
    with subprocess.Popen([sys.executable, "-m", "warpenv", *command], stderr=subprocess.DEVNULL) as process:
        try:
            while (
                not (tmp_path / "checkpoint.safetensors").exists()
                or Checkpoint.load(tmp_path).header.iteration < 30
            ):
                assert process.poll() is None
                time.sleep(0.005)
        finally:
            process.kill()
    steps = 64 * (Checkpoint.load(tmp_path).header.iteration + 2)
    assert (
        cli("train", tmp_path / "config.yaml", "--resume", "--steps", steps, "--device", "cpu").exit_code == 0
    )
    logged = [record["steps"] for record in read_metrics(tmp_path / "metrics.jsonl")]
    assert logged == sorted(set(logged)) and logged[-1] == steps
    assert not list(tmp_path.glob(".partial*"))


def test_a_diverged_run_keeps_its_last_good_checkpoint(tmp_path):
    config = {"checkpoint_seconds": 0, "learning_rate": [0, 0, 1e38], "total_steps": 640, "rollout_length": 8}
    with pytest.raises(DivergedError):
        train(Game(match=1), config, out=tmp_path, num_envs=8, device="cpu", progress=False)
    checkpoint = Checkpoint.load(tmp_path)
    assert checkpoint.header.iteration >= 5
    assert all(tensor.isfinite().all() for tensor in checkpoint.under("policy").values())


@pytest.mark.parametrize(
    ("bytes_each", "iterations", "expected"), [(0, 10**9, 256), (2**20, 10**9, 64), (0, 2**12, 64)]
)
def test_the_batch_stops_growing_with_speed_memory_or_the_run(monkeypatch, bytes_each, iterations, expected):
    monkeypatch.setattr(autotune, "free_bytes", lambda device: 2**27 + 1)
    monkeypatch.setattr(autotune, "_used_bytes", lambda device: 0)
    monkeypatch.setattr(
        autotune, "_probe", lambda trainer: (min(trainer.size, 300), trainer.size * bytes_each)
    )
    monkeypatch.setattr(autotune.gc, "collect", lambda: None)

    def build(size):
        return type("Probe", (), {"size": size, "iterations": iterations // size})

    assert autotune.pick_num_envs(build, torch.device("cpu")) == expected


def test_num_envs_auto_trains(device, tmp_path, no_plots):
    config = {"total_steps": 13_000, "rollout_length": 8, "epochs": 1, "minibatches": 1}
    trainer = train("cartpole", config, out=tmp_path, num_envs="auto", device=device, progress=False)
    assert trainer.num_envs in (16, 32) and trainer.steps >= 13_000


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_are_valid_and_found_by_name(path):
    planned = plan(path.stem)
    assert planned == plan(path) and set(planned.config.groups) <= set(planned.env.declare().groups)
