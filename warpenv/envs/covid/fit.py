"""Fitting the model to the record, by least squares through the simulator itself."""

import datetime as dt
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares
from tqdm import tqdm

from warpenv import make
from warpenv.envs.covid.calibration import DEFAULT_START_DATE, Calibration, recorded_fields
from warpenv.envs.covid.environment import Covid
from warpenv.envs.covid.policies import DAILY_DECISIONS, schedule_policy
from warpenv.envs.covid.record import COMPARTMENTS, Record, rates, root_mean_square
from warpenv.recording import Recorder, Recording
from warpenv.report import Row, cell

# These four are taken from Trott et al., and not fitted.
DELAY, WINDOW, VALUE_OF_LIFE, INDEX_DAYS = 29, 600, 1e7, 284
DECAY_DAYS = (20.0, 40.0, 80.0, 180.0, 540.0)
MIN_DAYS = 60  # of data: two delays, or no level that was played shows in the deaths
MAX_ITERATIONS = 60
# The solver sees each unknown as this, plus its distance from the prior in steps of its `scale`. Its finite
# differences are relative, so they are then a hundredth of a step: well above the noise of float32.
SOLVER_ORIGIN = 100
OPEN, CLOSED, AS_RECORDED = range(3)  # the replicas in which welfare is measured

ShowCost = Callable[[float], object]


class Unknown(NamedTuple):
    """A figure that each state has its own of."""

    prior: float
    low: float
    high: float
    scale: float  # the size of a sensible step


# Transmission is fitted as the slope and the rate at the top level, so that bounds keep both meaningful.
SLOPE, STRICTEST_BETA = Unknown(-0.009, -0.03, -0.004, 0.002), Unknown(0.035, 0.01, 0.3, 0.01)
# The penalties are in deaths per 100,000, for each unit of distance from the prior.
SLOPE_PENALTY, MIDDLE_BETA_PENALTY = 1500, 1000
TREND_DAYS, TREND_WEIGHT = 28, 1.5  # errors in four weeks' new deaths count too: they carry into the future

# The first filter's weight is minus the sum of the others, which are not negative. A rise in level then
# raises unemployment from nothing and lets it fade, and never lowers it.
BIAS = Unknown(3, 1, 15, 1)
SLOW_WEIGHTS = tuple(Unknown(prior, 0, 50, 1) for prior in (1, 1, 0.5, 0.5))
UNEMPLOYMENT_PENALTY = 0.15  # percentage points


class _Replay:
    """The simulator under fixed schedules of levels, (days, replicas, states)."""

    def __init__(self, calibration: Calibration, levels: np.ndarray) -> None:
        self.days, self.population = len(levels), np.array(calibration.population)
        with tempfile.TemporaryDirectory() as folder:
            calibration.save(path := Path(folder, "calibration.json"))
            settings: dict[str, Any] = {"calibration": path, "episode_length": self.days, **DAILY_DECISIONS}
            self._sim = make(Covid, levels.shape[1], "cpu", "disabled", **settings)
        self._step = self._sim.reset(seed=0)
        # The actions are the same in every run, so they are worked out once.
        policy, self._actions = schedule_policy(self._sim, levels), []
        for _ in range(self.days):
            self._actions.append(policy(self._step))
            self._sim.step(self._actions[-1], out=self._step)

    def run(self, names: Sequence[str], **constants: Any) -> Recording:
        """The named series on days 1 onward, after changing some of the simulator's constants."""
        for name, value in constants.items():
            self._sim.data[name] = value
        recorder = Recorder(self._sim, names)
        self._sim.reset(out=self._step)
        for actions in self._actions:
            recorder.capture(self._sim.step(actions, out=self._step))
        return recorder.recording()


class _Comparison:
    """A replay of the recorded levels, beside what was recorded."""

    def __init__(self, calibration: Calibration, record: Record) -> None:
        start = calibration.start_date
        self.days = record.days_after(start)
        self._replay = _Replay(calibration, record.levels_played(start, self.days)[:, None])
        self._observed = record.outcomes(start, self.days)

    def errors(self, **constants: Any) -> dict[str, np.ndarray]:
        """Simulated less recorded rates, (days, states), NaN where the record has none."""
        simulated = self._replay.run(list(self._observed), **constants)
        people = {name: simulated[name][:, 0] - observed[1:] for name, observed in self._observed.items()}
        return rates(people, self._replay.population)


