"""The figures that tie the model to the real states, and the file that holds them."""

import datetime as dt
import functools
import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator

from warpenv.envs.covid.record import (
    COMPARTMENTS,
    PUBLISHED_FIT,
    Fraction,
    Record,
    is_data_source,
    parse_json,
    read_json,
    read_record,
    validate,
)
from warpenv.files import atomic_path

DEFAULT_START_DATE = dt.date(2020, 3, 22)
EMBEDDED = Path(__file__).with_name("default_calibration.json")
CREDIT = (
    "The record was compiled by salesforce/ai-economist (BSD-3-Clause, copyright 2020 Salesforce.com, Inc.)",
    "Stringency: the Oxford COVID-19 Government Response Tracker",
    "Deaths: the Johns Hopkins CSSE COVID-19 repository",
    "Unemployment: the US Bureau of Labor Statistics",
    "Populations: the US Census Bureau",
    "Vaccinations: Our World in Data",
    "Federal payments: the Committee for a Responsible Federal Budget",
)
_PER_STATE = (
    *("population", "beta_slope", "beta_intercept", "unemployment_bias", "filter_weights"),
    *("health_range", "economy_range", "health_weight", "level_changes", *COMPARTMENTS),
)

Range = tuple[float, float]  # min, max
People = tuple[NonNegativeFloat, ...]


