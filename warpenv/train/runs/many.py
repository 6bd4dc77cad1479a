"""Many runs in one call: seeds of one config, or any list of runs. Each leaves an ordinary run's folder."""

import os
import re
import resource
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from warpenv import registry
from warpenv.evaluation import report_files_of
from warpenv.policies import Player
from warpenv.runtime import seeding
from warpenv.train import distributed
from warpenv.train.networks import ModelFactory
from warpenv.train.runs import locations
from warpenv.train.runs.batches.apart import train_apart
from warpenv.train.runs.batches.batch import CannotBatchError
from warpenv.train.runs.batches.jobs import Job, Options, Planner, Run, grouped
from warpenv.train.runs.batches.member import CallbackFailure, Member
from warpenv.train.runs.batches.progress import ProgressOfMany
from warpenv.train.runs.batches.together import Entry, Trial, train_together
from warpenv.train.runs.callbacks import Callback, as_callback
from warpenv.train.runs.checkpoint import FILE_NAME, is_run
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.fingerprint import Fingerprint
from warpenv.train.runs.folder import RunFolder
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.own_code import code_digests
from warpenv.train.runs.run import check_options
from warpenv.train.runs.state import RunState

MemberCallback = Callback | Callable[[Member, Metrics], object]

MAX_SEEDS = 100_000
SIZED_FIRST_FROM = 256  # seeds: so many are refused for their size before each one is looked at
FILES_OF_A_RUN = 3  # that stay open: its lock and two logs


def train_seeds(
    env: registry.EnvironmentLike,
    config: TrainConfig | Mapping[str, Any] | None = None,
    *,
    seeds: int | Sequence[int],
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    num_envs: int | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    allow_changes: bool = False,
    models: Mapping[str, ModelFactory] | None = None,
    players: Mapping[str, Player] | None = None,
    callbacks: Iterable[MemberCallback] = (),
    workers: int | None = None,
    progress: bool = True,
) -> list[Member]:
    """Train one run for each of the `seeds`, or for the seeds 0 to `seeds - 1`, in `out/seed-S`.

    The other arguments are those of `train` and `train_many`. A run that fails while it trains has its
    `error` set. Raises ValueError for a wrong setting or a folder that cannot be used, and OutOfMemoryError
    for more seeds than fit, before any training.
    """
    seeds = range(seeds) if isinstance(seeds, int) else seeds
    if not len(seeds):
        raise ValueError("there must be one seed at least")
    options = Options(env, device, resume, overwrite, allow_changes, models or {}, players or {})
    _check(options, workers)
    if is_run(os.fspath(out)) and not resume:
        raise ValueError(f"{out} holds a single run: choose another folder for the seeds")

    def run_of(seed: int) -> Run:
        folder = Path(out, f"seed-{seeding.checked(seed)}")
        return Run(folder, config, int(seed), settings, num_envs)

    if len(seeds) >= SIZED_FIRST_FROM and workers is None:
        job = Planner(options).job(run_of(seeds[0]))
        if job.shape is not None:
            with suppress(CannotBatchError), Trial(job, options).room_for(len(seeds)):
                pass
    if len(seeds) > MAX_SEEDS:
        raise ValueError(f"{len(seeds):,} seeds are more than the {MAX_SEEDS:,} that one call trains")
    runs = [run_of(seed) for seed in seeds]
    if resume:
        runs = _like_those_begun(runs, options)
    return _Many(runs, options, callbacks, workers, progress, refuses=True).train()


def _like_those_begun(runs: list[Run], options: Options) -> list[Run]:
    """Seeds that have no checkpoint yet take the settings of one that has."""
    begun = [Path(run.out, FILE_NAME).exists() for run in runs]
    if not any(begun):
        raise ValueError(f"there is no checkpoint of these seeds in {Path(runs[0].out).parent}")
    model = Planner(options).job(runs[begun.index(True)]).plan
    like: dict[str, Any] = {
        "config": model.config,
        "settings": locations.settings_of(model.env),
        "num_envs": model.num_envs,
    }
    return [run if has_begun else replace(run, **like) for run, has_begun in zip(runs, begun, strict=True)]


def seed_folders(out: str | os.PathLike[str]) -> dict[int, Path]:
    """The folders that `train_seeds` has made in `out`, in the order of their seeds."""
    folders = [each for each in Path(out).glob("seed-*") if each.is_dir()]
    numbered = [each for each in folders if re.fullmatch(r"seed-(0|[1-9][0-9]*)", each.name)]
    return dict(sorted((int(each.name.removeprefix("seed-")), each) for each in numbered))


def train_many(
    env: registry.EnvironmentLike,
    runs: Sequence[Run],
    *,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    allow_changes: bool = False,
    models: Mapping[str, ModelFactory] | None = None,
    players: Mapping[str, Player] | None = None,
    callbacks: Iterable[MemberCallback] = (),
    workers: int | None = None,
    progress: bool = True,
    curves: bool = True,
) -> list[Member]:
    """Train the runs whose shapes agree in one batch each, and the others in worker processes.

    Returns a `Member` for each run, which `callbacks` also get in place of a trainer. A run that fails, for
    whatever reason, has its `error` set, and the others go on. `resume` continues the runs that have a
    checkpoint, and starts the others. A number of `workers` turns batching off; with 0, all train here,
    and callbacks can use a member's `sim` and `policies`.

    Raises ValueError if two runs have one folder. Ctrl-C or SIGTERM saves the runs that are training, and
    then raises KeyboardInterrupt.
    """
    options = Options(env, device, resume, overwrite, allow_changes, models or {}, players or {}, curves)
    _check(options, workers)
    return _Many(runs, options, callbacks, workers, progress, refuses=False).train()


