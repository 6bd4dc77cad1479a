"""What to train: a name or a run file, with the caller's changes, checked before any work is done."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.files import CONFIGS
from warpenv.train.runs.checkpoint import Header, source_of
from warpenv.train.runs.config import TrainConfig, explain

DEFAULT_NUM_ENVS = 64


@dataclass(frozen=True)
class Plan:
    env: Environment
    config: TrainConfig
    num_envs: int

    def run_file(self) -> dict[str, Any]:
        """The contents of a run file that repeats this plan."""
        settings = self.env.model_dump(mode="json")
        train = self.config.model_dump(mode="json")
        return {"env": source_of(self.env), "settings": settings, "num_envs": self.num_envs, "train": train}


def changed(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with nested changes merged in. A key such as `speed.compile` is a path."""
    merged = dict(base)
    for path, value in changes.items():
        key, dot, rest = str(path).partition(".")
        value = {rest: value} if dot else value
        old = merged.get(key)
        merged[key] = (
            changed(old if isinstance(old, Mapping) else {}, value) if isinstance(value, Mapping) else value
        )
    return merged


def plan(
    env: registry.EnvironmentLike,
    train: TrainConfig | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    resumed: Header | None = None,
) -> Plan:
    """Start from the run file, or else from the resumed run or the shipped config of that name.

    A `TrainConfig` replaces the `train:` section, and a mapping changes it.
    """
    if registry.is_config(env):
        file = registry.load_config(str(env))
    elif resumed is not None and not resumed.config.named_code():
        file = {"settings": resumed.settings, "train": resumed.config.model_dump()}
    elif isinstance(env, str) and Path(env).name == env and (shipped := CONFIGS / f"{env}.yaml").is_file():
        file = registry.load_config(shipped)
    else:
        file = {"settings": {}}
    source = file.get("env", env)
    stored = {} if isinstance(source, Environment) else file["settings"]
    environment = registry.resolve(source, **{**stored, **(settings or {})})
    try:
        if not isinstance(train, TrainConfig):
            train = TrainConfig.model_validate(changed(file.get("train", {}), train or {}))
    except ValidationError as error:
        known = f" (they are {', '.join(TrainConfig.model_fields)})" if "Extra inputs" in str(error) else ""
        raise ValueError(f"the training settings are wrong: {explain(error)}{known}") from None
    num_envs = file.get("num_envs", resumed.num_envs if resumed else DEFAULT_NUM_ENVS)
    return Plan(environment, train, num_envs)
