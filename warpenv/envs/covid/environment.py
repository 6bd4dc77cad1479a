"""The COVID-19 and economy simulation of Trott et al. (arXiv 2108.02904): settings and declaration.

This is a research benchmark, not guidance for real policy. The rules are in cuda_src/covid.cu.
"""

import datetime as dt
import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from warpenv import Constant, Environment, Group, Parameter, Scratch, Size, Spec, State
from warpenv.envs.covid.calibration import Calibration, load_calibration
from warpenv.envs.covid.record import COMPARTMENTS, Record, is_data_source, read_record
from warpenv.schema import And, Array, Continuous, Discrete

if TYPE_CHECKING:
    from warpenv.evaluation import Evaluation
    from warpenv.policies import FixedPolicy
    from warpenv.report import Report

PEOPLE = ("susceptible", "infected", "recovered", "deaths", "vaccinated", "unemployed")
LOCAL_FEATURES = (*PEOPLE, "productivity", "lagged_level", "level")
NATIONAL_FEATURES = ("days_to_subsidy", "subsidy_level", "days_to_vaccines", "time")
MULTIPLIERS = ("slope_multiplier", "intercept_multiplier", "unemployment_multiplier")
DAYS_PER_WORD = 4  # the history holds a level a byte
VECTOR_LANES = 16  # floats in a CPU's widest vector
NO_RANGE = (1, 0)  # an empty range, from which the kernel draws nothing


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= bounds[0] <= bounds[1] <= 1e3:
        raise ValueError("expected [low, high] with 0 <= low <= high <= 1000")
    return bounds


def _packed_levels(levels: np.ndarray) -> np.ndarray:
    """From (days, states) to (words, states), as covid_history.cuh reads them: day 0 ends the last word."""
    words = math.ceil(len(levels) / DAYS_PER_WORD)
    padded = np.pad(levels, [(words * DAYS_PER_WORD - len(levels), 0), (0, 0)], mode="edge")
    shifts = 8 * np.arange(DAYS_PER_WORD)[:, None]
    return (padded.reshape(words, DAYS_PER_WORD, -1) << shifts).sum(axis=1)


