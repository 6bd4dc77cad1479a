"""The learning curves of an entry's seeds, at the same steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from warpenv.errors import option
from warpenv.train.runs.folder import METRICS
from warpenv.train.runs.metrics import read_metrics
from warpenv.train.studies.finding import FoundRun

MAX_POINTS = 200  # of a curve that is drawn


@dataclass(frozen=True)
class Curves:
    """One metric of several seeds. A seed's curve joins its logged points, and keeps its last value."""

    logged: list[np.ndarray]  # for each seed, (2, points): the steps and the values
    start: float  # the first step at which every seed has a value
    end: float

    def steps(self, start: float | None = None) -> np.ndarray:
        """Where any seed was logged from `start` to the end, and those two."""
        start = self.start if start is None else max(start, self.start)
        steps = np.unique(np.concatenate([[start, self.end], *(steps for steps, _ in self.logged)]))
        return steps[(steps >= start) & (steps <= self.end)]

    def drawn_steps(self) -> np.ndarray:
        """The `steps`, thinned out evenly if they are many."""
        steps = self.steps()
        return steps[np.linspace(0, len(steps) - 1, min(len(steps), MAX_POINTS)).round().astype(int)]

    def at(self, steps: np.ndarray) -> np.ndarray:
        """Each seed's values there: (steps, seeds)."""
        return np.stack([np.interp(steps, *points) for points in self.logged], -1)

    def scores(self, last: float) -> np.ndarray:
        """Each seed's mean over that share of the steps at the end, or with 0 its last value: (seeds,)."""
        steps = self.steps(start=(1 - last) * self.end)
        if len(steps) == 1:
            return self.at(steps)[0]
        return np.trapezoid(self.at(steps), steps, axis=0) / (steps[-1] - steps[0])


class Logs:
    """The metrics of an entry's runs that are `wanted`, up to `steps` or else to their end.

    `names` are those of all metrics that every run has logged. Raises ValueError if a run ends before the
    others, or before `steps`, unless `hold` lets it keep its last value from there on. Runs that have a
    `target_return` always may.
    """

    def __init__(
        self, runs: Sequence[FoundRun], wanted: Callable[[str], bool], steps: int | None, hold: bool
    ) -> None:
        self._logs = {run.path: _read_log(run.path, wanted) for run in runs}
        first, *others = (log.names for log in self._logs.values())
        self.names = [name for name in first if all(name in names for names in others)]
        ends = {path: log.end for path, log in self._logs.items()}
        self.end = steps or max(ends.values())
        for run in runs:
            if ends[run.path] < self.end and not hold and run.header.config.target_return is None:
                longest = max(ends, key=ends.__getitem__)
                place = "the step that was asked for" if steps else f"where {longest} ends"
                cut = option("steps=", "--steps ") + str(min(ends.values()))
                raise ValueError(
                    f"{run.path} ends at step {ends[run.path]:,}, before {self.end:,}, {place}. Compare up "
                    f"to there with {cut}, or keep its last value with {option('hold=True', '--hold')}"
                )

    def curves(self, metric: str) -> Curves:
        """Raises ValueError if a run has no value of it by the end."""
        for path, log in self._logs.items():
            if metric not in log.points or log.points[metric][0, 0] > self.end:
                raise ValueError(
                    f"{path} has no value of {metric!r} by step {self.end:,}; "
                    f"the metrics are {', '.join(self.names)}"
                )
        logged = [log.points[metric] for log in self._logs.values()]
        return Curves(logged, start=max(steps[0] for steps, _ in logged), end=self.end)


class _Log(NamedTuple):
    end: int
    names: list[str]
    points: dict[str, np.ndarray]  # by metric, (2, points): the steps and the values


def _read_log(run: Path, wanted: Callable[[str], bool]) -> _Log:
    records = read_metrics(run / METRICS)
    if not records:
        raise ValueError(f"there are no metrics in {run / METRICS}")
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    points = {
        key: [(record["steps"], record[key]) for record in records if record.get(key) is not None]
        for key in filter(wanted, keys)
    }
    arrays = {key: np.array(pairs, float).T for key, pairs in points.items() if pairs}
    return _Log(records[-1]["steps"], [key for key in keys if "/" in key], arrays)
