"""A sweep's Optuna study, in an SQLite file that several workers share.

A worker holds a file lock for each trial that it trains. The system frees the locks of a worker that is
killed, so a running trial whose lock is free is one that another worker can take over.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import DatabaseError

from warpenv.train.runs.checkpoint import differences
from warpenv.train.studies.space import Space, SweepConfig

FORMAT_VERSION = 1
FILE_NAME, STUDY_NAME = "study.db", "warpenv"
RANDOM_TRIALS = 8  # that must have ended before the sampler learns from them
FEWEST_TO_PRUNE = 4  # scores at one point of the training
BUSY_SECONDS = 120  # for which SQLite waits on another worker


class SharedStudy:
    """The study in `folder`, which is made if there is none.

    Raises ValueError if the folder holds a study whose `identity` is another, or one that cannot be read.
    """

    def __init__(self, folder: Path, config: SweepConfig, space: Space, identity: Mapping[str, Any]) -> None:
        self.folder, self.config, self.space = folder, config, space
        folder.mkdir(parents=True, exist_ok=True)
        self.turn = filelock.FileLock(folder / ".study.lock")  # for what workers must do one at a time
        self._grid = space.grid(limit=config.trials)
        with self.turn:
            self._storage, self._study = self._open()
            self._require_same(identity)
            for point in self._grid:
                self._study.enqueue_trial(point, skip_if_exists=True)

    def _open(self) -> tuple[optuna.storages.RDBStorage, optuna.Study]:
        path = self.folder / FILE_NAME
        if not path.exists() and any(self.folder.glob("trial-*")):
            raise ValueError(f"{self.folder} holds trials, but no {FILE_NAME}: choose another folder")
        url = URL.create("sqlite", database=str(path.absolute())).render_as_string()
        direction = StudyDirection.MINIMIZE if self.config.minimise else StudyDirection.MAXIMIZE
        try:
            storage = optuna.storages.RDBStorage(url, {"connect_args": {"timeout": BUSY_SECONDS}})
            study = optuna.create_study(
                storage=storage, study_name=STUDY_NAME, direction=direction, load_if_exists=True
            )
        except DatabaseError as error:
            raise ValueError(f"{path} is not a usable study: {error.orig}") from error
        return storage, study

    def _require_same(self, identity: Mapping[str, Any]) -> None:
        stored = self._study.user_attrs.get(STUDY_NAME)
        if stored is None:
            self._study.set_user_attr(STUDY_NAME, {"version": FORMAT_VERSION, "identity": identity})
        elif stored["version"] != FORMAT_VERSION:
            raise ValueError(
                f"the study in {self.folder} has version {stored['version']}; "
                f"only {FORMAT_VERSION} can be read"
            )
        elif found := differences(stored["identity"], identity):
            lines = [f"{name} is {there} there and {here} here" for name, (there, here) in found.items()]
            raise ValueError(
                "\n  ".join([f"{self.folder} holds another sweep; choose another folder:", *lines])
            )

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        """The trials in those states, by number. By default, all that have started."""
        started = TrialState.RUNNING, TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL
        return self._study.get_trials(deepcopy=False, states=states or started)

    def folder_of(self, number: int) -> Path:
        """The folder of a trial's seeds."""
        return self.folder / f"trial-{number}"

    @contextmanager
    def next_batch(self) -> Iterator[list[Trial]]:
        """Hold some trials for this worker: a dead one's, and then new ones. None once all are taken."""
        with ExitStack() as held:
            with self.turn:
                self._study.sampler = self._sampler()
                batch = []
                for trial in self._available():
                    if self._hold(trial.number, held):
                        self.space.suggest(trial)  # now, so that the next is drawn knowing this one
                        batch.append(trial)
                    if len(batch) == self.config.batch:
                        break
            yield batch

    def _available(self) -> Iterator[Trial]:
        study_id = self._storage.get_study_id_from_name(STUDY_NAME)
        for running in self.trials(TrialState.RUNNING):
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, running.number)
            yield Trial(self._study, trial_id)
        room = self.config.trials - len(self.trials())
        for _ in range(min(room, len(self.trials(TrialState.WAITING))) if self._grid else room):
            yield self._study.ask()

    def _hold(self, number: int, held: ExitStack) -> bool:
        self.folder_of(number).mkdir(exist_ok=True)
        try:
            held.enter_context(filelock.FileLock(self.folder_of(number) / ".lock").acquire(timeout=0))
        except filelock.Timeout:
            return False
        return True

    def _sampler(self) -> optuna.samplers.BaseSampler:
        """Its seed follows from the study so far, so that neither a restart nor a worker repeats a draw."""
        seed = np.random.SeedSequence([self.config.seed, len(self.trials())]).generate_state(1).item()
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)

    def scores_at(self, percent: int) -> dict[int, float]:
        """By number, the score of each trial that has come so far."""
        reached = [trial for trial in self.trials() if percent in trial.intermediate_values]
        return {trial.number: trial.intermediate_values[percent] for trial in reached}

    def behind_at(self, percent: int) -> set[int]:
        """The trials whose score there is worse than the median.

        Optuna's own median rule counts only complete trials, and so would prune nothing in the first batch.
        """
        scores = self.scores_at(percent)
        if len(scores) < FEWEST_TO_PRUNE:
            return set()
        median = np.median(list(scores.values()))
        sign = -1 if self.config.minimise else 1
        return {number for number, score in scores.items() if sign * score < sign * median}

    def end(self, trial: Trial, state: TrialState, score: float | None = None, error: str = "") -> None:
        """Record how a trial ended: complete with its `score`, pruned, or failed with an `error`."""
        with self.turn:  # nobody may be about to take it over
            if error:
                trial.set_user_attr("error", error)
            self._study.tell(trial, score, state)

    def close(self) -> None:
        """Close the database."""
        self._storage.engine.dispose()
