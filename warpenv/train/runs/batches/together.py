"""The runs of one batch, from their folders to their checkpoints, curves and reports."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from warpenv.report import Report
from warpenv.runtime.memory import room_for
from warpenv.sim.simulator import Simulator
from warpenv.train.runs.batches.batch import Batch, CannotBatchError, Start
from warpenv.train.runs.batches.curves import pictures_of, save_picture
from warpenv.train.runs.batches.footprint import measured
from warpenv.train.runs.batches.jobs import Job, Options
from warpenv.train.runs.batches.member import Member, Position
from warpenv.train.runs.batches.reports import final_reports
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.folder import METRICS, RunFolder
from warpenv.train.runs.metrics import panels_of, read_metrics
from warpenv.train.runs.run import check_baselines, deferred_interrupts, is_logged
from warpenv.train.runs.state import RunState
from warpenv.train.runs.trainer import Trainer
from warpenv.train.runs.unused import refuse_unused

WRITERS = 8  # threads, which mostly wait for the disk
RECORDED_AT_ONCE = 4  # runs, where a report keeps every step of its episodes in memory
_DRAWING = threading.Lock()  # matplotlib draws in one thread at a time
BOOKKEEPING_BYTES = 200_000  # of a run's Python objects: its settings, its folder and its first networks


@dataclass(eq=False)
class Entry:
    """A run on its way through training."""

    job: Job
    state: RunState
    member: Member
    folder: RunFolder
    policies: Checkpoint | None = None  # its latest checkpoint, with only what the report needs

    def tell(self, moment: str, *arguments: Any) -> None:
        """Call the callbacks, which may stop the run."""
        self.member.tell(moment, Position.of(self.state), *arguments)
        self.state.stopped = self.member.stopped


class Trial:
    """One run of a batch, built alone, which shows what is wrong with their settings and how large each is.

    Raises ValueError for such settings, and CannotBatchError for a model that a batch cannot run.
    """

    def __init__(self, job: Job, options: Options) -> None:
        planned = job.plan
        check_baselines(planned, options.device)
        self.sim = sim = Simulator(planned.env, planned.num_envs, options.device, stack=planned.config.stack)
        self.job, self.options = job, options
        build = partial(Trainer, sim, planned.config, job.seed, options.models, None, job.resumed)
        trainer, self.nbytes = measured(sim, partial(build, options.allow_changes))
        self.policies = trainer.policies
        if not trainer.is_built_in:
            self._try_a_batch(trainer)

    def _try_a_batch(self, alone: Trainer) -> None:
        """vmap refuses a model that reads a tensor back, or that draws from the generator that all share."""
        state = RunState(alone.config, alone.seed, alone.num_envs, alone.first_env, alone.fingerprint)
        try:
            batch = Batch(self.simulator(1), [Start(state)], self.options.models)
            for policy in batch.policies.values():
                policy.train()  # as in an update, which may only come after a warm-up
            batch.iterate([0])
        except Exception as error:  # if it is not for the batch, the ordinary runs will report it
            raise CannotBatchError(f"torch.vmap cannot run the model: {error}") from error

    def room_for(self, count: int) -> AbstractContextManager:
        """The block in which a batch of so many runs is built. Raises OutOfMemoryError if it cannot fit."""
        what = f"a batch of {count:,} runs, at about {self.nbytes / 1e6:,.1f} MB each,"
        return room_for(what, count * (self.nbytes + BOOKKEEPING_BYTES), self.sim.device)

    def simulator(self, count: int) -> Simulator:
        """A simulator for so many runs."""
        return Simulator(self.job.plan.env, count * self.sim.num_envs, self.sim.device, stack=self.sim.stack)

    def refuse_unused(self, job: Job) -> None:
        """Raise ValueError for a setting of a new run that would have no effect."""
        if job.resumed is None and isinstance(job.run.config, Mapping):
            refuse_unused(job.plan.config, job.run.config, self.sim, self.policies)


def train_together(entries: Sequence[Entry], trial: Trial) -> None:
    """Train runs whose folders are claimed. One that diverges, or cannot be written, fails alone.

    Ctrl-C or SIGTERM saves them, and then raises KeyboardInterrupt.
    """
    options, starts = trial.options, [Start(entry.state, entry.job.resumed) for entry in entries]
    with ExitStack() as stack:
        stack.enter_context(trial.room_for(len(entries)))
        batch = Batch(trial.simulator(len(entries)), starts, options.models, options.allow_changes)
        stack.callback(batch.execution.release_graphs)
        writers = stack.enter_context(ThreadPoolExecutor(WRITERS))
        together = _Together(batch, entries, options, writers)
        together.train()
        if options.curves:
            together.draw_curves()
        together.write_reports()


class _Together:
    def __init__(
        self, batch: Batch, entries: Sequence[Entry], options: Options, writers: ThreadPoolExecutor
    ) -> None:
        self.batch, self.entries, self.options, self.writers = batch, entries, options, writers
        self.places = {entry: place for place, entry in enumerate(entries)}
        self.plan = entries[0].job.plan

    def train(self) -> None:
        with deferred_interrupts() as interrupt:
            for entry in self.entries:
                entry.folder.begin(
                    entry.job.plan.run_file(), entry.state.steps if entry.job.resumed else None
                )
                entry.tell("on_start")
            # An earlier run that is overwritten stays whole until the first checkpoint that is due.
            overwrite = self.options.overwrite
            running = self._save(self.entries, lambda each: not (overwrite and each.folder.own_files()))
            saved_at = time.monotonic()
            while running:
                self._iterate(running)
                interrupted = interrupt.is_set()
                is_due = interrupted or time.monotonic() - saved_at >= self.plan.config.checkpoint_seconds
                running = self._save(_sound(running), lambda _, is_due=is_due: is_due)
                if is_due:
                    saved_at = time.monotonic()
                if interrupted:
                    raise KeyboardInterrupt("saved every run that had begun")

    def _iterate(self, running: Sequence[Entry]) -> None:
        outcomes = self.batch.iterate([self.places[entry] for entry in running])
        for entry, outcome in zip(running, outcomes, strict=True):
            if isinstance(outcome, Exception):
                entry.member.end(outcome)
                continue
            entry.tell("on_iteration", outcome)
            try:
                if is_logged(entry.state):
                    entry.folder.log(outcome)
            except OSError as error:
                entry.member.end(error)

    def _save(self, running: Sequence[Entry], is_due: Callable[..., bool]) -> list[Entry]:
        """Save the runs that are due or finished, end the latter, and return those that go on."""
        due = [entry for entry in running if entry.state.finished or is_due(entry)]
        checkpoints = self.batch.checkpoints([self.places[entry] for entry in due]) if due else []
        paths = self._write(due, lambda entry, checkpoint: entry.folder.save(checkpoint), checkpoints)
        for entry, checkpoint, path in zip(due, checkpoints, paths, strict=True):
            if entry.member.error is None:
                weights = {
                    name: part for name, part in checkpoint.tensors.items() if name.startswith("policy/")
                }
                entry.policies = Checkpoint(checkpoint.header, weights)
                entry.tell("on_checkpoint", path)
                if entry.state.finished:
                    entry.member.end()
        return [entry for entry in _sound(running) if not entry.state.finished]

    def _write(self, entries: Sequence[Entry], write: Callable[[Entry, Any], Any], parts: Iterable) -> list:
        """The results of `write(entry, part)` for each, side by side. A run fails if its own call does."""
        calls = [self.writers.submit(write, *pair) for pair in zip(entries, parts, strict=True)]
        results = []
        for entry, call in zip(entries, calls, strict=True):
            try:
                results.append(call.result())
            except (OSError, ValueError) as error:
                results.append(None)
                entry.member.end(error)
        return results

    def draw_curves(self) -> None:
        if finished := _sound(self.entries):
            panels = [panels_of(read_metrics(entry.folder.path / METRICS)) for entry in finished]
            pictures = pictures_of(panels, type(self.plan.env).__name__)
            self._write(
                finished, lambda entry, each: save_picture(each, entry.folder.curves_path()), pictures
            )

    def write_reports(self) -> None:
        if not self.plan.config.report_episodes:
            return
        size = RECORDED_AT_ONCE if self.plan.env.report_fields else len(self.entries)
        for first in range(0, len(self.entries), size):
            self._write_reports_of(self.entries[first : first + size])

    def _write_reports_of(self, entries: Sequence[Entry]) -> None:
        if not (finished := _sound(entries)):
            return
        # Another stands in for a run that has failed, so that the others' products keep their shapes.
        playing = [finished[0] if entry.member.error else entry for entry in entries]
        checkpoints = [entry.policies for entry in playing if entry.policies]
        reports = final_reports(self.plan.env, checkpoints, self.options.device, self.options.models)
        own = [report for entry, report in zip(entries, reports, strict=True) if entry.member.error is None]
        self._write(finished, _save_report, own)


def _save_report(entry: Entry, report: Report) -> None:
    with _DRAWING if report.draw else nullcontext():
        report.save(entry.folder.path)


def _sound(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.member.error is None]
