"""Files that the first release wrote open whole, and give what that release computed from them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner

import warpenv
from warpenv import Snapshot, schema
from warpenv.cli import main
from warpenv.envs.covid.calibration import load_calibration
from warpenv.envs.paint.dataset import tokenize_logs
from warpenv.evaluation import evaluate
from warpenv.recording import Recording
from warpenv.train import Checkpoint, Trainer, selfplay, trained_policy
from warpenv.train.algorithms import on_rollouts
from warpenv.train.collect import skipping
from warpenv.train.encoders import build_encoder

HERE = Path(__file__).parent
EXPECTED = safetensors.torch.load_file(HERE / "expected.safetensors")
RUNS = {"cartpole": "cartpole", "covid": "covid", "project/run": HERE / "project" / "nim.py"}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}  # another CPU or compiler rounds differently


def expected(prefix):
    found = {name.removeprefix(prefix): part for name, part in EXPECTED.items() if name.startswith(prefix)}
    assert found
    return found


def cli(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--device", "cpu"])
    assert result.exit_code == 0, result.output
    return result


def simulator_of(run, header, num_envs):
    return warpenv.make(RUNS[run], num_envs, "cpu", stack=header.config.stack, **header.settings)


@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_plays_as_it_did(run):
    checkpoint = Checkpoint.load(HERE / run)
    sim = simulator_of(run, checkpoint.header, 16)
    returns = evaluate(sim, trained_policy(checkpoint, greedy=True).build(sim), 5, ()).returns
    found = {group: torch.tensor(each) for group, each in returns.items()}
    torch.testing.assert_close(found, expected(f"{run}/returns/"), **CLOSE)


@pytest.fixture
def drawing_as_released(monkeypatch):
    """Which rows are sampled or shuffled decides who gets which draw.

    That release padded none, took every seat, and picked out the rows of an update only up to half of all.
    """
    record = skipping.Skipper.record
    monkeypatch.setattr(skipping, "FEWEST_ROWS", 1)
    monkeypatch.setattr(skipping, "rounded_up", lambda rows, sizes: rows)
    monkeypatch.setattr(on_rollouts, "MOST_PICKED_SHARE", 0.5)
    monkeypatch.setattr(selfplay, "can_skip", lambda actor, execution: False)
    monkeypatch.setattr(
        skipping.Skipper, "record", lambda self, seen, into, among: record(self, seen, into, among | True)
    )


@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_resumes_to_the_weights_that_it_would_have_had(run, drawing_as_released):
    checkpoint = Checkpoint.load(HERE / run)
    header = checkpoint.header
    config = header.config.model_copy(update={"total_steps": 2 * header.config.total_steps})
    trainer = Trainer(simulator_of(run, header, header.num_envs), config, header.seed, resume=checkpoint)
    trainer.iterate()
    torch.testing.assert_close(trainer.checkpoint().under("policy"), expected(f"{run}/resumed/"), **CLOSE)


def test_central_critics_resume_to_the_weights_and_values_that_they_would_have_had():
    trainer = Trainer(warpenv.make("mpe_tag", 2, "cpu", max_episode_steps=10), resume=HERE / "central")
    trainer.iterate()
    found = {f"resumed/{key}": each for key, each in trainer.checkpoint().under("policy").items()}
    for name, learner in trainer.learners.items():
        found[f"values/{name}"], _ = learner.value(torch.arange(learner.experience.alive.numel()))
    stored = safetensors.torch.load_file(HERE / "central" / "expected.safetensors")
    torch.testing.assert_close(found, stored, **CLOSE)


@pytest.mark.parametrize("argument", ["run", "run/config.yaml"])
def test_the_command_resumes_a_folder_and_keeps_its_log(argument, tmp_path):
    log = shutil.copytree(HERE / "cartpole", tmp_path / "run") / "metrics.jsonl"
    before = log.read_text().splitlines()
    cli("train", tmp_path / argument, "--resume", "--steps", 192)
    after = log.read_text().splitlines()
    assert after[:4] == before
    assert [json.loads(line)["steps"] for line in after[4:]] == [160, 192]


@pytest.mark.parametrize("run", ["covid", "project/run"])
def test_the_command_evaluates_a_run_and_finds_no_change(run, tmp_path):
    result = cli("eval", HERE / run, "--allow-code", "--num-envs", 2, "--out", tmp_path)
    stored, report = (json.loads((each / "report.json").read_text()) for each in (HERE / run, tmp_path))
    assert "changed" not in result.stderr and stored["summary"][0].keys() <= report["summary"][0].keys()


def test_eval_repeats_the_report_of_a_run(tmp_path):
    stored = json.loads((HERE / "cartpole" / "report.json").read_text())
    cli("eval", HERE / "cartpole", "--policy", "random", "--num-envs", 4, "--seed", 4, "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    trained, _, random = stored["summary"]
    assert report["summary"] == [trained, random]
    assert report["version"] == stored["version"] and stored["settings"].items() <= report["settings"].items()
    table, stored_table = (
        (each / "report.csv").read_text().split("\n") for each in (tmp_path, HERE / "cartpole")
    )
    assert table[:2] == stored_table[:2]


@pytest.mark.parametrize("path", sorted((HERE / "snapshots").iterdir()), ids=lambda path: path.stem)
def test_a_snapshot_goes_on_as_it_did(path):
    settings = {"map": "courtyard", "layout": "fitted"} if path.stem == "paint" else {}
    sim = warpenv.make(path.stem, 1, "cpu", **settings)
    sim.restore(Snapshot.load(path))
    found = {group: obs[:, :4] for group, obs in sim.step(sim.sample_actions()).obs.items()}
    torch.testing.assert_close(found, expected(f"snapshots/{path.stem}/"), **CLOSE)


def test_a_calibration_opens_whole():
    stored = json.loads((HERE / "calibration.json").read_text())
    loaded = load_calibration(HERE / "calibration.json").model_dump(mode="json")
    assert {key: loaded[key] for key in stored if key != "version"} == {
        key: value for key, value in stored.items() if key != "version"
    }
    sim = warpenv.make("covid", 1, "cpu", calibration=HERE / "calibration.json")
    sim.reset(seed=0)
    assert sim.data["infected"][0].tolist() == pytest.approx(stored["infected"])


def test_a_schema_keeps_its_layout_and_its_encoder():
    text = (HERE / "schema.json").read_text()
    sees = schema.from_json(text)
    assert json.loads(schema.to_json(sees)) == json.loads(text)
    value = {
        "place": [1, 2],
        "keys": [[0], [0, 1]],
        "near": [[3]],
        "one": {"kind": "b"},
        "any": {"kind": "a"},
    }
    vector = torch.tensor(sees["vector"].encode(value))
    assert vector.equal(EXPECTED["schema/vector"])
    encoder = build_encoder(sees["vector"], hidden=[4, 3])
    encoder.load_state_dict(safetensors.torch.load_file(HERE / "encoder.safetensors"))
    torch.testing.assert_close(encoder(vector), EXPECTED["schema/encoded"], **CLOSE)


def test_a_token_set_is_what_its_log_gives_now(tmp_path):
    tokenize_logs(HERE.parent / "paint" / "fixtures" / "bridges.json", tmp_path / "now.npz")
    with np.load(HERE / "tokens.npz") as stored, np.load(tmp_path / "now.npz") as now:
        for name in "tokens", "labels", "match", "finished", "reasons", "layout", "version":
            np.testing.assert_array_equal(now[name], stored[name])
        assert schema.from_json(str(stored["schema"])) == schema.from_json(str(now["schema"]))


def test_a_recording_is_what_its_seed_gives_now(tmp_path):
    sim = warpenv.make("cartpole", 3, "cpu", "next_step")
    played = evaluate(sim, lambda step: sim.sample_actions(), 0, ["reward.agent", "t"], [0, 2])
    played.recording.save(tmp_path / "now.npz")
    stored, now = Recording.load(HERE / "recording.npz"), Recording.load(tmp_path / "now.npz")
    np.testing.assert_equal(dict(now), dict(stored))
    assert stored.replicas == now.replicas == (0, 2) and set(stored) == {"reward.agent", "t"}