def calibrate(
    record: Record,
    start_date: dt.date = DEFAULT_START_DATE,
    until: dt.date | None = None,
    progress: bool = False,
) -> Calibration:
    """Fit transmission, unemployment, the index ranges and the health weights to the days up to `until`.

    Raises ValueError if the record has too few days from `start_date`, or no usable figures on it.
    """
    fields = recorded_fields(record, start_date, WINDOW)
    if until is not None:
        if (until - start_date).days < MIN_DAYS:
            raise ValueError(f"until {until} must be at least {MIN_DAYS} days after start_date {start_date}")
        record = record.until(until)
    _check_fittable(record, start_date)
    fields |= _neutral_fields(len(record.state_names)) | {
        name: _rounded(fields[name]) for name in COMPARTMENTS
    }

    with tqdm(
        total=3, desc="Calibrating", unit="stage", leave=False, disable=None if progress else True
    ) as bar:
        comparison = _Comparison(Calibration(**fields), record)
        fields["fitted_until"] = start_date + dt.timedelta(comparison.days)
        stages = {
            "transmission": lambda show_cost: _fit_transmission(comparison, record, show_cost),
            "unemployment": lambda show_cost: _fit_unemployment(record, start_date, show_cost),
            "welfare": lambda show_cost: _fit_welfare(Calibration(**fields), record),
        }
        for stage, fit in stages.items():
            bar.set_description(f"Fitting {stage}")
            fitted = fit(lambda cost: bar.set_postfix(cost=f"{cost:.4g}"))
            fields |= {name: _rounded(value) for name, value in fitted.items()}
            bar.update()
    return Calibration(**fields)


def replay_errors(calibration: Calibration, record: Record) -> list[Row]:
    """Root-mean-square errors over states and days: on the days that were fitted, on the rest, and on all.

    A row has `period`, `first_day`, `last_day`, `deaths_per_100k` and `unemployment_percent`.
    """
    comparison, start = _Comparison(calibration, record), calibration.start_date
    errors, days = comparison.errors(), comparison.days
    seen = int(np.clip(((calibration.fitted_until or start) - start).days, 0, days))
    periods = {"in-sample": (0, seen), "held out": (seen, days)}
    if 0 < seen < days:
        periods["all"] = (0, days)
    return [
        {
            "period": period,
            "first_day": str(start + dt.timedelta(first + 1)),
            "last_day": str(start + dt.timedelta(last)),
            **{name: cell(root_mean_square(values[first:last])) for name, values in errors.items()},
        }
        for period, (first, last) in periods.items()
        if first < last
    ]


def frontier_weight(health: np.ndarray, economy: np.ndarray) -> np.ndarray:
    """The health weight at which an outcome is the best on the curve economy = (1 - health)^x through it."""
    health, economy = np.clip(health, 0.01, 0.99), np.clip(economy, 0.01, 0.99)
    exponent = np.log(economy) / np.log1p(-health)
    steepness = exponent * economy / (1 - health)  # economy given up for a unit of health
    return steepness / (1 + steepness)


def _check_fittable(record: Record, start_date: dt.date) -> None:
    days, names = record.days_after(start_date), np.array(record.state_names)
    if days < MIN_DAYS:
        raise ValueError(
            f"start_date {start_date} leaves {days} days of the record, and a fit needs {MIN_DAYS}"
        )
    if (uninfected := record.start_conditions(start_date)["infected"] == 0).any():
        raise ValueError(
            f"on start_date {start_date} nobody is infected in {', '.join(names[uninfected])}, "
            "so the model could never have an epidemic there: choose a later day"
        )
    for name, series in record.outcomes(start_date, days).items():
        if (empty := np.isnan(series[1:]).all(axis=0)).any():
            raise ValueError(f"the record has no figures of {name} for {', '.join(names[empty])}")


def _neutral_fields(states: int) -> dict[str, Any]:
    """A calibration to start from. With ranges of 0 to 1, a reward is a blend of the bare indices."""
    return {
        "delay": DELAY,
        "value_of_life": VALUE_OF_LIFE,
        "decay_days": DECAY_DAYS,
        "filter_weights": [[0] * len(DECAY_DAYS)] * states,
        **dict.fromkeys(("beta_slope", "beta_intercept", "unemployment_bias", "health_weight"), [0] * states),
        **dict.fromkeys(("health_range", "economy_range"), [(0, 1)] * states),
        **dict.fromkeys(("planner_health_range", "planner_economy_range"), (0, 1)),
        "planner_health_weight": 0,
    }


def _fit_transmission(comparison: _Comparison, record: Record, show_cost: ShowCost) -> dict[str, np.ndarray]:
    top = record.constants.num_levels

    def constants(figures: np.ndarray) -> dict[str, np.ndarray]:
        slope, strictest_beta = figures
        return {"beta_slope": slope, "beta_intercept": strictest_beta - top * slope}

    def residuals(figures: np.ndarray) -> list[np.ndarray]:
        errors = comparison.errors(**constants(figures))["deaths_per_100k"]
        slope, strictest_beta = figures
        slope_offset = slope - SLOPE.prior
        middle_beta_offset = strictest_beta - STRICTEST_BETA.prior - slope_offset * top / 2
        penalties = np.stack([SLOPE_PENALTY * slope_offset, MIDDLE_BETA_PENALTY * middle_beta_offset])
        trend = errors[TREND_DAYS:] - errors[:-TREND_DAYS]
        return [_per_day(errors), TREND_WEIGHT * _per_day(trend), penalties]

    return constants(_solve(residuals, [SLOPE, STRICTEST_BETA], len(record.state_names), show_cost))


