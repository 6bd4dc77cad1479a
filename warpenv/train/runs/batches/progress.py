"""One progress bar for many runs."""

import statistics
from typing import Any

from tqdm import tqdm

from warpenv.train.runs.callbacks import Callback
from warpenv.train.runs.metrics import Metrics


class ProgressOfMany(Callback):
    """Shows on standard error the steps of all runs, and the mean of their latest returns."""

    def __init__(self) -> None:
        self.bar: tqdm | None = None
        self.total = 0  # steps of the runs that are to train
        self._latest: dict[int, Metrics] = {}  # by run

    def on_start(self, member: Any) -> None:
        if self.bar is None:
            self.bar = tqdm(total=self.total, unit="step", unit_scale=True, mininterval=1)
        self.bar.update(member.steps)

    def on_iteration(self, member: Any, metrics: Metrics) -> None:
        assert self.bar is not None
        self._latest[member.index] = metrics
        if self.bar.update(member.steps_per_iteration):  # it was drawn
            self._show_returns(self.bar)

    def on_end(self, member: Any) -> None:
        assert self.bar is not None
        self.total -= max(0, member.iterations * member.steps_per_iteration - member.steps)
        self.bar.total = self.total

    def close(self) -> None:
        """Draw the bar for the last time."""
        if self.bar is not None:
            self._show_returns(self.bar)
            self.bar.close()

    def _show_returns(self, bar: tqdm) -> None:
        returns: dict[str, list[float]] = {}
        for metrics in self._latest.values():
            for key, value in metrics.items():
                if key.startswith("return/"):
                    returns.setdefault(key.removeprefix("return/"), []).append(value)
        bar.set_postfix_str(
            ", ".join(f"{name} {statistics.fmean(each):.5g}" for name, each in returns.items())
        )
