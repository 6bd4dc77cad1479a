"""The settings of a sweep, which are the `sweep:` section of a run file, and the space that it searches."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from warpenv.errors import describe_invalid, option

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

RANGE = re.compile(r"(?P<kinds>(?:(?:int|log):)*)(?P<low>.+?)\.\.(?P<high>.+)")

Point = dict[str, Any]  # a value for each searched key


class SweepConfig(BaseModel):
    """What is searched, for how long, and what counts as better."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    space: dict[str, Any] = {}  # by a key of `--set`, or `num_envs`: a range as text, or a list of choices
    trials: Annotated[int, Field(ge=1, le=100_000)] = 32  # in the whole study, over all workers
    batch: PositiveInt = 8  # trials that a worker draws, and trains, at once
    seeds: Annotated[int, Field(ge=1, le=1024)] = 1  # runs of each trial, whose scores are averaged
    seed: Annotated[int, Field(ge=0, lt=2**62)] = 1000  # the first of those: final runs start from 0
    metric: str | None = None
    minimise: bool = False
    last: Annotated[float, Field(ge=0, le=1)] = (
        0.1  # a score is the metric's mean over this share of the steps
    )
    prune_at: tuple[Annotated[float, Field(ge=0.01, le=0.99)], ...] = (0.25, 0.5)  # shares of a trial's steps

    @classmethod
    def checked(cls, settings: Mapping[str, Any]) -> Self:
        """A config from plain data, or a ValueError that names each wrong setting."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            reasons = describe_invalid(error, cls.model_fields, "setting")
            raise ValueError(f"the sweep's settings are wrong: {reasons}") from None


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    log: bool
    whole: bool

    def suggest(self, trial: "BaseTrial", key: str) -> float:
        """The trial's value, which is drawn the first time that it is asked for."""
        if self.whole:
            return trial.suggest_int(key, int(self.low), int(self.high), log=self.log)
        return trial.suggest_float(key, self.low, self.high, log=self.log)


@dataclass(frozen=True)
class Choices:
    """Any values of a setting, by the text under which Optuna stores each."""

    by_text: dict[str, Any]

    def suggest(self, trial: "BaseTrial", key: str) -> Any:
        """The trial's value, which is drawn the first time that it is asked for."""
        return self.by_text[str(trial.suggest_categorical(key, list(self.by_text)))]


class Space:
    """The searched keys. Raises ValueError for none, or for one that is neither a range nor choices."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if not given:
            raise ValueError(
                f"there is nothing to search: pass {option('space={KEY: RANGE}', '--search KEY=RANGE')}, "
                "or give the run file a `sweep:` section with a `space:`"
            )
        self.dimensions = {key: _dimension(key, value) for key, value in given.items()}

    def suggest(self, trial: "BaseTrial") -> Point:
        """The point that a trial tries."""
        return {key: dimension.suggest(trial, key) for key, dimension in self.dimensions.items()}

    def point_of(self, stored: Mapping[str, Any]) -> Point:
        """The point that a trial's stored parameters stand for."""
        return {
            key: dimension.by_text[stored[key]] if isinstance(dimension, Choices) else stored[key]
            for key, dimension in self.dimensions.items()
            if key in stored
        }

    def grid(self, limit: int) -> list[dict[str, str]]:
        """Every combination, as Optuna stores it, if the space is made of choices and has at most `limit`."""
        texts = [list(each.by_text) for each in self.dimensions.values() if isinstance(each, Choices)]
        if len(texts) < len(self.dimensions) or math.prod(map(len, texts)) > limit:
            return []
        return [dict(zip(self.dimensions, combination, strict=True)) for combination in product(*texts)]


def as_text(value: Any) -> str:
    """A setting's value as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _dimension(key: str, given: Any) -> Range | Choices:
    if isinstance(given, list | tuple) and given:
        return Choices({as_text(choice): choice for choice in given})
    try:
        return _range(given)
    except ValueError as error:
        raise ValueError(f"cannot search {key}={as_text(given)}: {error}") from None


def _range(text: Any) -> Range:
    match = RANGE.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise ValueError("expected LOW..HIGH, log:LOW..HIGH, int:LOW..HIGH, or choices such as [1, 2, 4]")
    low, high, kinds = float(match["low"]), float(match["high"]), match["kinds"].split(":")
    found = Range(low, high, log="log" in kinds, whole="int" in kinds)
    if not -math.inf < low < high < math.inf:
        raise ValueError("the ends must be finite, and the first below the second")
    if found.log and low <= 0:
        raise ValueError("a log range must be above 0")
    if found.whole and not (low.is_integer() and high.is_integer()):
        raise ValueError("the ends of an int range must be whole numbers")
    return found
