"""Comparing runs over their seeds: learning curves with confidence bands, and a table of final scores."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from warpenv.errors import option
from warpenv.report import Row, cell, csv_table, readable, text_table
from warpenv.train.studies.curves import Curves, Logs
from warpenv.train.studies.entries import RunsLike, find_entries
from warpenv.train.studies.results import Results, plain
from warpenv.train.studies.statistics import STATISTICS, Estimate, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAME, CURVES_FILE = "compare", "compare-curves.csv"
BAND_RESAMPLES, SCORE_RESAMPLES = 2000, 10_000
FEW_SEEDS = 10  # with fewer, a bootstrap interval is clearly too narrow
PANELS_ACROSS, PANEL_INCHES = 3, (4.8, 3.2)
LINE_STYLES = ("-", "--", ":", "-.")  # one for each round through the colours
TITLES = {"mean": "mean", "iqm": "interquartile mean"}


class Band(NamedTuple):
    """One entry's curve of one metric."""

    metric: str
    entry: str
    seeds: int
    steps: np.ndarray
    estimate: Estimate


def compare(
    runs: RunsLike,
    metrics: Sequence[str] = (),
    *,
    statistic: str = "mean",
    confidence: float = 0.95,
    last: float = 0.0,
    steps: int | None = None,
    hold: bool = False,
    vary: Collection[str] = (),
) -> Results:
    """Compare runs as `warpenv compare` does. `runs` are paths, or a dict of them by label.

    `metrics` are by default the returns, and the win rates of self-play. `statistic` is that of the curves,
    mean or iqm; the table has both. A seed's score is its last value, or its mean over the share `last` of
    the steps. `steps` cuts the runs there, `hold` lets one that ends early keep its last value, and `vary`
    names the settings in which the runs may differ.

    Raises ValueError, with the difference, for runs that do not belong together.
    """
    if statistic not in STATISTICS:
        raise ValueError(f"statistic must be one of {', '.join(STATISTICS)}, got {statistic!r}")
    if not (0 < confidence < 1 and 0 <= last <= 1):
        raise ValueError(f"confidence and last are shares between 0 and 1, got {confidence} and {last}")
    entries = find_entries(runs, [vary] if isinstance(vary, str) else vary)
    headers = [found[0].header for found in entries.values()]
    named = [metrics] if isinstance(metrics, str) else list(metrics)
    returns = {f"return/{name}" for header in headers for name in header.policies}

    def wanted(key: str) -> bool:
        return key in named if named else key in returns or key.startswith("win_rate/")

    logs = {label: Logs(found, wanted, steps, hold) for label, found in entries.items()}
    metrics = named or _shared_metrics(logs.values(), wanted)

    rows, bands, scores = [], [], {}
    for metric in dict.fromkeys(metrics):
        for label, log in logs.items():
            curves = log.curves(metric)
            scores[metric, label] = curves.scores(last)
            rows.append(_score_row(metric, label, curves, scores[metric, label], confidence))
            drawn = curves.drawn_steps()
            band = estimate(curves.at(drawn), statistic, confidence, BAND_RESAMPLES)
            bands.append(Band(metric, label, len(curves.logged), drawn, band))

    details = {
        "statistic": statistic,
        "confidence": confidence,
        "last": last,
        "runs": [
            {"entry": label, "path": str(run.path), "seed": run.header.seed}
            | {"scores": {metric: cell(scores[metric, label][place]) for metric in metrics}}
            for label, found in entries.items()
            for place, run in enumerate(found)
        ],
    }
    title = ", ".join(dict.fromkeys(header.environment for header in headers))
    caption = f"{TITLES[statistic]} over seeds, with its {confidence * 100:g}% confidence band"
    return Results(
        name=NAME,
        rows=rows,
        text=_text(rows, confidence),
        draw=partial(_draw, bands, title, caption),
        details=details,
        more_files={CURVES_FILE: csv_table(_curve_rows(bands, statistic))},
    )


def _shared_metrics(logs: Iterable[Logs], wanted: Callable[[str], bool]) -> list[str]:
    first, *others = (log.names for log in logs)
    shared = [key for key in first if all(key in keys for keys in others)]
    chosen = list(filter(wanted, shared))
    if not chosen:
        raise ValueError(
            f"these runs have no return in common: "
            f"choose {option('metrics=', '--metric')} from {', '.join(shared)}"
        )
    return chosen


def _score_row(metric: str, label: str, curves: Curves, scores: np.ndarray, confidence: float) -> Row:
    row: Row = {"metric": metric, "entry": label, "seeds": len(scores), "steps": int(curves.end)}
    for name in STATISTICS:
        row |= _columns(name, estimate(scores, name, confidence, SCORE_RESAMPLES))
    return row


def _curve_rows(bands: Sequence[Band], statistic: str) -> list[Row]:
    return [
        {"metric": band.metric, "entry": band.entry, "steps": int(steps)} | _columns(statistic, point)
        for band in bands
        for steps, *point in zip(band.steps, *band.estimate, strict=True)
    ]


def _columns(statistic: str, figures: Sequence[np.ndarray]) -> Row:
    names = statistic, f"{statistic}_low", f"{statistic}_high"
    return {name: cell(float(figure)) for name, figure in zip(names, figures, strict=True)}


def _text(rows: list[Row], confidence: float) -> str:
    def with_interval(row: Row, name: str) -> str:
        value, low, high = row[name], row[f"{name}_low"], row[f"{name}_high"]
        return readable(value) if low is None else f"{readable(value)} [{readable(low)}, {readable(high)}]"

    shown = [
        {key: row[key] for key in ("metric", "entry", "seeds", "steps")}
        | {TITLES[name]: with_interval(row, name) for name in STATISTICS}
        for row in rows
    ]
    note = f"In brackets are {confidence * 100:g}% bootstrap intervals over the seeds."
    if any(1 < row["seeds"] < FEW_SEEDS for row in rows):
        note += f" With fewer than {FEW_SEEDS} seeds they are too narrow."
    return f"{text_table(shown)}\n{note}"


def _draw(bands: Sequence[Band], title: str, caption: str) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    metrics = list(dict.fromkeys(band.metric for band in bands))
    entries = list(dict.fromkeys(band.entry for band in bands))
    across, down = min(len(metrics), PANELS_ACROSS), math.ceil(len(metrics) / PANELS_ACROSS)
    longest = max(map(len, entries))
    legend_columns = max(1, min(len(entries), int(60 * across / (longest + 18))))
    legend_inches = 0.25 + 0.22 * math.ceil(len(entries) / legend_columns)
    width, height = PANEL_INCHES
    figure = Figure(figsize=(width * across, height * down + legend_inches), layout="constrained")
    figure.suptitle(title)
    lines = {}
    for place, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(down, across, place, xlabel="environment steps", ylabel=plain(metric))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=6)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        for number, band in enumerate(band for band in bands if band.metric == metric):
            colour, style = f"C{number % 10}", LINE_STYLES[number // 10 % len(LINE_STYLES)]
            marker = "o" if len(band.steps) == 1 else ""
            (line,) = axes.plot(band.steps, band.estimate.value, color=colour, linestyle=style, marker=marker)
            axes.fill_between(band.steps, *band.estimate[1:], color=colour, alpha=0.2, linewidth=0)
            lines[f"{plain(band.entry)} ({band.seeds} seed{'s' if band.seeds > 1 else ''})"] = line
        axes.set_xlim(left=0)
    legend: dict[str, Any] = {"loc": "outside lower center", "ncols": legend_columns, "frameon": False}
    figure.legend(list(lines.values()), list(lines), title=caption, title_fontsize="small", **legend)
    return figure
