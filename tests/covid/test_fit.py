import datetime as dt
import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.covid import world
from tests.covid.reference import Reference
from warpenv.cli import main
from warpenv.envs.covid.calibration import load_calibration
from warpenv.envs.covid.environment import Covid
from warpenv.envs.covid.fit import calibrate, frontier_weight, replay_errors
from warpenv.envs.covid.record import NOTICE, read_record


def test_the_fit_recovers_a_known_world_despite_missing_days(tmp_path):
    series = world.series()
    holes = np.random.default_rng(0).random(series["deaths"].shape) < 0.2
    holes[[world.START_ROW, -1]] = False
    gappy = {name: np.where(holes, np.nan, series[name]) for name in ("deaths", "unemployed")}
    fit = calibrate(read_record(world.write_folder(tmp_path, **gappy)))

    # The penalties pull the figures a little way toward the prior.
    assert_allclose(fit.beta_slope, world.SLOPE, atol=1e-3)
    assert_allclose(fit.beta_intercept, world.INTERCEPT, rtol=0.05)
    (errors,) = replay_errors(fit, read_record(world.write_folder(tmp_path)))
    assert errors["deaths_per_100k"] < 0.01 * np.mean(series["deaths"][-1] / world.POPULATION * 1e5)
    assert errors["unemployment_percent"] < 0.1


def test_the_command_holds_back_later_days(tmp_path):
    deaths = world.series()["deaths"]
    deaths[182:] *= 3  # from 2020-07-01 on
    sources = world.write_folder(tmp_path / "true"), world.write_folder(tmp_path / "changed", deaths=deaths)
    fits, errors = [], []
    for source in sources:
        options = ["--start-date", "2020-04-01", "--until", "2020-06-30", "--json", "--out", f"{source}.json"]
        result = CliRunner().invoke(main, ["calibrate", str(source), *options])
        assert result.exit_code == 0, result.output
        assert json.loads(result.stdout)["note"] == NOTICE
        errors.append({row["period"]: row["deaths_per_100k"] for row in json.loads(result.stdout)["errors"]})
        fits.append(load_calibration(f"{source}.json"))
    assert fits[0] == fits[1]
    assert (fits[0].start_date, fits[0].fitted_until) == (dt.date(2020, 4, 1), dt.date(2020, 6, 30))
    assert_allclose(fits[0].infected, world.series()["infected"][91], rtol=1e-6)
    assert errors[0]["in-sample"] == errors[1]["in-sample"]
    assert errors[1]["held out"] > 10 * errors[0]["held out"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--until", "2020-04-01"], "at least 60 days after"),
        (["--start-date", "2020-08-01"], "leaves 18 days"),
        (["--start-date", "2019-01-01"], "2020-03-22 to 2020-08-19"),
        (["--out", "{data}/model_constants.json"], "a name for the data"),
    ],
)
def test_the_command_refuses_what_it_cannot_fit(tmp_path, options, message):
    data = world.write_folder(tmp_path / "data")
    options = ["--out", str(tmp_path / "fit.json"), *(option.format(data=data) for option in options)]
    result = CliRunner().invoke(main, ["calibrate", str(data), *options])
    assert result.exit_code != 0 and message in result.output
    assert not (tmp_path / "fit.json").exists()


@pytest.mark.parametrize(("name", "value", "first_row"), [("infected", 0, 0), ("deaths", np.nan, 82)])
def test_a_state_that_cannot_be_fitted_is_named(tmp_path, name, value, first_row):
    values = world.series()[name]
    values[first_row:, 1] = value
    with pytest.raises(ValueError, match="Middle"):
        calibrate(read_record(world.write_folder(tmp_path, **{name: values})))


@given(st.floats(0.55, 0.98), st.floats(0.5, 0.98))
def test_the_outcome_is_best_on_its_frontier_at_the_weight_found(health, economy):
    weight, grid = frontier_weight(health, economy), np.linspace(0, 1, 10_001)
    frontier = (1 - grid) ** (np.log(economy) / np.log(1 - health))
    assert grid[np.argmax(weight * grid + (1 - weight) * frontier)] == pytest.approx(health, abs=2e-4)


@pytest.mark.parametrize("level", [1, 10])
def test_the_default_ranges_span_an_open_and_a_closed_2020(level):
    """So an open run earns only the economy's weight a day, and a closed one only health's."""
    model, fit = Reference(Covid()), load_calibration()
    rewards = np.mean([np.append(*model.step(np.full(51, level), 0)) for _ in range(284)], axis=0)
    weights = np.append(fit.health_weight, fit.planner_health_weight)
    assert_allclose(rewards, weights if level == 10 else 1 - weights, atol=1e-3)


def test_stringency_works_in_every_state_of_the_default():
    fit = load_calibration()
    assert max(fit.beta_slope) <= -0.004
    assert (np.array(fit.beta_intercept) + 10 * np.array(fit.beta_slope)).min() > 0
    assert Reference(Covid()).kernel.min() > -1e-4  # a rise in level lowers unemployment at no lag


def test_the_published_fit_has_its_known_errors(shared):
    data = shared / "data" / "covid"
    rows = replay_errors(load_calibration(data), read_record(data))
    assert_allclose([row["deaths_per_100k"] for row in rows], [34.5, 48.5, 39.2], atol=0.05)
    assert_allclose([row["unemployment_percent"] for row in rows[:2]], [1.67, 1.18], atol=0.005)


@pytest.mark.slow
def test_the_default_is_our_fit_and_meets_its_targets(shared):
    record, default = read_record(shared / "data" / "covid"), load_calibration()
    fit = calibrate(record)
    assert_allclose(fit.beta_slope, default.beta_slope, atol=1e-3)  # the optimum is shallow
    for calibration in (default, fit):
        (errors,) = replay_errors(calibration, record)
        assert errors["deaths_per_100k"] <= 19 and errors["unemployment_percent"] <= 1.5
