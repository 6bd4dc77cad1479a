"""A whole run: from a name or a run file to a folder with a checkpoint, metrics, curves and a report."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

from warpenv import registry
from warpenv.errors import option
from warpenv.evaluation import report_files_of, try_out
from warpenv.policies import Player, find_policy
from warpenv.runtime.backends import devices
from warpenv.sim.simulator import Simulator
from warpenv.train import distributed
from warpenv.train.networks import ModelFactory
from warpenv.train.runs.autotune import pick_num_envs
from warpenv.train.runs.callbacks import Callback, CallbackLike, Progress, as_callback
from warpenv.train.runs.checkpoint import FILE_NAME, Checkpoint
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.folder import METRICS, RunFolder
from warpenv.train.runs.metrics import make_plain, plot_curves, read_metrics
from warpenv.train.runs.plan import Plan, plan
from warpenv.train.runs.playback import final_report
from warpenv.train.runs.state import RunState
from warpenv.train.runs.trainer import Trainer
from warpenv.train.runs.unused import refuse_unused

LOGGED_POINTS = 500  # a longer run logs every few iterations


def train(
    env: registry.EnvironmentLike,
    config: TrainConfig | Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    num_envs: int | Literal["auto"] | None = None,
    device: str = "auto",
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    allow_changes: bool = False,
    models: Mapping[str, ModelFactory] | None = None,
    players: Mapping[str, Player] | None = None,
    callbacks: Iterable[CallbackLike] = (),
    progress: bool = True,
    curves: bool = True,
) -> Trainer:
    """Train in the folder `out`, as `warpenv train` does, and return the finished trainer.

    A `TrainConfig` replaces the run file's `train:` section, and a dict changes it. `settings` changes the
    environment. `allow_changes` lets `resume` go on although the rules were edited. Each of `callbacks` is a
    `Callback`, or a function of the trainer and an iteration's metrics. Without `curves`, none are drawn.

    Raises ValueError, before any training, for a wrong setting or a folder that cannot be used, and
    DivergedError for a value that is not finite. Ctrl-C or SIGTERM saves a checkpoint, and then raises
    KeyboardInterrupt.
    """
    check_options(resume, overwrite, allow_changes)
    hooks = [as_callback(each) for each in callbacks]
    with ExitStack() as stack:
        device = stack.enter_context(distributed.joined(device))
        resumed = Checkpoint.load(out) if resume else None
        planned = plan(env, config, settings, resumed.header if resumed else None)
        check_baselines(planned, device)
        folder = RunFolder(Path(out)) if distributed.rank() == 0 else None
        if folder is not None:
            report_files = report_files_of(planned.env) if planned.config.report_episodes else ()
            stack.enter_context(folder.claimed(resume, overwrite, report_files))

        def build(size: int, config: TrainConfig) -> Trainer:
            sim = Simulator(planned.env, distributed.shard(size), device, stack=config.stack)
            return Trainer(sim, config, seed, models, players, resumed, allow_changes)

        if resumed is not None and num_envs in (None, "auto"):
            num_envs = resumed.header.num_envs
        if num_envs == "auto":
            probe = _without_compiling(planned.config)  # which each size would need anew
            num_envs = pick_num_envs(lambda size: build(size, probe), devices.resolve(device))
        # The trainer is entered last, so that its graphs are freed before the process group ends.
        trainer = stack.enter_context(build(num_envs or planned.num_envs, planned.config))
        if isinstance(config, Mapping) and not resume:
            refuse_unused(trainer.config, config, trainer.sim, trainer.policies)

        replaces_a_run = False
        if folder is not None:
            folder.begin(
                planned.run_file() | {"num_envs": trainer.num_envs}, trainer.steps if resume else None
            )
            replaces_a_run = overwrite and bool(folder.own_files())
            if progress:
                hooks.append(Progress())
        (replaces_a_run,) = distributed.in_any([replaces_a_run], trainer.sim.device)
        _loop(trainer, Path(out), folder, hooks, save_at_start=not replaces_a_run)

        if folder is not None and curves:
            plot_curves(read_metrics(folder.path / METRICS), folder.curves_path(), type(planned.env).__name__)
        if folder is not None and planned.config.report_episodes:
            report = final_report(planned.env, Checkpoint.load(folder.path), device, models, players)
            report.save(folder.path)
            if progress:
                print(report, file=sys.stderr)
    return trainer


def check_options(resume: bool, overwrite: bool, allow_changes: bool) -> None:
    """Raise ValueError for options that contradict each other."""
    if resume and overwrite:
        raise ValueError("a run is either resumed or overwritten, not both")
    if allow_changes and not resume:
        raise ValueError(
            f"{option('allow_changes=True', '--allow-changes')} applies only to a run that is resumed"
        )


def is_logged(run: RunState) -> bool:
    """Whether the latest iteration goes into the logs."""
    return run.iteration % max(1, run.iterations // LOGGED_POINTS) == 0 or run.finished


def check_baselines(planned: Plan, device: str) -> None:
    """Raise ValueError for a baseline of the final report that cannot play."""
    for name in planned.config.baselines:
        if planned.config.report_episodes:
            try_out(planned.env, name, device)
        else:
            find_policy(planned.env, name)  # it will not play, but a wrong name is still a mistake


def _without_compiling(config: TrainConfig) -> TrainConfig:
    return config.model_copy(update={"speed": config.speed.model_copy(update={"compile": False})})


def _loop(
    trainer: Trainer, out: Path, folder: RunFolder | None, callbacks: list[Callback], save_at_start: bool
) -> None:
    """Iterate until the trainer has finished. `folder` is None in the processes that do not write."""

    def save() -> None:
        state = trainer.checkpoint()
        if folder is not None:
            path = folder.save(state)
            for callback in callbacks:
                callback.on_checkpoint(trainer, path)

    with deferred_interrupts() as interrupt, ExitStack() as ending:
        for callback in callbacks:
            callback.on_start(trainer)
            ending.callback(callback.on_end, trainer)
        (trainer.stopped,) = distributed.in_any([trainer.stopped], trainer.sim.device)
        if save_at_start or trainer.finished:
            save()
        saved_at = time.monotonic()
        while not trainer.finished:
            metrics = trainer.iterate()
            position = {key: metrics[key] for key in ("iteration", "steps")}
            for callback in callbacks:
                callback.on_iteration(trainer, metrics)
                make_plain(metrics, position)
            is_due = time.monotonic() - saved_at >= trainer.config.checkpoint_seconds
            interrupted, is_due, trainer.stopped = distributed.in_any(
                [interrupt.is_set(), is_due, trainer.stopped], trainer.sim.device
            )
            if folder is not None and is_logged(trainer):
                folder.log(metrics)
            if interrupted or is_due or trainer.finished:
                save()
                saved_at = time.monotonic()
            if interrupted:
                raise KeyboardInterrupt(f"saved {out / FILE_NAME} at step {trainer.steps:,}")


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event, so that the iteration can end. A second one acts."""
    asked = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main}

    def defer(number: int, frame: object) -> None:
        asked.set()
        if distributed.world_size() == 1:  # torchrun passes on a Ctrl-C that the terminal has sent already
            signal.signal(number, usual[signal.Signals(number)])

    for number in usual:
        signal.signal(number, defer)
    try:
        yield asked
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
