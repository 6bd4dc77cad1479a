import pytest

import warpenv


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("episode_lenght", 10),
        ("episode_length", 0),
        ("episode_length", 1.5),
        ("action_cooldown_period", -1),
        ("subsidy_interval", 0),
        ("num_subsidy_levels", 0),
        ("delivery_interval", 0),
        ("max_annual_subsidy_per_person", float("nan")),
        ("pop_between_age_18_65", 1.2),
        ("pop_between_age_18_65", 0.01),
        ("economic_reward_crra_eta", -1),
        ("vaccine_delivery_start_date", "soon"),
        ("slope_multiplier_range", (2, 1)),
        ("start_date", "2019-01-01"),
        ("calibration", "no/such/file.json"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        warpenv.make("covid", **{name: value})


def test_a_misspelt_date_is_told_the_spelling():
    with pytest.raises(ValueError, match="start_date='3/22/2020': expected a date as YYYY-MM-DD"):
        warpenv.make("covid", start_date="3/22/2020")


@pytest.mark.parametrize("date", ["2020-01-15", "2021-06-01"])
def test_a_start_date_outside_the_record_is_named(shared, date):
    with pytest.raises(ValueError, match=f"start_date.*{date}"):
        warpenv.make("covid", calibration=shared / "data/covid", start_date=date)
