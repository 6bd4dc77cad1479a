"""What a sweep has found: a table of its trials, a plot, and the best run file."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml
from optuna.trial import FrozenTrial, TrialState

from warpenv.report import Row, aligned, cell
from warpenv.train.studies.results import Results, plain
from warpenv.train.studies.space import Choices, Space, SweepConfig
from warpenv.train.studies.study import SharedStudy
from warpenv.train.studies.trials import Template

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NAME, BEST = "sweep", "best.yaml"
PRINTED_TRIALS = 10
PANELS_ACROSS, PANEL_INCHES = 3, (3.8, 3.0)
STATES = {
    TrialState.COMPLETE: "complete",
    TrialState.RUNNING: "running",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}
MARKERS: dict[str, dict[str, Any]] = {
    "pruned": {"facecolors": "none", "edgecolors": "0.55", "label": "pruned, with its score by then"},
    "complete": {"color": "C0", "label": "complete"},
}


def results_of(study: SharedStudy, template: Template) -> Results:
    """The trials so far, the best first. `details["best"]` is None if none is complete."""
    config, space = study.config, study.space
    sign = 1 if config.minimise else -1

    def rank(row: Row) -> tuple[float, ...]:
        order = list(STATES.values()).index(row["state"])
        return order, -row["percent_trained"], sign * (row["score"] or 0), row["trial"]

    trials = {trial.number: trial for trial in study.trials()}
    rows = sorted((_row(trial, space) for trial in trials.values()), key=rank)
    best, files = None, {}
    if rows[0]["state"] == "complete":
        point = space.point_of(trials[rows[0]["trial"]].params)
        best = {"trial": rows[0]["trial"], "score": rows[0]["score"], "point": point}
        heading = f"# The best of a sweep: trial {best['trial']}, with {config.metric} {best['score']}\n"
        files[BEST] = (heading + yaml.safe_dump(template.plan_of(point).run_file(), sort_keys=False)).encode()
    details = {"sweep": config.model_dump(mode="json"), "best": best}
    draw = partial(_draw, rows, space, config, type(template.base.env).__name__)
    return Results(NAME, rows, _text(rows, config), draw, details, files)


def _row(trial: FrozenTrial, space: Space) -> Row:
    percent = trial.last_step or 0
    score = trial.intermediate_values.get(percent)
    row = {
        "trial": trial.number,
        "state": STATES[trial.state],
        "score": None if score is None else cell(score),
    }
    row |= {key: trial.params.get(key) for key in space.dimensions}
    return row | {"percent_trained": percent, "error": trial.user_attrs.get("error")}


def _text(rows: list[Row], config: SweepConfig) -> str:
    shown = [
        {key: value for key, value in row.items() if key not in ("error", "percent_trained")}
        for row in rows[:PRINTED_TRIALS]
    ]
    states = [row["state"] for row in rows]
    counts = ", ".join(f"{states.count(state)} {state}" for state in STATES.values() if state in states)
    table = aligned([row.values() for row in shown], list(shown[0]) if shown else [])
    return f"{table}\nThe score is {config.metric}. Of {len(rows)} trials: {counts}."


def _draw(rows: list[Row], space: Space, config: SweepConfig, title: str) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    keys = ["trial", *space.dimensions]
    across = 2 if len(keys) == 4 else min(len(keys), PANELS_ACROSS)
    down = math.ceil(len(keys) / across)
    width, height = PANEL_INCHES
    figure = Figure(figsize=(width * across, height * down + 0.5), layout="constrained")
    figure.suptitle(title)
    history = figure.add_subplot(down, across, 1)
    history.xaxis.set_major_locator(MaxNLocator(integer=True))
    for place, key in enumerate(keys):
        axes = figure.add_subplot(down, across, place + 1, sharey=history) if place else history
        axes.set(xlabel=plain(key), ylabel="" if place % across else plain(config.metric or ""))
        axes.spines[["top", "right"]].set_visible(False)
        _scatter(axes, [row for row in rows if row[key] is not None], key, space)

    if complete := sorted((row["trial"], row["score"]) for row in rows if row["state"] == "complete"):
        numbers, scores = zip(*complete, strict=True)
        so_far = (np.minimum if config.minimise else np.maximum).accumulate(scores)
        history.step(numbers, so_far, where="post", color="C1", linewidth=1, label="best so far", zorder=0)
    figure.legend(*history.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _scatter(axes: "Axes", rows: list[Row], key: str, space: Space) -> None:
    """Each trial's score against its value of `key`. Failed trials are marked on the axis."""
    dimension = space.dimensions.get(key)
    places = {row["trial"]: row[key] for row in rows}
    if isinstance(dimension, Choices):
        texts = list(dimension.by_text)
        # Side by side within their choice, so that equal scores do not hide each other.
        places = {number: texts.index(text) + (number % 7 - 3) / 25 for number, text in places.items()}
        axes.set_xticks(range(len(texts)), map(plain, texts), rotation=30 if len("".join(texts)) > 30 else 0)
        axes.set_xlim(-0.5, len(texts) - 0.5)
    elif dimension is not None and dimension.log:
        axes.set_xscale("log")
    for state, style in MARKERS.items():
        if own := [row for row in rows if row["state"] == state and row["score"] is not None]:
            axes.scatter([places[row["trial"]] for row in own], [row["score"] for row in own], s=22, **style)
    if failed := [places[row["trial"]] for row in rows if row["state"] == "failed"]:
        on_the_axis: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(failed, [0] * len(failed), "x", color="C3", label="failed", **on_the_axis)
    if rows and rows[0]["state"] == "complete":
        axes.scatter(places[rows[0]["trial"]], rows[0]["score"], s=130, marker="*", color="C1", label="best")
