"""The tables that compare policies: equality, productivity and rates, and what each worker did."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from warpenv.envs.economy.outcomes import Outcome, outcome_of
from warpenv.envs.economy.taxes import Taxes
from warpenv.evaluation import Evaluation
from warpenv.report import Report, Row, cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUMMARY_COLUMNS = (
    *("policy", "productivity", "equality", "equality_x_productivity"),
    *("houses", "trades", "return_workers"),
)


def build_report(env: Taxes, runs: Mapping[str, Evaluation]) -> Report:
    """For each policy, a row for the whole economy and then one for each rank of skill."""
    outcomes = {policy: outcome_of(run) for policy, run in runs.items()}
    summary, rows = [], []
    for policy, outcome in outcomes.items():
        society = _society_row(policy, outcome)
        percentages = " ".join(f"{100 * rate:.0f}" for rate in outcome.rates.mean(axis=0))
        summary.append({name: society[name] for name in SUMMARY_COLUMNS} | {"rates_percent": percentages})
        rows += [society, *_worker_rows(policy, outcome)]

    def draw() -> "Figure":
        from warpenv.envs.economy.figure import draw_outcomes  # only a figure waits for matplotlib

        return draw_outcomes(outcomes, env.bracket_cutoffs)

    return Report(env, summary, rows, _note_on_annealing(runs, outcomes), draw)


def _society_row(policy: str, outcome: Outcome) -> Row:
    row: Row = {"policy": policy, "worker": "all", "episodes": len(outcome.rates)}
    row |= {name: cell(values.mean(dtype=float)) for name, values in outcome.society.items()}
    for name in ("productivity", "equality", "equality_x_productivity"):
        row[f"{name}_sd"] = cell(outcome.society[name].std(dtype=float))
    return row | {f"rate_{k}": cell(rate) for k, rate in enumerate(outcome.rates.mean(axis=0), 1)}


def _worker_rows(policy: str, outcome: Outcome) -> list[Row]:
    means = {name: values.mean(axis=0, dtype=float) for name, values in outcome.workers.items()}
    return [
        {"policy": policy, "worker": f"skill {rank + 1}", "episodes": len(outcome.rates)}
        | {name: cell(values[rank]) for name, values in means.items()}
        for rank in range(len(means["payment"]))
    ]


def _note_on_annealing(runs: Mapping[str, Evaluation], outcomes: Mapping[str, Outcome]) -> str:
    limited = [
        f"{policy} to {outcomes[policy].rate_limit:.0%}"
        for policy, run in runs.items()
        if isinstance(run.env, Taxes) and outcomes[policy].rate_limit < run.env.top_rate
    ]
    if not limited:
        return ""
    return f"Annealing held the rates of {', '.join(limited)}; tax_annealing_schedule=null lifts that limit."
