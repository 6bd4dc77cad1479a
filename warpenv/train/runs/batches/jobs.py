"""The runs to train, each checked and planned, and which of them can share a batch."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from warpenv import registry
from warpenv.policies import Player
from warpenv.runtime import seeding
from warpenv.train.algorithms import algorithm_named
from warpenv.train.networks import ModelFactory
from warpenv.train.runs import locations
from warpenv.train.runs.checkpoint import FILE_NAME, Checkpoint
from warpenv.train.runs.config import GroupConfig, TrainConfig
from warpenv.train.runs.plan import Plan, plan

MAY_DIFFER = {"total_steps", "target_return", "max_seconds"}  # in a batch, besides the settings of groups


@dataclass(frozen=True)
class Run:
    """One run to train in the folder `out`. The fields mean what the arguments of `train` mean."""

    out: str | os.PathLike[str]
    config: TrainConfig | Mapping[str, Any] | None = None
    seed: int | None = None
    settings: Mapping[str, Any] | None = None
    num_envs: int | None = None


@dataclass(frozen=True)
class Options:
    """The arguments of `train` that all runs have in common."""

    env: registry.EnvironmentLike
    device: str = "auto"
    resume: bool = False
    overwrite: bool = False
    allow_changes: bool = False
    models: Mapping[str, ModelFactory] = field(default_factory=dict)
    players: Mapping[str, Player] = field(default_factory=dict)
    curves: bool = True


@dataclass(frozen=True)
class Job:
    """A run with its plan. Runs can share a batch if they have one `shape`, and it is not None."""

    run: Run
    plan: Plan
    seed: int
    resumed: Checkpoint | None
    shape: str | None


class Planner:
    """Makes a `Job` of each run. New runs that differ only in their seeds are planned once."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._latest: Job | None = None

    def job(self, run: Run) -> Job:
        """Raises ValueError for a wrong setting or a damaged checkpoint."""
        has_checkpoint = self.options.resume and Path(run.out, FILE_NAME).exists()
        resumed = Checkpoint.load(run.out) if has_checkpoint else None
        default_seed = resumed.header.seed if resumed else 0
        seed = seeding.checked(default_seed if run.seed is None else run.seed)
        latest = self._latest
        if latest and not resumed and _same_request(run, latest.run):
            return Job(run, latest.plan, seed, None, latest.shape)

        planned = plan(self.options.env, run.config, run.settings, resumed.header if resumed else None)
        num_envs = run.num_envs or (resumed.header.num_envs if resumed else planned.num_envs)
        if not isinstance(num_envs, int) or num_envs < 1:
            raise ValueError(f"with several runs, num_envs must be a positive integer, got {num_envs!r}")
        planned = Plan(planned.env, planned.config, num_envs)
        job = Job(run, planned, seed, resumed, None if self.options.players else _shape(planned))
        if not resumed:
            self._latest = job
        return job


def _same_request(first: Run, second: Run) -> bool:
    return all(getattr(first, name) is getattr(second, name) for name in ("config", "settings", "num_envs"))


def _shape(planned: Plan) -> str | None:
    """All that the runs of one batch must agree in, or None for a run that must train alone."""
    config, env = planned.config, planned.env
    if config.self_play or config.speed.compile not in ("auto", False):
        return None
    groups = {}
    for name in [*env.declare().groups, *config.groups]:
        group = config.for_group(name)
        algorithm = algorithm_named(group.algorithm)
        if group.mode == "scripted" or (group.mode == "train" and not vars(algorithm).get("seed_settings")):
            return None
        groups[name] = group.model_dump(mode="json", exclude={"shaping", *algorithm.seed_settings})
    of_run = TrainConfig.model_fields.keys() - GroupConfig.model_fields.keys() - MAY_DIFFER - {"groups"}
    settings = locations.settings_of(env), config.model_dump(mode="json", include=of_run), groups
    return json.dumps([planned.num_envs, *settings], sort_keys=True)


def grouped(shapes: Iterable[str | None]) -> list[list[int]]:
    """The places of equal shapes, in the order of their first ones. Each None is alone."""
    groups: dict[str | int, list[int]] = {}
    for place, shape in enumerate(shapes):
        groups.setdefault(shape or place, []).append(place)
    return list(groups.values())
