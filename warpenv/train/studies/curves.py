"""The learning curves of an entry's seeds, at the same steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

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
    """The metrics of an entry's runs, up to `steps` or else to their end.

    Raises ValueError if a run ends before the others, or before `steps`, unless `hold` lets it keep its last
    value from there on. Runs that have a `target_return` always may.
    """

    def __init__(self, runs: Sequence[FoundRun], steps: int | None, hold: bool) -> None:
        self.records = {run.path: _records_of(run.path) for run in runs}
        ends = {path: records[-1]["steps"] for path, records in self.records.items()}
        self.end = steps or max(ends.values())
        for run in runs:
            if ends[run.path] < self.end and not hold and run.header.config.target_return is None:
                wanted = (
                    "the step that was asked for"
                    if steps
                    else f"where {max(ends, key=ends.__getitem__)} ends"
                )
                raise ValueError(
                    f"{run.path} ends at step {ends[run.path]:,}, before {self.end:,}, {wanted}. Compare up "
                    f"to there with --steps {min(ends.values())}, or keep its last value with --hold"
                )

    def metrics(self) -> list[str]:
        """The names of the metrics that every run has logged."""
        first, *others = (
            {key: None for each in records for key in each} for records in self.records.values()
        )
        return [key for key in first if "/" in key and all(key in keys for keys in others)]

    def curves(self, metric: str) -> Curves:
        """Raises ValueError if a run has no value of it by the end."""
        logged = []
        for path, records in self.records.items():
            points = [(each["steps"], each[metric]) for each in records if each.get(metric) is not None]
            if not points or points[0][0] > self.end:
                raise ValueError(
                    f"{path} has no value of {metric!r} by step {self.end:,}; "
                    f"the metrics are {', '.join(self.metrics())}"
                )
            logged.append(np.array(points, float).T)
        return Curves(logged, start=max(steps[0] for steps, _ in logged), end=self.end)


def _records_of(run: Path) -> list[dict[str, Any]]:
    records = read_metrics(run / METRICS)
    if not records:
        raise ValueError(f"there are no metrics in {run / METRICS}")
    return records
