"""The settings of a training run: the `train:` section of a run file."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import to_jsonable_python

from warpenv.errors import describe_invalid
from warpenv.train.algorithms import ALGORITHMS, AlgorithmSettings, algorithm_named
from warpenv.train.algorithms.algorithm import Schedule
from warpenv.train.execution import SpeedConfig
from warpenv.train.networks import NetworkConfig, NetworkSettings
from warpenv.train.selfplay import SelfPlayConfig

DEFAULT_ALGORITHM = "ppo"
# The context in which a checkpoint's settings are read. Its policies need no algorithm, so the settings of
# one that this process lacks are kept as they are.
AS_STORED = {"as_stored": True}


def defaults_of(algorithm: object) -> dict[str, Any]:
    """The settings that an algorithm acts on, the network's and its own, with their defaults."""
    defaults = {name: field.default for name, field in NetworkSettings.model_fields.items()}
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        return defaults
    known = ALGORITHMS[algorithm]
    defaults |= known.network_defaults
    defaults |= {name: field.default for name, field in known.Settings.model_fields.items()}
    return {name: value for name, value in defaults.items() if name not in known.unused_network_settings}


def algorithms_with(setting: object) -> list[str]:
    """The names of the algorithms that have a setting of this name as their own."""
    return [name for name, algorithm in ALGORITHMS.items() if setting in algorithm.Settings.model_fields]


def _described(error: ValidationError, known: Iterable[str] = ()) -> str:
    """Its faults, and for each setting that is unknown here, the algorithms that it belongs to."""
    words = [describe_invalid(error, known, "setting")]
    for fault in error.errors():
        if fault["type"] == "extra_forbidden" and (owners := algorithms_with(name := fault["loc"][0])):
            words.append(f"{name} needs `algorithm: {'` or `algorithm: '.join(owners)}` beside it")
    return ". ".join(words)


def without_lacking(
    settings: Mapping[str, Any], old_algorithm: object, new_algorithm: object
) -> dict[str, Any]:
    """The settings, less those of the old algorithm that the new one lacks."""
    lacking = defaults_of(old_algorithm).keys() - defaults_of(new_algorithm).keys()
    return {key: value for key, value in settings.items() if key not in lacking}


def carried_over(settings: Mapping[str, Any], old_algorithm: object, new_algorithm: object) -> dict[str, Any]:
    """The settings that hold under another algorithm: not those it lacks, nor the old one's defaults."""
    if old_algorithm == new_algorithm:
        return dict(settings)
    kept = without_lacking(settings, old_algorithm, new_algorithm)
    as_json = partial(to_jsonable_python, serialize_unknown=True)
    for key, default in defaults_of(old_algorithm).items():
        if key in kept and as_json(kept[key]) == as_json(default):
            del kept[key]
    return kept


