"""The table that compares policies, for each state and for the nation."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from warpenv.envs.covid.policies import RECORDED, find_record
from warpenv.envs.covid.record import NOTICE, Record, rates, root_mean_square
from warpenv.evaluation import Evaluation
from warpenv.report import Report, Row, cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from warpenv.envs.covid.environment import Covid

NATION, OBSERVED = "United States", "observed"
SUMMARY_COLUMNS = (
    *("policy", "days", "deaths", "deaths_per_100k", "unemployment_percent"),
    *("output_billions", "subsidy_billions", "welfare"),
)

# Daily series by name, each (days + 1, replicas, regions): the states, and last the nation.
Series = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What the table and the figure show."""

    start_date: dt.date
    days: int
    regions: tuple[str, ...]
    population: np.ndarray  # (regions,)
    num_levels: int
    policies: dict[str, Series]
    observed: Series | None  # NaN past the end of the record


def build_report(env: "Covid", runs: Mapping[str, Evaluation], data: Path | None) -> Report:
    """Compare the runs over the days that they all have."""
    fit, record = env.fit, find_record(env, data)
    days, population = min(int(run.lengths.min()) for run in runs.values()), np.array(fit.population, float)
    outcomes = Outcomes(
        start_date=fit.start_date,
        days=days,
        regions=(*fit.state_names, NATION),
        population=_with_total(population),
        num_levels=fit.num_levels,
        policies={name: _simulated(run, days, population) for name, run in runs.items()},
        observed=None if record is None else _observed(record, fit.start_date, days),
    )
    rows = [row for name, series in outcomes.policies.items() for row in _rows(outcomes, name, series)]
    if record is not None and outcomes.observed is not None and days <= record.days_after(fit.start_date):
        rows += _rows(outcomes, OBSERVED, outcomes.observed)
    summary = [{name: row.get(name) for name in SUMMARY_COLUMNS} for row in rows if row["region"] == NATION]

    def draw() -> "Figure":
        from warpenv.envs.covid.figure import draw_outcomes

        return draw_outcomes(outcomes)

    return Report(env, summary, rows, NOTICE, draw)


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


def _rows(outcomes: Outcomes, policy: str, series: Series) -> list[Row]:
    """One row for each region: means over replicas of the totals, or daily means, of days 1 onward."""
    people = {
        "deaths": series["deaths"][-1] - series["deaths"][0],
        "unemployed": np.ma.masked_invalid(series["unemployed"][1:]).mean(axis=0, dtype=float).filled(np.nan),
    }
    totals = {"deaths": people["deaths"], **rates(people, outcomes.population)}  # (replicas, regions)
    if "reward" in series:
        totals |= {
            f"{name}_billions": series[name][1:].sum(0, dtype=float) / 1e9 for name in ("output", "subsidy")
        }
        totals["welfare"] = series["reward"][1:].sum(0, dtype=float)
    columns = {name: values.mean(axis=0, dtype=float) for name, values in totals.items()}
    if "reward" in series:
        columns |= {
            f"{name}_sd": totals[name].std(axis=0).round(6) for name in ("deaths_per_100k", "welfare")
        }
    if policy == RECORDED and outcomes.observed is not None:
        columns |= _errors(series, outcomes.observed, outcomes.population)
    common = {"episodes": len(totals["deaths"]), "days": outcomes.days}
    return [
        {"policy": policy, "region": region, **common, **{name: cell(x[i]) for name, x in columns.items()}}
        for i, region in enumerate(outcomes.regions)
    ]


def _errors(series: Series, observed: Series, population: np.ndarray) -> dict[str, np.ndarray]:
    """Root-mean-square errors over days. The nation's is over the states and days."""
    people = {name: series[name][1:, :, :-1] - observed[name][1:, :, :-1] for name in observed}
    return {
        f"{name}_error": np.array([*map(root_mean_square, errors.T), root_mean_square(errors)])
        for name, errors in rates(people, population[:-1]).items()
    }
