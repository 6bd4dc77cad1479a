"""The figure of a report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from warpenv.envs.economy.outcomes import ACTIVITIES, Outcome

COLUMNS, WIDTH, ROW_HEIGHT = 4, 13, 3.2  # inches
TITLES = {
    "productivity": "Productivity, coin",
    "equality": "Equality",
    "equality_x_productivity": "Equality × productivity",
}
_STYLE: Any = {"text.parse_math": False, "axes.titlesize": 11, "axes.titlelocation": "left", "font.size": 9}


def draw_outcomes(outcomes: Mapping[str, Outcome], cutoffs: Sequence[float]) -> Figure:
    """Each policy's equality, productivity and rates, and under them what its workers did, by skill."""
    rows = math.ceil(len(outcomes) / COLUMNS)
    with rc_context(_STYLE):
        figure = Figure((WIDTH, ROW_HEIGHT * (1 + rows)), dpi=110, layout="constrained")
        parts = figure.add_gridspec(2, height_ratios=[1, rows])
        *bars, rates = figure.add_subfigure(parts[0]).subplots(1, COLUMNS)
        for axes, name in zip(bars, TITLES, strict=True):
            _draw_means(axes, outcomes, name, with_names=axes is bars[0])
        _draw_rates(rates, outcomes, cutoffs)
        _draw_activities(figure.add_subfigure(parts[1]), outcomes, rows)
    return figure


def _draw_means(axes: Axes, outcomes: Mapping[str, Outcome], name: str, with_names: bool) -> None:
    for number, outcome in enumerate(outcomes.values()):
        episodes = outcome.society[name]
        axes.barh(number, episodes.mean(), xerr=episodes.std(), color=f"C{number}")
    axes.set_yticks(range(len(outcomes)), list(outcomes) if with_names else [""] * len(outcomes))
    axes.set(title=TITLES[name], xlabel="mean ± s.d. over episodes")
    axes.set_xlim(left=0)
    axes.invert_yaxis()


def _draw_rates(axes: Axes, outcomes: Mapping[str, Outcome], cutoffs: Sequence[float]) -> None:
    for number, outcome in enumerate(outcomes.values()):
        axes.stairs(100 * outcome.rates.mean(axis=0), baseline=None, color=f"C{number}", linewidth=2)
    axes.set_xticks(range(len(cutoffs)), [f"{cutoff:.3g}" for cutoff in cutoffs])
    axes.set(title="Mean marginal rate, %", xlabel="income in a period, coin", ylim=(-2, 102))
    axes.grid(alpha=0.3)


def _draw_activities(figure: SubFigure, outcomes: Mapping[str, Outcome], rows: int) -> None:
    grid = figure.subplots(rows, math.ceil(len(outcomes) / rows), sharey=True, squeeze=False)
    width = 0.8 / len(ACTIVITIES)
    colours = "#7fb77e", "#5b7db1", "#e3b04b", "#444444"
    for axes, (policy, outcome) in zip(grid.flat, outcomes.items(), strict=False):
        payments = outcome.workers["payment"].mean(axis=0)
        middles = np.arange(len(payments))
        for k, name in enumerate(ACTIVITIES):
            places = middles + (k - (len(ACTIVITIES) - 1) / 2) * width
            axes.bar(places, outcome.workers[name].mean(axis=0), width, color=colours[k], label=name)
        axes.set_xticks(middles, [f"{payment:.1f}" for payment in payments])
        axes.set(title=policy, xlabel="a worker's pay for a house, coin")
    for axes in grid.flat[len(outcomes) :]:
        axes.remove()
    grid[0, 0].set_ylabel("in an episode")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