def batches_of(
    env: registry.EnvironmentLike, runs: Sequence[Run], *, players: Mapping[str, Player] | None = None
) -> list[list[int]]:
    """The indices of the new runs that can share a batch. Any other run, or a wrong one, is a list of one."""
    planner = Planner(Options(env, players=players or {}))

    def shape_of(run: Run) -> str | None:
        with suppress(ValueError):
            return planner.job(run).shape
        return None

    return grouped(map(shape_of, runs))


def _check(options: Options, workers: int | None) -> None:
    check_options(options.resume, options.overwrite, options.allow_changes)
    if distributed.in_group() or torch.distributed.is_torchelastic_launched():
        raise ValueError("many runs cannot be trained under torchrun: give each GPU seeds of its own")
    if workers is not None and (not isinstance(workers, int) or workers < 0):
        raise ValueError(f"workers must be 0 or more, got {workers!r}")


class _Many:
    """If it `refuses`, whatever keeps a run from starting is raised, and not just noted in its member."""

    def __init__(
        self,
        runs: Sequence[Run],
        options: Options,
        callbacks: Iterable[MemberCallback],
        workers: int | None,
        progress: bool,
        refuses: bool,
    ) -> None:
        if len({Path(run.out).resolve() for run in runs}) < len(runs):
            raise ValueError("two runs have the same folder")
        self.runs, self.options, self.workers, self.refuses = runs, options, workers, refuses
        self.progress = ProgressOfMany() if progress else None
        hooks = [as_callback(each) for each in (*callbacks, self.progress) if each]  # type: ignore[arg-type]
        self.members = [Member(index, Path(run.out), hooks) for index, run in enumerate(runs)]
        self._fingerprints: dict[str, Fingerprint] = {}  # by shape

    def train(self) -> list[Member]:
        try:
            self._train()
        except CallbackFailure as failure:
            assert failure.__cause__ is not None
            raise failure.__cause__ from None
        finally:
            with suppress(CallbackFailure):  # what is being raised came first
                for member in self.members:
                    member.end()
            if self.progress:
                self.progress.close()
        return self.members

    def _train(self) -> None:
        entries = self._planned()
        if self.progress:
            self.progress.total = sum(
                each.state.iterations * each.state.steps_per_iteration for each in entries
            )
        apart = []
        for places in grouped(entry.job.shape if self.workers is None else None for entry in entries):
            group = [entries[place] for place in places]
            if len(group) == 1 or not self._batched(group):
                apart += group
        if self.refuses:
            for entry in apart:
                with self._claimed(entry):
                    pass
        tasks = [(entry.job, entry.member) for entry in apart if entry.member.error is None]
        train_apart(tasks, self.options, self.workers)
        errors = [member.error for _, member in tasks if not member.metrics]
        if self.refuses and len(errors) == len(tasks) > 0 and isinstance(errors[0], ValueError):
            raise errors[0]  # none has begun, as with a setting that only a trainer can judge

    @contextmanager
    def _failing(self, *members: Member) -> Iterator[None]:
        """An exception in the block is the failure of these runs."""
        try:
            yield
        except CannotBatchError:
            raise
        except Exception as error:
            if self.refuses:
                raise
            for member in members:
                member.end(error)

    def _planned(self) -> list[Entry]:
        planner, entries = Planner(self.options), []
        for run, member in zip(self.runs, self.members, strict=True):
            with self._failing(member):
                job = planner.job(run)
                state = RunState(
                    job.plan.config, job.seed, job.plan.num_envs, job.plan.env, self._fingerprint(job)
                )
                member.describe(state)
                if job.resumed is not None:
                    state.require_same_run(job.resumed.header, self.options.allow_changes)
                entries.append(Entry(job, state, member, RunFolder(member.out)))
        return entries

    def _fingerprint(self, job: Job) -> Fingerprint:
        if job.shape in self._fingerprints:
            return self._fingerprints[job.shape]
        env, options = job.plan.env, self.options
        code = code_digests(job.plan.config, env.declare().groups, options.models, options.players)
        fingerprint = Fingerprint.of(env, code)
        if job.shape is not None:
            self._fingerprints[job.shape] = fingerprint
        return fingerprint

    def _claimed(self, entry: Entry) -> Any:
        planned = entry.job.plan
        report_files = report_files_of(planned.env) if planned.config.report_episodes else ()
        return entry.folder.claimed(entry.job.resumed is not None, self.options.overwrite, report_files)

    def _batched(self, group: list[Entry]) -> bool:
        """Train runs of one shape together, or return False if they turn out to need training apart."""
        try:
            with self._failing(*(entry.member for entry in group)), ExitStack() as folders:
                trial = Trial(group[0].job, self.options)
                with trial.room_for(len(group)):
                    _allow_open_files(FILES_OF_A_RUN * len(group))
                for entry in group:
                    with self._failing(entry.member):
                        trial.refuse_unused(entry.job)
                        folders.enter_context(self._claimed(entry))
                if sound := [entry for entry in group if entry.member.error is None]:
                    train_together(sound, trial)
        except CannotBatchError as reason:
            if self.progress:
                print(f"The runs train apart, since {reason}", file=sys.stderr)
            return False
        return True


def _allow_open_files(count: int) -> None:
    """Raise the process's soft limit, which is often 1,024, as far as so many more files need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 1024
    if soft != resource.RLIM_INFINITY and soft < wanted:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
