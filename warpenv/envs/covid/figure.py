"""Pictures: the figure of a report, and one day of one replica."""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure, SubFigure

from warpenv.envs.covid.calibration import Calibration
from warpenv.envs.covid.outcomes import OBSERVED, Outcomes
from warpenv.envs.covid.record import NOTICE

COLUMNS, WIDTH, CURVES_HEIGHT, MAP_HEIGHT = 3, 13, 6, 5.2  # inches
# Each panel's series and title, and the function of national values and population that it shows.
PANELS: dict[str, tuple[str, Callable[[np.ndarray, float], np.ndarray]]] = {
    "deaths": ("Deaths, thousands", lambda people, population: people / 1e3),
    "infected": ("Infected, %", lambda people, population: 100 * people / population),
    "level": ("Stringency level, mean over people", lambda level, population: level),
    "unemployed": ("Unemployment, %", lambda people, population: 100 * people / population),
    "output": ("Output, $ billion a day", lambda dollars, population: dollars / 1e9),
    "subsidy": ("Subsidy, $ billion a day", lambda dollars, population: dollars / 1e9),
}
_STYLE: Any = {"text.parse_math": False, "axes.titlesize": 11, "axes.titlelocation": "left", "font.size": 9}


def draw_outcomes(outcomes: Outcomes) -> Figure:
    """National curves over real dates, and under them a state-by-day map of stringency for each policy."""
    dates = date2num(outcomes.start_date) + np.arange(outcomes.days + 1)
    heights = [CURVES_HEIGHT, MAP_HEIGHT * math.ceil(len(outcomes.policies) / _map_columns(outcomes))]
    with rc_context(_STYLE):
        figure = Figure((WIDTH, sum(heights)), dpi=110)
        figure.set_layout_engine("constrained", w_pad=0.1)
        rows = figure.add_gridspec(2, height_ratios=heights)
        _draw_curves(figure.add_subfigure(rows[0]), outcomes, dates)
        _draw_maps(figure.add_subfigure(rows[1]), outcomes, dates)
        figure.supxlabel(NOTICE, fontsize=10, style="italic")
    return figure


def draw_day(fit: Calibration, data: Mapping[str, np.ndarray]) -> np.ndarray:
    """Bars for each state as (480, 640, 3) bytes, on scales that stay the same from day to day."""
    percent, states = 100 / data["population"], np.arange(len(fit.state_names))
    bars = {
        "Stringency": (data["level"], fit.num_levels),
        "Infected, %": (data["infected"] * percent, 20),
        "Deaths, %": (data["deaths"] * percent, 100 * fit.mortality or 1),
        "Unemployed, %": (data["unemployed"] * percent, 30),
    }
    with rc_context(_STYLE):
        figure = Figure((8, 6), dpi=80)
        axes = figure.subplots(
            len(bars), sharex=True, gridspec_kw={"bottom": 0.23, "top": 0.93, "right": 0.98}
        )
        for number, (title, (values, top)) in enumerate(bars.items()):
            axes[number].stairs(values, np.append(states, len(states)) - 0.5, fill=True, color=f"C{number}")
            axes[number].set(ylabel=title, ylim=(0, top), xlim=(-0.5, len(states) - 0.5), xticks=[])
        for state, name in enumerate(fit.state_names):
            below = axes[-1].get_xaxis_transform()
            axes[-1].text(state, -0.04, name, rotation=90, ha="center", va="top", size=8, transform=below)
        axes[0].set_title(
            f"{fit.start_date + dt.timedelta(int(data['t']))}, subsidy level {data['subsidy_level']}"
        )
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def _draw_curves(figure: SubFigure, outcomes: Outcomes, dates: np.ndarray) -> None:
    panels, population = figure.subplots(2, COLUMNS, sharex=True).ravel(), outcomes.population[-1]
    for axes, (name, (title, shown)) in zip(panels, PANELS.items(), strict=True):
        for number, (policy, series) in enumerate(outcomes.policies.items()):
            values = shown(series[name][1:, :, -1], population)
            style = {"color": f"C{number}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
            axes.plot(dates[1:], values.mean(axis=1), label=policy, **style)
            axes.fill_between(dates[1:], *np.percentile(values, [5, 95], axis=1), alpha=0.2, lw=0, **style)
        if outcomes.observed is not None and name in outcomes.observed:
            axes.plot(dates, shown(outcomes.observed[name][:, 0, -1], population), "k--", label=OBSERVED)
        axes.set(title=title, xlim=dates[[0, -1]])
        if name != "output":
            axes.update_datalim([(dates[0], 0)])  # so that a nearly flat curve has room above it
            axes.autoscale_view(scalex=False)
            axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        _label_dates(axes)
    lines = list(panels[0].get_lines())
    labels = [line.get_label() for line in lines]
    figure.legend(
        lines, labels, loc="outside upper center", ncols=min(len(lines), 6), fontsize=11, frameon=False
    )


def _map_columns(outcomes: Outcomes) -> int:
    """As few rows of up to four maps as can be, evenly filled."""
    count = len(outcomes.policies)
    rows = math.ceil(count / 4)
    return math.ceil(count / rows)


def _draw_maps(figure: SubFigure, outcomes: Outcomes, dates: np.ndarray) -> None:
    columns, states = _map_columns(outcomes), outcomes.regions[:-1]
    grid = figure.subplots(math.ceil(len(outcomes.policies) / columns), columns, squeeze=False)
    for axes, (policy, series) in zip(grid.flat, outcomes.policies.items(), strict=False):
        image = axes.imshow(
            series["level"][1:, 0, :-1].T,
            cmap=colormaps["viridis"].resampled(outcomes.num_levels),
            vmin=0.5,
            vmax=outcomes.num_levels + 0.5,
            extent=(dates[0], dates[-1], len(states) - 0.5, -0.5),
            aspect="auto",
            interpolation="nearest",
        )
        axes.set(title=policy, yticks=[])
        _label_dates(axes)
    for axes in grid[:, 0]:
        axes.set_yticks(range(len(states)), states, fontsize=6)
    for axes in grid.flat[len(outcomes.policies) :]:
        axes.remove()
    ticks = range(1, outcomes.num_levels + 1)
    figure.colorbar(
        image, ax=grid[0], ticks=ticks, label="Stringency level in the first replica", pad=0.01, aspect=35
    )


def _label_dates(axes: Axes) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
