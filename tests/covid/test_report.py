"""Fixed policies, what-if runs, the report and the pictures."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

import warpenv
from tests.covid import world
from tests.covid.reference import Reference
from warpenv.cli import main
from warpenv.envs.covid.fit import calibrate
from warpenv.envs.covid.record import NOTICE, read_record
from warpenv.evaluation import evaluate
from warpenv.policies import constant_policy, find_policy


def test_the_table_matches_the_float64_reference(device):
    sim = warpenv.make("covid", 2, device, "next_step", episode_length=100)
    run = evaluate(sim, constant_policy(sim, {"states": 6, "planner": 4}))
    *states, nation = sim.env.report({"six": run}).rows

    model = Reference(sim.env)
    before, days = model.deaths(), []
    for _ in range(100):
        rewards = np.append(*model.step(np.full(51, 6), 4))
        days.append((rewards, model.u, model.workers() * model.per_worker))
    welfare, unemployed, output = (np.sum(series, axis=0) for series in zip(*days, strict=True))
    totals = {
        "deaths": model.deaths() - before,
        "output_billions": output / 1e9,
        "subsidy_billions": model.n * 4000 * 100 / 365 / 1e9,
    }
    for name, expected in totals.items():
        assert_allclose([row[name] for row in (*states, nation)], [*expected, expected.sum()], rtol=1e-3)
    assert_allclose([row["welfare"] for row in (*states, nation)], welfare, rtol=1e-3)
    assert_allclose([row["unemployment_percent"] for row in states], unemployed / model.n, rtol=1e-3)
    assert nation["unemployment_percent"] == pytest.approx(unemployed.sum() / model.n.sum(), rel=1e-3)
    assert nation["deaths_per_100k"] == pytest.approx(totals["deaths"].sum() / model.n.sum() * 1e5, rel=1e-3)


def test_one_batch_answers_several_what_ifs(device):
    sim = warpenv.make("covid", 3, device, "next_step", episode_length=120)
    multipliers = np.array([[1, 1, 1], [0.8, 1.1, 1], [1, 1, 1.5]])
    for name, column in zip(("slope", "intercept", "unemployment"), multipliers.T, strict=True):
        sim.data[f"{name}_multiplier"] = column
    recording = evaluate(sim, find_policy(sim.env, "level-7").build(sim)).recording
    for replica, row in enumerate(multipliers):
        model = Reference(sim.env, *row)
        for _ in range(120):
            model.step(np.full(51, 7), 0)
        assert_allclose(recording["deaths"][-1, replica], model.deaths(), rtol=1e-3)
        assert_allclose(recording["unemployed"][-1, replica], model.u, rtol=1e-3)


@pytest.mark.slow
def test_the_command_replays_a_record_beside_other_policies(tmp_path, device):
    data, out = world.write_folder(tmp_path / "data"), tmp_path / "out"
    calibrate(read_record(data)).save(tmp_path / "fit.json")
    options = [
        "--policy",
        "recorded",
        "--policy",
        "level-2",
        "--policy",
        "random",
        "--data",
        data,
        "--out",
        out,
    ]
    options += ["--set", f"calibration={tmp_path / 'fit.json'}", "--num-envs", 3, "--device", device]
    result = CliRunner().invoke(
        main, ["eval", "covid", *map(str, options), "--record", "level", "--replica", "2"]
    )
    assert result.exit_code == 0, result.output
    assert NOTICE in result.stdout

    report = json.loads((out / "report.json").read_text())
    summary = {row["policy"]: row for row in report["summary"]}
    assert {name: row["days"] for name, row in summary.items()} == dict.fromkeys(
        ("recorded", "level-2", "random", "observed"), world.DAYS
    )
    assert summary["recorded"]["subsidy_billions"] == pytest.approx(world.PAYMENT / 1e9, rel=1e-3)
    assert summary["recorded"]["deaths"] == pytest.approx(summary["observed"]["deaths"], rel=0.02)
    assert summary["level-2"]["deaths"] > summary["recorded"]["deaths"]
    with np.load(out / "recording-1-recorded.npz") as recording:
        assert_array_equal(recording["level"][1:, 0], world.levels()[world.START_ROW : -1])

    with (out / "report.csv").open(newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["region"] for row in table] == [*world.NAMES, "United States"] * 4
    assert [float(row["deaths"]) for row in table] == [row["deaths"] for row in report["rows"]]
    assert table[0]["note"] == report["note"] == NOTICE
    assert len(np.unique(imread(out / "report.png")[::4, ::4, :3].reshape(-1, 3), axis=0)) > 50


def test_the_recorded_policy_needs_a_record_of_the_same_states(tmp_path):
    for options, message in (
        ([], "give --data"),
        (["--data", str(world.write_folder(tmp_path))], "same states"),
    ):
        result = CliRunner().invoke(
            main, ["eval", "covid", "--policy", "recorded", "--num-envs", "1", *options]
        )
        assert result.exit_code == 1 and message in result.output


def test_render_shows_the_replica_asked_for(device):
    sim = warpenv.make("covid", 3, device)
    sim.reset(seed=0)
    sim.data["level"][2] = 10
    first, second, third = (sim.render(replica) for replica in range(3))
    assert first.shape == (480, 640, 3) and first.dtype == np.uint8
    assert_array_equal(first, second)
    assert (third < 255).any(-1).sum() > (first < 255).any(-1).sum()  # taller bars
