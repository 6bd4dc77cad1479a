"""Code that is called as a run goes on: the user's own, and the progress bar."""

import sys
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.trainer import Trainer

PRINTED_SUMMARIES = 10  # in a run
SUMMARISED = (
    "return",
    "entropy",
    "kl",
    "clip_fraction",
    "explained_variance",
    "q_value",
    "epsilon",
    "temperature",
)


class Callback:
    """Subclass this, define the methods that you need, and pass it to `train`.

    Under torchrun it is called in every process, and `trainer.leads` is true in one of them.
    """

    def on_start(self, trainer: Trainer) -> None:
        """Before the first iteration, of a new run or of a resumed one."""

    def on_iteration(self, trainer: Trainer, metrics: Metrics) -> None:
        """After each iteration, before its metrics are logged and before any checkpoint of it.

        It may add numbers to `metrics`, change settings through `trainer.sim.data`, or call `trainer.stop()`.
        """

    def on_checkpoint(self, trainer: Trainer, path: Path) -> None:
        """After the checkpoint at `path` was written. Only in the process that wrote it."""

    def on_end(self, trainer: Trainer) -> None:
        """When the training is over, for any reason, an error included. The report comes after it."""


CallbackLike = Callback | Callable[[Trainer, Metrics], object]


class _EachIteration(Callback):
    def __init__(self, function: Callable[[Trainer, Metrics], object]) -> None:
        self.function = function

    def on_iteration(self, trainer: Trainer, metrics: Metrics) -> None:
        self.function(trainer, metrics)


def as_callback(callback: CallbackLike) -> Callback:
    """The callback itself, or one whose `on_iteration` is this function. Raises TypeError otherwise."""
    if isinstance(callback, Callback):
        return callback
    if isinstance(callback, type) or not callable(callback):
        raise TypeError(f"a callback is an instance of Callback or a function, got {callback!r}")
    return _EachIteration(callback)


class Progress(Callback):
    """Shows a bar on standard error, and prints a summary ten times in a run."""

    def on_start(self, trainer: Trainer) -> None:
        total = trainer.iterations * trainer.steps_per_iteration
        self.bar = tqdm(total=total, initial=trainer.steps, unit="step", unit_scale=True, mininterval=1)

    def on_iteration(self, trainer: Trainer, metrics: Metrics) -> None:
        returns = {
            name: metrics[f"return/{name}"] for name in trainer.learners if f"return/{name}" in metrics
        }
        self.bar.set_postfix_str(
            ", ".join(f"{name} {value:.5g}" for name, value in returns.items()), refresh=False
        )
        self.bar.update(trainer.steps_per_iteration)
        if trainer.iteration % max(1, trainer.iterations // PRINTED_SUMMARIES) == 0:
            self.bar.write(_summary(trainer, metrics), file=sys.stderr)

    def on_end(self, trainer: Trainer) -> None:
        self.bar.close()


def _summary(trainer: Trainer, metrics: Metrics) -> str:
    lines = [
        f"step {trainer.steps:,}: {metrics['speed/agent_steps_per_s']:,.0f} agent-steps/s, "
        f"rollout {metrics['time/rollout'] * 1e3:.1f} ms, update {metrics['time/update'] * 1e3:.1f} ms"
    ]
    for name in trainer.learners:
        known = {key: metrics[f"{key}/{name}"] for key in SUMMARISED if f"{key}/{name}" in metrics}
        figures = [f"{key.replace('_', ' ')} {value:.4g}" for key, value in known.items()]
        lines.append(f"  {name}: {', '.join(figures)}")
    lines += [f"  {key}: {value:.1%}" for key, value in metrics.items() if key.startswith("win_rate/")]
    return "\n".join(lines)
