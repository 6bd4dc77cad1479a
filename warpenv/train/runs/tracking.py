"""Sending a run's metrics and settings to Weights & Biases."""

import os
import sys
from pathlib import Path
from typing import Any

from warpenv.errors import WarpenvError, require_extra
from warpenv.files import atomic_path
from warpenv.train.runs.callbacks import Callback
from warpenv.train.runs.checkpoint import load_header
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.run import LOGGED_POINTS

ID_FILE = Path("wandb", "warpenv-id-1.txt")  # in a run's folder, beside W&B's own files; 1 is its version


class WandbLogger(Callback):
    """A callback that logs each run to a W&B `project`. Put it after the callbacks that add metrics.

    `out` is the folder that is given to `train`, `train_seeds` or `sweep`. `options` go to `wandb.init`, and
    W&B's environment variables, such as WANDB_MODE, hold. A resumed run goes on under its earlier id.

    Raises WarpenvError if wandb is missing, and when a run starts, if W&B refuses it.
    """

    def __init__(self, project: str, out: str | os.PathLike[str], **options: Any) -> None:
        require_extra("wandb", "logging to Weights & Biases", "wandb")
        self.project, self.out, self.options = project, Path(out), options
        self._runs: dict[Path, Any] = {}  # W&B's, by the folder of ours
        self._unlogged: dict[Path, Metrics] = {}  # of the latest iteration: a long run logs every few

    def on_start(self, trainer: Any) -> None:
        import wandb

        if not trainer.leads:
            return
        folder = self._folder_of(trainer)
        is_resumed = trainer.iteration > 0 and (folder / ID_FILE).is_file()
        arguments: dict[str, Any] = {
            "project": self.project,
            "name": os.path.relpath(folder, self.out.absolute().parent),
            "group": None
            if folder == self.out
            else os.path.relpath(folder.parent, self.out.absolute().parent),
            "dir": folder,
            "id": (folder / ID_FILE).read_text().strip() if is_resumed else None,
            "resume": "allow" if is_resumed else None,
            "reinit": "create_new",  # the seeds of a batch are open together
            "settings": wandb.Settings(console="off", quiet=True),
        }
        try:
            run = self._runs[folder] = wandb.init(**arguments | self.options)
        except wandb.Error as error:
            raise WarpenvError(f"Weights & Biases refused the run: {error}") from error
        # W&B's own step may never go back, and ours does where a killed run is resumed.
        run.define_metric("*", step_metric="steps")
        with atomic_path(folder / ID_FILE) as temporary:
            temporary.write_text(run.id)

    def on_iteration(self, trainer: Any, metrics: Metrics) -> None:
        if trainer.leads:
            self._unlogged[self._folder_of(trainer)] = dict(metrics)
            if trainer.iteration % max(1, trainer.iterations // LOGGED_POINTS) == 0:
                self._log_latest(self._folder_of(trainer))

    def on_checkpoint(self, trainer: Any, path: Path) -> None:
        described = {"environment", "settings", "num_envs", "seed", "config"}
        settings = load_header(path).model_dump(mode="json", include=described)
        settings["train"] = settings.pop("config")
        self._runs[self._folder_of(trainer)].config.update(settings, allow_val_change=True)

    def on_end(self, trainer: Any) -> None:
        if (folder := self._folder_of(trainer)) in self._runs:
            self._log_latest(folder)
            has_failed = getattr(trainer, "error", None) or sys.exception()
            self._runs.pop(folder).finish(exit_code=1 if has_failed else 0)

    def _log_latest(self, folder: Path) -> None:
        if folder in self._unlogged:
            self._runs[folder].log(self._unlogged.pop(folder))

    def _folder_of(self, trainer: Any) -> Path:
        return getattr(trainer, "out", self.out)  # one of many runs has a folder of its own
