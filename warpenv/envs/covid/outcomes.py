"""What came of each policy, day by day: the series that a report's table and figure both show."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from warpenv.envs.covid.calibration import Calibration
from warpenv.envs.covid.record import Record
from warpenv.evaluation import Evaluation

NATION, OBSERVED = "United States", "observed"

# Daily series by name, each (days + 1, replicas, regions): the states, and last the nation.
Series = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The series of each policy, and of the record where it is given."""

    start_date: dt.date
    days: int
    regions: tuple[str, ...]
    population: np.ndarray  # (regions,)
    num_levels: int
    policies: dict[str, Series]
    observed: Series | None  # NaN past the end of the record


def collect_outcomes(fit: Calibration, runs: Mapping[str, Evaluation], record: Record | None) -> Outcomes:
    """The days that all the runs have. Raises ValueError for a run that did not record `report_fields`."""
    days = min(int(run.lengths.min()) for run in runs.values())
    population = np.array(fit.population, float)
    return Outcomes(
        start_date=fit.start_date,
        days=days,
        regions=(*fit.state_names, NATION),
        population=_with_total(population),
        num_levels=fit.num_levels,
        policies={name: _simulated(run, days, population) for name, run in runs.items()},
        observed=None if record is None else _observed(record, fit.start_date, days),
    )


def _with_total(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, values.sum(axis=-1, keepdims=True, dtype=values.dtype)], axis=-1)


def _with_mean(levels: np.ndarray, population: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [levels, levels @ (population / population.sum())[:, None]], axis=-1, dtype=np.float32
    )


def _simulated(run: Evaluation, days: int, population: np.ndarray) -> Series:
    if missing := [name for name in run.env.report_fields if name not in run.recording]:
        raise ValueError(f"the report needs a recording of {', '.join(missing)}")
    recorded = {name: series[: days + 1] for name, series in run.recording.items()}
    paid = np.diff(recorded["episode.subsidy"], axis=0, prepend=np.float32(0))
    subsidy = paid[..., None] * (population / population.sum()).astype(np.float32)  # the same for each person
    return {
        **{name: _with_total(recorded[name]) for name in ("deaths", "infected", "unemployed")},
        "output": _with_total(recorded["productivity"] - subsidy),
        "subsidy": _with_total(subsidy),
        "reward": np.concatenate([recorded["reward.states"], recorded["reward.planner"]], axis=-1),
        "level": _with_mean(recorded["level"], population),
    }


def _observed(record: Record, start_date: dt.date, days: int) -> Series:
    known = {name: _with_total(x) for name, x in record.outcomes(start_date, days).items()}
    return {
        name: np.pad(values, [(0, days + 1 - len(values)), (0, 0)], constant_values=np.nan)[:, None]
        for name, values in known.items()
    }