def _fit_unemployment(record: Record, start_date: dt.date, show_cost: ShowCost) -> dict[str, np.ndarray]:
    # Only the closures of spring 2020 show what stringency costs, so a later start is fitted to them too.
    first_day = min(start_date, record.first_usable(DEFAULT_START_DATE))
    fields = recorded_fields(record, first_day, WINDOW) | _neutral_fields(len(record.state_names))
    comparison = _Comparison(Calibration(**fields), record)
    unknowns = [BIAS, *SLOW_WEIGHTS]
    prior = np.array([[unknown.prior] for unknown in unknowns])

    def constants(figures: np.ndarray) -> dict[str, np.ndarray]:
        bias, slow_weights = figures[0], figures[1:]
        first_weight = -slow_weights.sum(axis=0)
        return {"unemployment_bias": bias, "filter_weights": np.vstack([first_weight, slow_weights])}

    def residuals(figures: np.ndarray) -> list[np.ndarray]:
        errors = comparison.errors(**constants(figures))["unemployment_percent"]
        return [_per_day(errors), UNEMPLOYMENT_PENALTY * (figures - prior)]

    fitted = constants(_solve(residuals, unknowns, len(record.state_names), show_cost))
    return fitted | {"filter_weights": fitted["filter_weights"].round(5).T}


def _fit_welfare(calibration: Calibration, record: Record) -> dict[str, np.ndarray]:
    """Ranges from an open and a closed run; weights from where the recorded levels come between the two."""
    days = min(INDEX_DAYS, record.days_after(calibration.start_date))
    recorded = np.pad(
        record.levels_played(calibration.start_date, days), [(0, INDEX_DAYS - days), (0, 0)], "edge"
    )
    open_and_closed = [np.full_like(recorded, level) for level in (1, calibration.num_levels)]
    replay = _Replay(calibration, np.stack([*open_and_closed, recorded], axis=1))

    def daily_index(weight: int) -> np.ndarray:
        """(days, open / closed / recorded, the states and the planner)"""
        rewards = replay.run(["reward.states", "reward.planner"], health_weight=weight)
        return np.concatenate(list(rewards.values()), axis=-1, dtype=float)

    fitted: dict[str, np.ndarray] = {}
    places = []
    for name, health_weight, worst, best in (("health", 1, OPEN, CLOSED), ("economy", 0, CLOSED, OPEN)):
        index = daily_index(health_weight)
        whole, seen = index.mean(axis=0), index[:days].mean(axis=0)
        if (flat := whole[best, :-1] <= whole[worst, :-1]).any():
            states = ", ".join(np.array(calibration.state_names)[flat])
            raise ValueError(
                f"the fit finds no effect of stringency on the {name} of {states}: give it more days"
            )
        fitted |= {
            f"{name}_range": whole[[worst, best], :-1].T,
            f"planner_{name}_range": whole[[worst, best], -1],
        }
        places.append((seen[AS_RECORDED] - seen[worst]) / (seen[best] - seen[worst]))
    weights = frontier_weight(*places).round(3)
    return fitted | {"health_weight": weights[:-1], "planner_health_weight": weights[-1]}


def _solve(
    residuals: Callable[[np.ndarray], list[np.ndarray]],
    unknowns: Sequence[Unknown],
    states: int,
    show_cost: ShowCost,
) -> np.ndarray:
    """The (unknowns, states) that make the blocks of residuals, each (rows, states), least."""
    prior, low, high, scale = np.repeat(np.transpose(unknowns), states, axis=1)

    def figures(scaled: np.ndarray) -> np.ndarray:
        return (prior + (scaled - SOLVER_ORIGIN) * scale).reshape(-1, states)

    def flat_residuals(scaled: np.ndarray) -> np.ndarray:
        values = np.concatenate(residuals(figures(scaled))).ravel()
        show_cost(values @ values / states)
        return values

    start = np.full_like(prior, SOLVER_ORIGIN)
    bounds = SOLVER_ORIGIN + (np.stack([low, high]) - prior) / scale
    rows = len(flat_residuals(start)) // states
    # States do not affect each other, so one run moves an unknown in all of them at once.
    coupling = sparse.kron(np.ones((rows, len(unknowns))), sparse.eye(states), format="csr")
    coupling.eliminate_zeros()
    solution = least_squares(
        flat_residuals,
        start,
        bounds=bounds,
        jac_sparsity=coupling,
        diff_step=1e-4,
        ftol=1e-5,
        max_nfev=MAX_ITERATIONS,
    )
    return figures(solution.x)


def _per_day(errors: np.ndarray) -> np.ndarray:
    """Residuals whose squares add up to each state's mean over the days that are not missing."""
    return np.nan_to_num(errors) / np.sqrt(np.isfinite(errors).sum(axis=0).clip(1))


def _rounded(values: Any) -> Any:
    return np.vectorize(cell)(values).tolist()
