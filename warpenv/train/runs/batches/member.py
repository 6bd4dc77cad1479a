"""One run among many, as callbacks see it and as it is returned."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from warpenv.sim.simulator import Simulator
from warpenv.train.collect.actor import Policy
from warpenv.train.runs.callbacks import Callback
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.metrics import Metrics, make_plain
from warpenv.train.runs.state import RunState
from warpenv.train.runs.trainer import Trainer


class Position(NamedTuple):
    """How far a run has come. It can be sent from a worker process."""

    iteration: int
    steps: int
    seconds: float
    episode_means: Metrics

    @classmethod
    def of(cls, run: RunState) -> "Position":
        """Where `run` stands now."""
        return cls(run.iteration, run.steps, run.seconds, run.episode_means())


class CallbackFailure(BaseException):
    """Carries a callback's exception, as its cause, past the handlers that record a run's own failure."""


class Member:
    """One of the runs of `train_many`. Callbacks get it in place of a trainer, and it is the run's outcome.

    `index` is its place among the runs, `metrics` are those of its latest iteration, and `error` is why it
    failed, or None. A run whose settings were refused has only `index`, `out` and `error` to go by.
    """

    leads = True
    config: TrainConfig
    seed: int
    num_envs: int
    iterations: int
    steps_per_iteration: int

    def __init__(self, index: int, out: Path, callbacks: Sequence[Callback]) -> None:
        self.index, self.out, self._callbacks = index, out, callbacks
        self.iteration, self.steps, self.seconds = 0, 0, 0.0
        self.metrics: Metrics = {}
        self.stopped, self._running = False, False
        self.error: Exception | None = None
        self._episode_means: Metrics = {}
        self._trainer: Trainer | None = None

    def __repr__(self) -> str:
        return f"<Member {self.out} at step {self.steps:,}{f', failed: {self.error}' if self.error else ''}>"

    @property
    def sim(self) -> Simulator:
        """The run's simulator, as for a curriculum. Raises AttributeError where `workers` is not 0."""
        return self._own_trainer("sim").sim

    @property
    def policies(self) -> Mapping[str, Policy]:
        """The run's policies by group. Raises AttributeError where `workers` is not 0."""
        return self._own_trainer("policies").policies

    def _own_trainer(self, wanted: str) -> Trainer:
        if self._trainer is not None:
            return self._trainer
        if not self._running:
            raise AttributeError(f"{self.out} is not training, so it has no `{wanted}`: load its checkpoint")
        raise AttributeError(
            f"a run in a batch or in a worker process has no `{wanted}` for callbacks: pass workers=0, which "
            "trains the runs one after another in this process"
        )

    def stop(self) -> None:
        """End this run alone after the present iteration, as a finished one ends."""
        self.stopped = True

    def episode_means(self) -> Metrics:
        """Returns per agent, lengths and the environment's own metrics, over the latest episodes."""
        return self._episode_means

    def describe(self, run: RunState) -> None:
        """Take the settings of the run that this stands for."""
        self.config, self.seed, self.num_envs = run.config, run.seed, run.num_envs
        self.iterations, self.steps_per_iteration = run.iterations, run.steps_per_iteration

    def attach(self, trainer: Trainer) -> None:
        """Let callbacks reach the trainer of a run that is alone in this process, until its `end`."""
        self._trainer = trainer

    def tell(self, moment: str, position: Position, *arguments: Any) -> None:
        """Move to `position`, and call the method `moment` of every callback."""
        self.iteration, self.steps, self.seconds, self._episode_means = position
        self._running = True
        if moment == "on_iteration":
            (self.metrics,) = arguments
        self._call(moment, *arguments)

    def end(self, error: Exception | None = None) -> None:
        """Note that the training is over, and why if it failed. Callbacks that saw it start are told once."""
        self.error = self.error or error
        if self._running:
            self._running = False
            self._call("on_end")
        self._trainer = None  # or memory would grow with every run

    def _call(self, moment: str, *arguments: Any) -> None:
        try:
            for callback in self._callbacks:
                before = dict(self.metrics)
                getattr(callback, moment)(self, *arguments)
                if moment == "on_iteration" and not _same_entries(before, self.metrics):
                    make_plain(self.metrics, {"iteration": self.iteration, "steps": self.steps})
        except Exception as error:
            raise CallbackFailure from error


def _same_entries(before: Metrics, after: Metrics) -> bool:
    return len(before) == len(after) and all(after.get(key) is value for key, value in before.items())
