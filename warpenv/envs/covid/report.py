"""The table that compares policies, for each state and for the nation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from warpenv import Environment
from warpenv.envs.covid.calibration import Calibration
from warpenv.envs.covid.outcomes import NATION, OBSERVED, Outcomes, Series, collect_outcomes
from warpenv.envs.covid.policies import RECORDED
from warpenv.envs.covid.record import NOTICE, Record, rates, root_mean_square
from warpenv.evaluation import Evaluation
from warpenv.report import Report, Row, cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUMMARY_COLUMNS = (
    *("policy", "days", "deaths", "deaths_per_100k", "unemployment_percent"),
    *("output_billions", "subsidy_billions", "welfare"),
)


def build_report(
    env: Environment, fit: Calibration, runs: Mapping[str, Evaluation], record: Record | None
) -> Report:
    """Compare the runs over the days that they all have, and with the record if it covers those days."""
    outcomes = collect_outcomes(fit, runs, record)
    rows = [row for name, series in outcomes.policies.items() for row in _rows(outcomes, name, series)]
    record_covers_runs = record is not None and outcomes.days <= record.days_after(fit.start_date)
    if record_covers_runs and outcomes.observed is not None:
        rows += _rows(outcomes, OBSERVED, outcomes.observed)
    summary = [{name: row.get(name) for name in SUMMARY_COLUMNS} for row in rows if row["region"] == NATION]

    def draw() -> "Figure":
        from warpenv.envs.covid.figure import draw_outcomes  # only a figure waits for matplotlib

        return draw_outcomes(outcomes)

    return Report(env, summary, rows, NOTICE, draw)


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
