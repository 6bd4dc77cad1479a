"""A sweep: drawing trials from a space, training them together, and pruning those that fall behind."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from warpenv import registry
from warpenv.errors import OutOfMemoryError, require_extra
from warpenv.runtime.backends import devices
from warpenv.train.runs.batches.member import Member
from warpenv.train.runs.many import MemberCallback, train_many
from warpenv.train.runs.metrics import Metrics
from warpenv.train.studies.curves import Logs
from warpenv.train.studies.finding import runs_at
from warpenv.train.studies.results import Results, require_room
from warpenv.train.studies.space import Space, SweepConfig
from warpenv.train.studies.trials import Template

if TYPE_CHECKING:
    from optuna.trial import Trial

    from warpenv.train.studies.study import SharedStudy

TRIED_POINTS = 64  # of the space, of which one at least must be a valid run
WHOLE = 100  # percent of a trial's steps


def sweep(
    env: registry.EnvironmentLike,
    config: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str],
    space: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    num_envs: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    callbacks: Iterable[MemberCallback] = (),
    progress: bool = True,
    **options: Any,
) -> Results:
    """Search for the best settings as `warpenv sweep` does, and write the results into the folder `out`.

    If `out` holds this study, it goes on, beside any other workers. `space` adds to that of the run file's
    `sweep:` section, and `options`, such as `trials`, change its other settings. The remaining arguments are
    those of `train_many`, and `config` is a dict of changes.

    Raises ValueError, before any training, for a wrong setting or a folder of another sweep, and WarpenvError
    if Optuna is missing. Ctrl-C or SIGTERM saves the trials, and then raises KeyboardInterrupt.
    """
    require_extra("optuna", "a sweep", "optuna")
    from warpenv.train.studies import sweep_results
    from warpenv.train.studies.study import SharedStudy

    out, callbacks = Path(out), list(callbacks)
    in_file = registry.load_config(str(env)).get("sweep", {}) if registry.is_config(env) else {}
    chosen = SweepConfig.checked({**in_file, **options})
    template = Template(env, config or {}, settings or {}, num_envs)
    changes = {"space": chosen.space | dict(space or {}), "metric": template.metric(chosen.metric)}
    chosen = chosen.model_copy(update=changes)
    searched = Space(chosen.space)
    devices.resolve(device)  # a wrong one would fail every trial
    require_room(out, sweep_results.NAME, [sweep_results.BEST])

    with _quiet_optuna():
        _require_a_valid_point(template, searched)
        identity = template.identity() | {
            "sweep": chosen.model_dump(mode="json", exclude={"trials", "batch"})
        }
        with closing(SharedStudy(out, chosen, searched, identity)) as study:
            train = partial(
                train_many, env, device=device, resume=True, workers=workers, progress=progress, curves=False
            )
            _Worker(study, template, train, callbacks, progress).work()
            with study.turn:
                results = sweep_results.results_of(study, template)
                results.save(out)
    return results


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _require_a_valid_point(template: Template, space: Space) -> None:
    """A misspelt key would otherwise spend the whole study on failures."""
    import optuna

    if both := [key for key in space.dimensions if key in template.given]:
        raise ValueError(f"{both[0]} is both set and searched")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    for _ in range(TRIED_POINTS):
        try:
            template.plan_of(space.suggest(study.ask()))
            return
        except ValueError as error:
            reason = error
    raise ValueError(f"no point of the space can be trained: {reason}")


class _Worker:
    """Trains batches of trials in stages.

    A stopped run would keep its cost in a batch. So each stage ends with a checkpoint, and the trials that
    are not pruned go on from there in a smaller batch.
    """

    def __init__(
        self,
        study: "SharedStudy",
        template: Template,
        train: Callable[..., list[Member]],
        callbacks: list[MemberCallback],
        progress: bool,
    ) -> None:
        self.study, self.config, self.template = study, study.config, template
        self.train, self.callbacks, self.progress = train, callbacks, progress

    def work(self) -> None:
        stages = sorted({round(WHOLE * share) for share in self.config.prune_at} | {WHOLE})
        while True:
            with self.study.next_batch() as trials:
                if not trials:
                    return
                for percent in stages:
                    trials = self._stage(trials, percent)

    def _stage(self, trials: "list[Trial]", percent: int) -> "list[Trial]":
        """Train up to that share of the steps, and return the trials that go on."""
        from optuna.trial import TrialState

        reached = self.study.scores_at(percent)  # by a worker that was killed
        failed = self._train([trial for trial in trials if trial.number not in reached], percent)
        scores, behind, going_on = self.study.scores_at(percent), self.study.behind_at(percent), []
        for trial in trials:
            score = scores.get(trial.number)
            if trial.number in failed:
                self.study.end(trial, TrialState.FAIL, error=failed[trial.number])
                self._tell(f"Trial {trial.number} failed: {failed[trial.number]}")
            elif percent == WHOLE:
                self.study.end(trial, TrialState.COMPLETE, score)
                self._tell(f"Trial {trial.number} scored {score:.5g}.")
            elif trial.number in behind and trial.number not in reached:
                self.study.end(trial, TrialState.PRUNED)
                self._tell(f"Trial {trial.number} was pruned at {percent}% of its steps, with {score:.5g}.")
            else:
                going_on.append(trial)
        return going_on

    def _train(self, trials: "list[Trial]", percent: int) -> dict[int, str]:
        """Train and score the trials. Returns, by number, why any of them failed."""

        def pause(member: Member, metrics: Metrics) -> None:
            if member.iteration >= _iterations_by(percent, member):
                member.stop()

        seeds = range(self.config.seed, self.config.seed + self.config.seeds)
        runs = [
            run
            for trial in trials
            for run in self.template.runs_of(
                self.study.space.suggest(trial), self.study.folder_of(trial.number), seeds
            )
        ]
        members = self.train(runs, callbacks=[*self.callbacks, pause]) if runs else []
        failed, too_many = {}, []
        for place, trial in enumerate(trials):
            own = members[place * len(seeds) : (place + 1) * len(seeds)]
            error = next((member.error for member in own if member.error is not None), None)
            if isinstance(error, OSError):  # a full disk is no fault of the trial, which can go on later
                raise error
            if isinstance(error, OutOfMemoryError) and len(trials) > 1:
                too_many.append(trial)
            elif error is not None:
                failed[trial.number] = str(error) or type(error).__name__
            elif reason := self._report(trial, own[0], percent):
                failed[trial.number] = reason
        for half in filter(None, (too_many[::2], too_many[1::2])):
            failed |= self._train(half, percent)
        return failed

    def _report(self, trial: "Trial", member: Member, percent: int) -> str | None:
        """Record the trial's score so far. Returns why there is none, if that is so at its end."""
        steps = _iterations_by(percent, member) * member.steps_per_iteration
        try:
            trial.report(self._score(trial, steps), percent)
        except ValueError as error:  # no episode has ended yet
            return str(error) if percent == WHOLE else None
        return None

    def _score(self, trial: "Trial", steps: int) -> float:
        metric = self.config.metric
        assert metric is not None
        logs = Logs(runs_at(self.study.folder_of(trial.number)), lambda key: key == metric, steps, hold=True)
        return float(np.mean(logs.curves(metric).scores(self.config.last)))

    def _tell(self, line: str) -> None:
        if self.progress:
            print(line, file=sys.stderr)


def _iterations_by(percent: int, member: Member) -> int:
    return math.ceil(member.iterations * percent / WHOLE)
