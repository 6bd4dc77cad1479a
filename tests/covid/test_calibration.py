"""Reading the record and calibration files."""

import datetime as dt
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from tests.covid import world
from warpenv.envs.covid.calibration import EMBEDDED, Calibration, load_calibration, recorded_fields
from warpenv.envs.covid.record import Constants, Record, read_record

START = dt.date(2020, 3, 22)


@pytest.fixture
def folder(tmp_path):
    return world.write_folder(tmp_path / "data")


def test_a_wheel_reads_as_its_folder_does(folder, tmp_path):
    plain, packed = read_record(folder), read_record(world.write_wheel(tmp_path / "data.whl", folder))
    assert packed.state_names == tuple(world.NAMES)
    assert packed.days_after(START) == world.DAYS
    assert_array_equal(packed.levels, world.levels())
    assert_array_equal(packed.deaths, plain.deaths)


def test_a_missing_level_keeps_the_one_before(tmp_path):
    policy = world.levels().astype(float)
    policy[:5] = policy[90:100, 1] = np.nan
    assert_array_equal(read_record(world.write_folder(tmp_path, policy=policy)).levels, world.levels())


@pytest.mark.parametrize("name", ["model_constants.json", "real_world_data.npz"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut short", "other"])
def test_a_damaged_file_is_named(folder, tmp_path, name, damage):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage != "missing":
        (folder / name).write_bytes({"empty": b"", "cut short": content[:150], "other": b"[1, 2]"}[damage])
    for source in (folder, world.write_wheel(tmp_path / "data.whl", folder)):
        with pytest.raises(ValueError, match=name):
            read_record(source)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"deaths": None}, "no array named deaths"),
        ({"deaths": np.zeros((5, 3))}, "deaths has shape"),
        ({"policy": world.levels() * 2}, "levels from 1 to 10"),
        ({"deaths": np.array([{}])}, "pickle"),
    ],
)
def test_a_bad_array_is_named(tmp_path, changed, message):
    with pytest.raises(ValueError, match=f"real_world_data.npz.*{message}"):
        read_record(world.write_folder(tmp_path, **changed))


def test_a_start_needs_usable_figures(tmp_path):
    infected = world.series()["infected"]
    infected[100, 0], infected[110, 1], infected[120, 2] = -50, np.nan, -1e6
    record = read_record(world.write_folder(tmp_path, infected=infected))
    assert_array_equal(record.start_conditions(record.date(100))["infected"], [0, *infected[100, 1:]])
    spans = "2020-03-22 to 2020-04-19, or 2020-04-21 to 2020-04-29, or 2020-05-01 to 2020-08-19"
    for row in (-1, 80, 110, 120, 232):
        with pytest.raises(ValueError, match=f"start_date {record.date(row)}.*{spans}"):
            record.start_conditions(record.date(row))


@given(arrays(int, (30, 51), elements=st.integers(1, 10)), st.integers(0, 29), st.integers(1, 40))
def test_past_levels_survive_as_changes(levels, row, window):
    default = load_calibration()
    people = dict.fromkeys(("susceptible", "infected", "recovered", "vaccinated", "unemployed"), levels * 0.0)
    fields = {"state_names": dict(enumerate(default.state_names))}
    constants = Constants.model_construct(**dict(default) | fields)
    record = Record(constants, levels, np.zeros(30), levels * 0.0, people)
    fields = dict(default) | recorded_fields(record, record.date(row), window) | {"delay": 1}
    expected = [levels[day] if day >= 0 else np.ones(51) for day in range(row - window, row + 1)]
    assert_array_equal(Calibration(**fields).past_levels(), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_round_trips_however_it_is_saved(tmp_path, encoding):
    load_calibration().save(path := tmp_path / "fit.json")
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert load_calibration(path) == load_calibration()


@pytest.mark.parametrize(
    "changed",
    [
        {"version": 2},
        {"beta_slope": [-0.01] * 50},
        {"beta_intercept": [float("nan")] * 51},
        {"filter_weights": [[1, 2]] * 51},
        {"planner_health_range": [0, 0]},
        {"level_changes": [[[0, 11]]] * 51},
        {"infected": [-1] * 51},
        {"delay": 601},
        {"beta_slopes": []},
    ],
    ids=lambda changed: next(iter(changed)),
)
def test_a_bad_field_is_named(tmp_path, changed):
    (path := tmp_path / "fit.json").write_text(json.dumps(json.loads(EMBEDDED.read_text()) | changed))
    with pytest.raises(ValueError, match=f"fit.json.*{next(iter(changed))}"):
        load_calibration(path)


def test_a_file_has_one_start_date():
    assert load_calibration(None, START).start_date == START
    with pytest.raises(ValueError, match=r"start_date 2020-06-01.*2020-03-22 only.*warpenv calibrate"):
        load_calibration(None, dt.date(2020, 6, 1))


def test_the_published_record_refuses_its_impossible_days(shared):
    # On 2021-01-12 West Virginia is said to have vaccinated one and a half times its people.
    with pytest.raises(ValueError, match="2020-02-21 to 2021-01-11, or 2021-01-15 to"):
        load_calibration(shared / "data" / "covid", dt.date(2021, 1, 12))
    assert min(load_calibration(shared / "data" / "covid", dt.date(2021, 4, 30)).infected) == 0
