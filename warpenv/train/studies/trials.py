"""What the trials of a sweep train: the run file, with the caller's changes and a point of the space."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from warpenv import registry
from warpenv.errors import option
from warpenv.train.runs.batches.jobs import Run
from warpenv.train.runs.fingerprint import Fingerprint
from warpenv.train.runs.own_code import code_digests
from warpenv.train.runs.plan import Plan, plan
from warpenv.train.studies.finding import INCIDENTAL
from warpenv.train.studies.space import Point

TRAIN = "train."


class Template:
    """The run that each trial varies. Raises ValueError for a wrong name, file or setting."""

    def __init__(
        self,
        env: registry.EnvironmentLike,
        config: Mapping[str, Any],
        settings: Mapping[str, Any],
        num_envs: int | None,
    ) -> None:
        self.env = env
        self.given = {TRAIN + key: value for key, value in config.items()} | dict(settings)  # as in `--set`
        if num_envs is not None:
            self.given["num_envs"] = num_envs
        self.base = self._plan(self.given)
        run_file = self.base.run_file()
        self._values = run_file["settings"] | {"train": run_file["train"]}

    def plan_of(self, point: Point) -> Plan:
        """What a trial at `point` trains. Raises ValueError for a wrong setting."""
        return self._plan(self._changes(point))

    def runs_of(self, point: Point, folder: Path, seeds: range) -> list[Run]:
        """The runs of a trial, which write no report."""
        config, settings, num_envs = _split(self._changes(point) | {f"{TRAIN}report_episodes": 0})
        return [Run(folder / f"seed-{seed}", config, seed, settings, num_envs) for seed in seeds]

    def identity(self) -> dict[str, Any]:
        """What must stay the same while a study goes on."""
        env, config = self.base.env, self.base.config
        made_of = Fingerprint.of(env, code_digests(config, env.declare().groups, models={}, players={}))
        return {
            "environment": type(env).__name__,
            "settings": self.base.run_file()["settings"] | made_of.files,
            "num_envs": self.base.num_envs,
            "train": config.model_dump(mode="json", exclude=INCIDENTAL),
            "digest": made_of.rules | made_of.code,
        }

    def metric(self, wanted: str | None) -> str:
        """The metric that scores a trial. Raises ValueError for an unknown one, or where none is obvious."""
        spec, config = self.base.env.declare(), self.base.config
        opponents = config.self_play.against if config.self_play else ()
        known = [f"return/{name}" for name in spec.groups]
        known += [f"episode/{name}" for name in ("length", *spec.metrics)]
        known += [f"{rate}/{name}" for rate in ("win_rate", "tie_rate") for name in opponents]
        obvious = [f"return/{name}" for name in spec.groups if config.for_group(name).mode == "train"]
        if config.self_play:
            obvious = [f"win_rate/{name}" for name in opponents]
        if wanted is None and len(obvious) == 1:
            return obvious[0]
        if wanted is None or wanted not in known:
            problem = "it is not clear what is better" if wanted is None else f"there is no metric {wanted!r}"
            raise ValueError(f"{problem}: choose {option('metric=', '--metric')} from {', '.join(known)}")
        return wanted

    def _plan(self, changes: Mapping[str, Any]) -> Plan:
        config, settings, num_envs = _split(changes)
        planned = plan(self.env, config, settings)
        if num_envs is not None and (type(num_envs) is not int or num_envs < 1):
            raise ValueError(f"num_envs must be a positive integer, got {num_envs!r}")
        return Plan(planned.env, planned.config, num_envs or planned.num_envs)

    def _changes(self, point: Point) -> dict[str, Any]:
        """By the keys of `--set`. A key that ends in a number changes that item of a list."""
        changes = dict(self.given)
        for key, value in point.items():
            whole, _, index = key.rpartition(".")
            if not index.isdecimal():
                changes[key] = value
                continue
            items = copy.copy(changes.get(whole, self._value_at(whole)))
            if not isinstance(items, list) or int(index) >= len(items):
                raise ValueError(f"{key} names an item of a list, and {whole} is {items}")
            items[int(index)] = value
            changes[whole] = items
        return changes

    def _value_at(self, key: str) -> Any:
        value: Any = self._values
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        return value


def _split(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], Any]:
    """The changes to the trainer, those to the environment, and any number of replicas."""
    config = {key.removeprefix(TRAIN): value for key, value in changes.items() if key.startswith(TRAIN)}
    settings = {key: value for key, value in changes.items() if not key.startswith(TRAIN)}
    return config, settings, settings.pop("num_envs", None)
