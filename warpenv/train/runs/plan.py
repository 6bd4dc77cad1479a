"""What to train: a name or a run file, with the caller's changes, checked before any work is done."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.files import CONFIGS
from warpenv.train.runs import locations
from warpenv.train.runs.checkpoint import Checkpoint, Header
from warpenv.train.runs.config import DEFAULT_ALGORITHM, TrainConfig, carried_over, without_lacking

DEFAULT_NUM_ENVS = 64


@dataclass(frozen=True)
class Plan:
    """An environment, how to train in it, and on how many replicas."""

    env: Environment
    config: TrainConfig
    num_envs: int

    def run_file(self) -> dict[str, Any]:
        """The contents of a run file that repeats this plan."""
        return {
            "env": locations.source_of(self.env),
            "settings": locations.settings_of(self.env),
            "num_envs": self.num_envs,
            "train": self.config.model_dump(mode="json"),
        }


def changed(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with nested changes merged in. A key such as `speed.compile` is a path."""
    merged = dict(base)
    for path, value in changes.items():
        key, dot, rest = str(path).partition(".")
        if dot:
            value = {rest: value}
        if isinstance(value, Mapping):
            old = merged.get(key)
            value = changed(old if isinstance(old, Mapping) else {}, value)
        merged[key] = value
    return merged


def changed_config(base: Mapping[str, Any], changes: Mapping[str, Any]) -> TrainConfig:
    """The `train:` section `base` with these changes. Raises ValueError for a wrong setting.

    Where the changes pick another algorithm, only the settings in `base` that are `carried_over` stay.
    """
    merged = changed(base, changes)
    old_default, new_default = (each.get("algorithm", DEFAULT_ALGORITHM) for each in (base, merged))
    kept = carried_over(base, old_default, new_default)
    old_groups, new_groups = base.get("groups"), merged.get("groups")
    if isinstance(old_groups, Mapping) and isinstance(new_groups, Mapping):  # else the check says why not
        kept["groups"] = dict(old_groups)
        for name, group in old_groups.items():
            if isinstance(group, Mapping) and isinstance(new_groups[name], Mapping):
                old, new = group.get("algorithm", old_default), new_groups[name].get("algorithm", new_default)
                kept["groups"][name] = without_lacking(group, old, new)
    return TrainConfig.checked(changed(kept, changes))


def read_run_file(path: str) -> dict[str, Any]:
    """A run file's contents. One in a run's folder follows the files that have moved along with that run."""
    contents = registry.load_config(path)
    with suppress(ValueError):  # it is in no run's folder
        return locations.moved(contents, Checkpoint.load(Path(path).parent).moves)
    return contents


def plan(
    env: registry.EnvironmentLike,
    train: TrainConfig | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    resumed: Header | None = None,
) -> Plan:
    """Start from the run file, or else from the resumed run or the shipped config of that name.

    A `TrainConfig` replaces the `train:` section, and a mapping changes it. Raises ValueError for a wrong
    name, file or setting.
    """
    file = _starting_point(env, resumed)
    source = file.get("env", env)
    stored = {} if isinstance(source, Environment) else file["settings"]
    environment = registry.resolve(source, **{**stored, **(settings or {})})
    if not isinstance(train, TrainConfig):
        train = changed_config(file.get("train", {}), train or {})
    num_envs = file.get("num_envs", resumed.num_envs if resumed else DEFAULT_NUM_ENVS)
    return Plan(environment, train, num_envs)


def _starting_point(env: registry.EnvironmentLike, resumed: Header | None) -> dict[str, Any]:
    if registry.is_config(env):
        return read_run_file(str(env))
    if resumed is not None and not resumed.config.named_code():  # a checkpoint never chooses code to import
        return {"settings": resumed.settings, "train": resumed.config.model_dump()}
    is_plain_name = isinstance(env, str) and Path(env).name == env
    if is_plain_name and (shipped := CONFIGS / f"{env}.yaml").is_file():
        return registry.load_config(shipped)
    return {"settings": {}}