class Calibration(BaseModel):
    """Constants, fitted figures and start conditions. Its JSON form is the calibration file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)

    version: Literal[1] = 1
    credit: tuple[str, ...] = CREDIT
    start_date: dt.date
    fitted_until: dt.date | None = None  # the last day of the record that the fit saw

    state_names: tuple[str, ...] = Field(min_length=1)
    population: tuple[Annotated[int, Field(gt=0)], ...]
    us_population: int = Field(gt=0)
    gdp_per_capita: PositiveFloat  # dollars a year
    num_levels: int = Field(ge=2, le=100)
    recovery_rate: Fraction  # a day
    mortality: Fraction
    value_of_life: PositiveFloat  # dollars

    delay: int = Field(ge=1)  # days from a level to its effect on transmission
    beta_slope: tuple[float, ...]
    beta_intercept: tuple[float, ...]

    window: int = Field(ge=1, le=10_000)  # days for which a change of level moves unemployment
    decay_days: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=32)
    filter_weights: tuple[tuple[float, ...], ...]  # [states][filters]
    unemployment_bias: tuple[float, ...]  # percentage points

    health_range: tuple[Range, ...]
    economy_range: tuple[Range, ...]
    health_weight: tuple[Fraction, ...]
    planner_health_range: Range
    planner_economy_range: Range
    planner_health_weight: Fraction

    susceptible: People
    infected: People
    recovered: People
    vaccinated: People
    unemployed: People
    # [states][changes]: (day, new level), with day 0 the start date. The level before the first is 1.
    level_changes: tuple[tuple[tuple[int, int], ...], ...]

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        states = len(self.state_names)
        for name in _PER_STATE:
            if (found := len(getattr(self, name))) != states:
                raise ValueError(f"{name} has {found} entries for {states} states")
        if any(len(weights) != len(self.decay_days) for weights in self.filter_weights):
            raise ValueError(f"filter_weights needs {len(self.decay_days)} a state, one for each decay time")
        if self.delay > self.window:
            raise ValueError(f"delay {self.delay} exceeds window {self.window}")
        for name in ("health_range", "economy_range", "planner_health_range", "planner_economy_range"):
            if (np.diff(getattr(self, name)) <= 0).any():
                raise ValueError(f"{name} must give a minimum and then a greater maximum")
        for state, changes in zip(self.state_names, self.level_changes, strict=True):
            if not all(-self.window <= day <= 0 and 1 <= level <= self.num_levels for day, level in changes):
                raise ValueError(
                    f"level_changes of {state} must have days from {-self.window} to 0 "
                    f"and levels from 1 to {self.num_levels}"
                )
        return self

    def past_levels(self) -> np.ndarray:
        """The stringency levels of days -window to 0, (window + 1, states)."""
        levels = np.ones((self.window + 1, len(self.state_names)), np.int32)
        for state, changes in enumerate(self.level_changes):
            for day, level in sorted(changes):
                levels[day + self.window :, state] = level
        return levels

    def save(self, path: str | Path) -> None:
        """Write the calibration file: JSON, one field a line."""
        lines = [
            f" {json.dumps(key)}: {json.dumps(value)}" for key, value in self.model_dump(mode="json").items()
        ]
        with atomic_path(path) as temporary:
            temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_calibration(source: str | Path | None = None, start_date: dt.date | None = None) -> Calibration:
    """Load a calibration file, the published fit in a data folder or wheel, or (None) the embedded default.

    A calibration file holds one start date. The data files give any day with usable figures.
    Raises ValueError for a missing or malformed file, and for a `start_date` that it cannot give.
    """
    path = None if source is None else Path(source).expanduser()
    if path is not None and is_data_source(path):
        return _published(path, start_date or DEFAULT_START_DATE)
    calibration = _embedded() if path is None else _read_file(path)
    if start_date not in (None, calibration.start_date):
        raise ValueError(
            f"start_date {start_date} has no usable data: {path or 'the embedded calibration'} starts on "
            f"{calibration.start_date} only. Make one for that day with "
            f"`warpenv calibrate DATA --start-date {start_date} --out FILE`, and set calibration=FILE"
        )
    return calibration


def recorded_fields(record: Record, start_date: dt.date, window: int) -> dict[str, Any]:
    """The fields of a `Calibration` that are read from the record rather than fitted."""
    people = record.start_conditions(start_date)
    levels = record.levels_up_to(start_date, window)
    changed = np.diff(levels, axis=0, prepend=1) != 0
    return {
        **record.constants.model_dump(),
        **{name: values.tolist() for name, values in people.items()},
        "state_names": record.state_names,
        "start_date": start_date,
        "window": window,
        "level_changes": [
            [(int(row) - window, int(levels[row, state])) for row in np.flatnonzero(column)]
            for state, column in enumerate(changed.T)
        ],
    }


def _read_file(path: Path) -> Calibration:
    if not path.is_file():
        raise ValueError(f"calibration {path} does not exist")
    return parse_json(path.read_bytes(), Calibration, path)


@functools.cache
def _embedded() -> Calibration:
    return _read_file(EMBEDDED)


class _PublishedFit(BaseModel):
    """The layout of `fitted_params.json`."""

    delay: int = Field(alias="BETA_DELAY")
    window: int = Field(alias="FILTER_LEN", ge=1, le=10_000)
    decay_days: list[float] = Field(alias="CONV_LAMBDAS", min_length=1)
    value_of_life: float = Field(alias="VALUE_OF_LIFE")
    beta_slope: list[float] = Field(alias="BETA_SLOPES")
    beta_intercept: list[float] = Field(alias="BETA_INTERCEPTS")
    unemployment_bias: list[float] = Field(alias="UNEMPLOYMENT_BIAS")
    flat_weights: list[tuple[tuple[float]]] = Field(alias="GROUPED_CONVOLUTIONAL_FILTER_WEIGHTS")
    health_weight: list[float] = Field(alias="INFERRED_WEIGHTAGE_ON_AGENT_HEALTH_INDEX")
    planner_health_weight: float = Field(alias="INFERRED_WEIGHTAGE_ON_PLANNER_HEALTH_INDEX")
    min_health: list[float] = Field(alias="MIN_MARGINAL_AGENT_HEALTH_INDEX")
    max_health: list[float] = Field(alias="MAX_MARGINAL_AGENT_HEALTH_INDEX")
    min_economy: list[float] = Field(alias="MIN_MARGINAL_AGENT_ECONOMIC_INDEX")
    max_economy: list[float] = Field(alias="MAX_MARGINAL_AGENT_ECONOMIC_INDEX")
    min_planner_health: float = Field(alias="MIN_MARGINAL_PLANNER_HEALTH_INDEX")
    max_planner_health: float = Field(alias="MAX_MARGINAL_PLANNER_HEALTH_INDEX")
    min_planner_economy: float = Field(alias="MIN_MARGINAL_PLANNER_ECONOMIC_INDEX")
    max_planner_economy: float = Field(alias="MAX_MARGINAL_PLANNER_ECONOMIC_INDEX")


def _published(source: Path, start_date: dt.date) -> Calibration:
    fit = read_json(source, PUBLISHED_FIT, _PublishedFit)
    weights, filters = np.ravel(fit.flat_weights).tolist(), len(fit.decay_days)
    fields = {
        **fit.model_dump(include=set(Calibration.model_fields)),
        **recorded_fields(read_record(source), start_date, fit.window),
        "fitted_until": dt.date(2020, 12, 31),
        "filter_weights": [weights[first : first + filters] for first in range(0, len(weights), filters)],
        "health_range": list(zip(fit.min_health, fit.max_health, strict=False)),
        "economy_range": list(zip(fit.min_economy, fit.max_economy, strict=False)),
        "planner_health_range": (fit.min_planner_health, fit.max_planner_health),
        "planner_economy_range": (fit.min_planner_economy, fit.max_planner_economy),
    }
    return validate(fields, Calibration, source / PUBLISHED_FIT)
