"""A whole run, and the folder that it leaves: checkpoint, settings, metrics, curves and report."""

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import filelock
import torch
import yaml
from tqdm import tqdm

from warpenv import registry
from warpenv.files import atomic_path
from warpenv.policies import find_policy
from warpenv.runtime.backends import devices
from warpenv.sim.simulator import Simulator
from warpenv.train import distributed
from warpenv.train.collect.rollout import Player
from warpenv.train.policy import ModelFactory
from warpenv.train.runs import checkpoint
from warpenv.train.runs.autotune import pick_num_envs
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.metrics import Metrics, MetricsLog, plot_curves, read_metrics
from warpenv.train.runs.plan import plan
from warpenv.train.runs.playback import final_report
from warpenv.train.runs.trainer import Trainer

CONFIG, METRICS, EVENTS, CURVES = "config.yaml", "metrics.jsonl", "tensorboard", "curves.png"
RESULTS = (CURVES, "report.json", "report.csv", "report.png")  # written when the training ends
RUN_FILES = (checkpoint.FILE_NAME, CONFIG, METRICS, EVENTS, *RESULTS)
LOGGED_POINTS = 500  # a longer run logs every few iterations
PRINTED_LINES = 10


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
    models: Mapping[str, ModelFactory] | None = None,
    players: Mapping[str, Player] | None = None,
    progress: bool = True,
) -> Trainer:
    """Train in the folder `out`. Ctrl-C or SIGTERM saves a checkpoint, then raises KeyboardInterrupt."""
    folder = Path(out)
    if resume and overwrite:
        raise ValueError("a run is either resumed or overwritten, not both")
    with ExitStack() as stack:
        device = stack.enter_context(distributed.joined(device))
        first = distributed.rank() == 0
        resumed = Checkpoint.load(folder) if resume else None
        planned = plan(env, config, settings, resumed.header if resumed else None)
        for name in planned.config.baselines:
            find_policy(planned.env, name)  # a wrong name is refused now, not after the training
        if first:
            stack.enter_context(_claimed(folder, may_exist=resume or overwrite))
        if resumed is not None:
            seed = resumed.header.seed if seed is None else seed
            num_envs = resumed.header.num_envs if num_envs in (None, "auto") else num_envs

        def build(size: int, config: TrainConfig = planned.config) -> Trainer:
            sim = Simulator(planned.env, distributed.shard(size), device, stack=config.stack)
            return Trainer(sim, config, seed or 0, models, players, resumed)

        if num_envs == "auto":  # measured without compiling, which each size would need anew
            speed = planned.config.speed.model_copy(update={"compile": False})
            probe = planned.config.model_copy(update={"speed": speed})
            num_envs = pick_num_envs(lambda size: build(size, probe), devices.resolve(device))
        trainer = build(num_envs or planned.num_envs)

        log = None
        if first:
            _remove(folder, RUN_FILES if overwrite else RESULTS)
            _remove(folder, tuple(path.name for path in folder.glob(".partial-*")))  # left by a kill
            with atomic_path(folder / CONFIG) as path:
                run_file = planned.run_file() | {"num_envs": trainer.num_envs}
                path.write_text(yaml.safe_dump(run_file, sort_keys=False), encoding="utf-8")
            log = stack.enter_context(closing(MetricsLog(folder / METRICS, folder / EVENTS, trainer.steps)))
        _loop(trainer, folder, log, progress and first)
        if first:
            plot_curves(read_metrics(folder / METRICS), folder / CURVES, type(planned.env).__name__)
        if first and planned.config.report_episodes:
            report = final_report(planned.env, Checkpoint.load(folder), device, models, players)
            report.save(folder)
            if progress:
                print(report, file=sys.stderr)
    return trainer


@contextmanager
def _claimed(folder: Path, may_exist: bool) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(f"another run is writing to {folder}") from None
    with lock:
        if not may_exist and (found := [name for name in RUN_FILES if (folder / name).exists()]):
            raise ValueError(
                f"{folder} already holds a run ({', '.join(found)}): "
                "continue it with --resume, replace it with --overwrite, or choose another --out"
            )
        yield


def _remove(folder: Path, names: tuple[str, ...]) -> None:
    for path in (folder / name for name in names):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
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


def _loop(trainer: Trainer, folder: Path, log: MetricsLog | None, progress: bool) -> None:
    def save() -> float:
        state = trainer.checkpoint()
        if log is not None:
            state.save(folder / checkpoint.FILE_NAME)
        return time.monotonic() + trainer.config.checkpoint_seconds

    log_every, print_every = (max(1, trainer.iterations // lines) for lines in (LOGGED_POINTS, PRINTED_LINES))
    total = trainer.iterations * trainer.steps_per_iteration
    bar = tqdm(
        total=total, initial=trainer.steps, unit="step", unit_scale=True, mininterval=1, disable=not progress
    )
    with _deferred_interrupts() as interrupted, bar:
        next_save = save()
        for metrics in trainer:
            if log is not None and (trainer.iteration % log_every == 0 or trainer.finished):
                log.write(metrics)
            returns = (
                f"{name} {metrics[key]:.5g}"
                for name in trainer.learners
                if (key := f"return/{name}") in metrics
            )
            bar.set_postfix_str(", ".join(returns), refresh=False)
            bar.update(trainer.steps_per_iteration)
            if progress and trainer.iteration % print_every == 0:
                bar.write(_summary(trainer, metrics), file=sys.stderr)
            stop, due = interrupted.is_set(), time.monotonic() >= next_save
            if distributed.world_size() > 1:
                stop, due = distributed.total(
                    torch.tensor([stop, due], device=trainer.sim.device).int()
                ).tolist()
            if stop or due or trainer.finished:
                next_save = save()
            if stop:
                raise KeyboardInterrupt(f"saved {folder / checkpoint.FILE_NAME} at step {trainer.steps:,}")


def _summary(trainer: Trainer, metrics: Metrics) -> str:
    lines = [
        f"step {trainer.steps:,}: {metrics['speed/agent_steps_per_s']:,.0f} agent-steps/s, "
        f"rollout {metrics['time/rollout'] * 1e3:.1f} ms, update {metrics['time/update'] * 1e3:.1f} ms"
    ]
    for name in trainer.learners:
        keys = [
            key
            for key in ("return", "entropy", "kl", "clip_fraction", "explained_variance")
            if f"{key}/{name}" in metrics
        ]
        lines.append(
            f"  {name}: "
            + ", ".join(f"{key.replace('_', ' ')} {metrics[f'{key}/{name}']:.4g}" for key in keys)
        )
    lines += [f"  {key}: {value:.1%}" for key, value in metrics.items() if key.startswith("win_rate/")]
    return "\n".join(lines)