Days = Annotated[int, Field(ge=1, le=100_000)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Scaling = Annotated[float, Field(ge=0, le=1e6)]
MultiplierRange = Annotated[tuple[float, float], AfterValidator(_ordered)]


class Covid(Environment):
    """The states choose how strict their restrictions are, and a planner chooses subsidies, day by day.

    docs/envs/covid.md describes the settings, the observations and the rewards.
    """

    report_fields: ClassVar[tuple[str, ...]] = (
        *("deaths", "infected", "unemployed", "productivity", "level"),
        *("reward.states", "reward.planner", "episode.subsidy"),
    )

    calibration: Path | None = None  # a calibration file or a folder of the published data; None: our own fit
    start_date: dt.date | None = None  # None: the calibration's
    episode_length: Days = 540
    action_cooldown_period: Days = 28
    subsidy_interval: Days = 90
    num_subsidy_levels: Annotated[Size, Field(le=1000)] = 20
    max_annual_subsidy_per_person: Annotated[float, Field(ge=0, le=1e9)] = 20_000
    daily_vaccines_per_million_people: Annotated[float, Field(ge=0, le=1e6)] = 3000
    delivery_interval: Days = 1
    vaccine_delivery_start_date: dt.date = dt.date(2021, 1, 12)
    pop_between_age_18_65: Fraction = 0.6
    infection_too_sick_to_work_rate: Fraction = 0.1
    risk_free_interest_rate: Fraction = 0.03
    economic_reward_crra_eta: Annotated[float, Field(ge=0, le=20)] = 2
    health_priority_scaling_agents: Scaling = 1
    health_priority_scaling_planner: Scaling = 1
    # Each reset draws the replica's multiplier from its range. Without one it stays as `sim.data` has it.
    slope_multiplier_range: MultiplierRange | None = None
    intercept_multiplier_range: MultiplierRange | None = None
    unemployment_multiplier_range: MultiplierRange | None = None

    @cached_property
    def fit(self) -> Calibration:
        """The figures that the settings `calibration` and `start_date` stand for."""
        return load_calibration(self.calibration, self.start_date)

    @model_validator(mode="after")
    def _check_workforce(self) -> Self:
        idle = (math.log(2) + max(self.fit.unemployment_bias)) / 100
        if self.pop_between_age_18_65 <= idle:
            raise ValueError(
                f"pop_between_age_18_65 must exceed {idle:.3f}, the share of a state that never works"
            )
        return self

    def declare(self) -> Spec:
        fit, states = self.fit, len(self.fit.state_names)
        local = {name: Continuous(1) for name in LOCAL_FEATURES}
        national = {name: Continuous(1) for name in NATIONAL_FEATURES}
        # Only an episode longer than the window has to remember its own levels until they leave it.
        remembered = fit.window + 1 if self.episode_length > fit.window else fit.delay
        whole_vectors = math.ceil(states / VECTOR_LANES) * VECTOR_LANES
        return Spec(
            source="covid.cu",
            groups={
                "states": Group(states, And(local | national), Discrete(fit.num_levels + 1), masked=True),
                "planner": Group(
                    1,
                    And({"states": Array(And(local), states), **national}),
                    Discrete(self.num_subsidy_levels + 1),
                    masked=True,
                ),
            },
            sizes={
                "num_levels": fit.num_levels,
                "num_filters": len(fit.decay_days),
                "delay": fit.delay,
                "window": fit.window,
                "history_words": remembered // DAYS_PER_WORD + 2,
            },
            fields={
                **{name: State(float, "states") for name in PEOPLE},
                "productivity": State(float, "states"),  # dollars a day
                "level": State(int, "states"),
                "free_from": State(int, "states"),  # the first step at which a state may act again
                "history": State(int, "history_words", "states"),
                "filters": State(float, "num_filters", "states"),
                "subsidy_level": State(int),
                "response": Scratch(float, whole_vectors),  # of the job market; the spare end is never read
                "able": Scratch(float, "states"),
                **{
                    name: Scratch(float, "everyone")
                    for name in ("new_deaths", "earned", "most_earned", "welfare")
                },
                **{name: Parameter(float, value=1) for name in MULTIPLIERS},
                **self._constants(),
            },
            metrics=("deaths", "subsidy"),
        )

    # These import their modules when called, so that making a simulator never waits for matplotlib.
    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        from warpenv.envs.covid.figure import draw_day

        return draw_day(self.fit, data)

    def fixed_policies(self, data: Path | None = None) -> Mapping[str, "FixedPolicy"]:
        from warpenv.envs.covid.policies import fixed_policies

        return fixed_policies(self.fit, self.episode_length, self._find_record(data))

    def report(self, runs: Mapping[str, "Evaluation"], data: Path | None = None) -> "Report":
        from warpenv.envs.covid.report import build_report

        return build_report(self, self.fit, runs, self._find_record(data))

    def _find_record(self, data: Path | None) -> Record | None:
        """The record in `data`, or else in the data files that the environment is calibrated from."""
        if data is None and self.calibration is not None and is_data_source(self.calibration):
            data = self.calibration
        if data is None:
            return None
        record = read_record(data)
        if record.state_names != self.fit.state_names:
            raise ValueError(f"the record in {data} is not of the same states as the calibration")
        return record

    def _constants(self) -> dict[str, Constant]:
        fit = self.fit
        population, past = np.array(fit.population, float), fit.past_levels()
        decay = np.exp(-1 / np.array(fit.decay_days))
        ages = np.arange(fit.window)[::-1]  # of the changes on days 1 - window … 0
        first_vaccine_day = (self.vaccine_delivery_start_date - fit.start_date).days
        floats = {
            "population": population,
            "total_population": population.sum(),
            "total_idle": ((math.log(2) + np.array(fit.unemployment_bias)) * population).sum() / 100,
            "daily_gdp": fit.gdp_per_capita * fit.us_population / 365,
            "decay": decay,
            "decay_over_window": decay**fit.window,
            "filter_weights": np.transpose(fit.filter_weights),
            "health_range": np.transpose([*fit.health_range, fit.planner_health_range]),
            "economy_range": np.transpose([*fit.economy_range, fit.planner_economy_range]),
            "health_weight": [*fit.health_weight, fit.planner_health_weight],
            "start_filters": decay[:, None] ** ages @ np.diff(past, axis=0),
            "multiplier_ranges": [getattr(self, f"{name}_range") or NO_RANGE for name in MULTIPLIERS],
            **{f"start_{name}": getattr(fit, name) for name in COMPARTMENTS},
            **{name: getattr(fit, name) for name in ("recovery_rate", "mortality", "value_of_life")},
            **{name: getattr(fit, name) for name in ("beta_slope", "beta_intercept", "unemployment_bias")},
        }
        return {
            **{name: Constant(float, value=value) for name, value in floats.items()},
            "millions": Constant(np.float64, value=population / 1e6),  # doses are rounded down exactly
            "past_levels": Constant(int, value=_packed_levels(past)),
            "first_vaccine_day": Constant(int, value=first_vaccine_day),
        }