class GroupConfig(NetworkSettings):
    """How one group is played, and how it learns.

    Any key that is not a field here is a setting of the `algorithm`. Those are checked by its own `Settings`,
    and can be read as attributes, as in `config.gamma`.
    """

    model_config = ConfigDict(extra="allow")

    mode: Literal["train", "frozen", "random", "constant", "scripted"] = "train"
    load: Path | None = None  # a run or checkpoint to take this group's policy from
    action: float = 0  # what a constant group plays
    script: str | None = None  # `module:function` that plays a scripted group
    algorithm: str = DEFAULT_ALGORITHM
    shaping: Schedule = (1.0, 0.0, 0.0)  # the weight of a shaped reward: it fades out over half of the run

    @model_validator(mode="before")
    @classmethod
    def _check_algorithm_settings(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Mapping):
            return given
        own = {key: value for key, value in given.items() if key in cls.model_fields}
        others = {key: value for key, value in given.items() if key not in own}
        try:
            algorithm = algorithm_named(own.get("algorithm", DEFAULT_ALGORITHM))
            return {**algorithm.network_defaults, **own} | dict(algorithm.Settings.model_validate(others))
        except ValueError:
            if info.context == AS_STORED:
                return given
            raise

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if (self.mode == "scripted") != (self.script is not None):
            raise ValueError("`mode: scripted` and `script` go together")
        if self.load is not None and not self.has_network:
            raise ValueError(f"`load` needs `mode: train` or `mode: frozen`, not `mode: {self.mode}`")
        return self

    @model_validator(mode="after")
    def _check_network_fits_algorithm(self) -> Self:
        used = defaults_of(self.algorithm)
        for name, field in NetworkSettings.model_fields.items():
            if name not in used and getattr(self, name) != field.default:
                raise ValueError(f"the setting {name} does not apply to `algorithm: {self.algorithm}`")
        return self

    @property
    def has_network(self) -> bool:
        """Whether the group is played by a policy of its own, learning or frozen."""
        return self.mode in ("train", "frozen")

    @property
    def network(self) -> NetworkConfig:
        """What the group's policy is built from. If the group learns, its algorithm has a say."""
        config = NetworkConfig(**self.model_dump(include=set(NetworkSettings.model_fields)))
        if self.mode != "train":
            return config
        return algorithm_named(self.algorithm).network(config, self.algorithm_settings)

    @property
    def algorithm_settings(self) -> AlgorithmSettings:
        """The settings of the group's algorithm, in its own class."""
        return algorithm_named(self.algorithm).Settings.model_validate(self.model_extra)


class TrainConfig(GroupConfig):
    """A whole run. The settings that it inherits, and those of its algorithm, are every group's defaults."""

    total_steps: PositiveInt = 1_000_000  # steps of one replica, summed over all of them
    rollout_length: PositiveInt = 32
    stack: PositiveInt = 1  # observations stacked for the policy
    groups: dict[str, dict[str, Any]] = Field(default_factory=dict)  # what differs for each group
    speed: SpeedConfig = SpeedConfig()
    self_play: SelfPlayConfig | None = None
    target_return: float | None = None  # stop once every trained group averages this
    max_seconds: PositiveFloat | None = None  # stop after this long
    checkpoint_seconds: NonNegativeFloat = 60  # time between checkpoints
    report_episodes: NonNegativeInt = 64  # episodes of each policy in the final report
    baselines: tuple[str, ...] = ("random",)  # fixed policies that the report also shows

    @model_validator(mode="after")
    def _check_groups(self, info: ValidationInfo) -> Self:
        for name in self.groups:
            try:
                GroupConfig.model_validate(self._settings_of(name), context=info.context)
            except ValueError as error:
                reason = _described(error) if isinstance(error, ValidationError) else error
                raise ValueError(f"in the group {name!r}: {reason}") from None
        return self

    @classmethod
    def checked(cls, settings: Mapping[str, Any]) -> Self:
        """A config from plain data, or a ValueError that names each wrong setting."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            algorithm = algorithm_named(settings.get("algorithm", DEFAULT_ALGORITHM)).Settings
            reasons = _described(error, [*cls.model_fields, *algorithm.model_fields])
            raise ValueError(f"the training settings are wrong: {reasons}") from None

    def for_group(self, name: str) -> GroupConfig:
        """The defaults, with the group's own changes."""
        return GroupConfig.model_validate(self._settings_of(name), context=AS_STORED)  # `self` is checked

    def _settings_of(self, name: str) -> dict[str, Any]:
        changes = self.groups.get(name, {})
        inherited = self.model_dump(include={*GroupConfig.model_fields, *defaults_of(self.algorithm)})
        return carried_over(inherited, self.algorithm, changes.get("algorithm", self.algorithm)) | changes

    def named_code(self) -> list[str]:
        """The models and scripts that these settings would import."""
        groups = [self, *map(self.for_group, self.groups)]
        return sorted({name for group in groups for name in (group.model, group.script) if name})
