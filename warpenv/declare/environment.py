"""The base class of environments: settings, and the declaration that follows from them."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from warpenv.declare.spec import Constant, Spec
from warpenv.errors import describe_invalid
from warpenv.files import CUDA_SRC

_T = TypeVar("_T")
_COMPILED = "compiled"
INT_MAX = 2**31 - 1
# Settings are given as keywords beside these, so one of the same name could never be set.
_ARGUMENTS = {
    **dict.fromkeys(("num_envs", "device", "autoreset", "debug", "stack", "interpret"), "warpenv.make"),
    **dict.fromkeys(
        ("autoreset_mode", "render_mode", "tensors", "group", "others", "keep_dead"), "the adapters"
    ),
}

Compiled = Annotated[_T, _COMPILED]
"""`Compiled[int]` or `Compiled[bool]` annotates a setting that is a compile-time constant of the rules."""

Size = Annotated[int, Field(ge=1), _COMPILED]
"""Annotates a positive int setting that is a compile-time constant, and so can be a field's dimension."""


class Environment(BaseModel):
    """Subclass this: the annotated attributes are the settings, and `declare` says the rest.

    A kernel reads each int, float and bool setting as `env.name`, and `sim.data[name]` changes it as it runs.
    An unknown or invalid setting raises ValueError.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)
    render_fps: ClassVar[int] = 30
    report_fields: ClassVar[tuple[str, ...]] = ()  # what `report` needs recorded

    max_episode_steps: Annotated[int, Field(ge=1, le=INT_MAX)] | None = None  # truncates; None for no limit

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            reasons = describe_invalid(error, type(self).model_fields, "setting")
            raise ValueError(f"{type(self).__name__}: {reasons}") from None

    def __eq__(self, other: object) -> bool:
        """By class and settings. Pydantic would also compare cached properties, which may be arrays."""
        if type(other) is not type(self):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in type(self).model_fields)

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        super().__pydantic_init_subclass__(**keywords)
        for name in cls.model_fields:
            if name in _ARGUMENTS:
                raise ValueError(
                    f"{cls.__name__}: a setting cannot be called {name!r}, which is an argument of "
                    f"{_ARGUMENTS[name]}; rename it"
                )

    def declare(self) -> Spec:
        """The groups, fields and rules that follow from these settings. Every environment defines it."""
        raise ValueError(f"{type(self).__name__} must define declare(), which returns a Spec")

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        """Draw one replica's fields as (height, width, 3) bytes."""
        raise NotImplementedError(f"{type(self).__name__} defines no render()")

    def fixed_policies(self, data: Path | None = None) -> Mapping[str, Any]:
        """Each `warpenv.policies.FixedPolicy` that `eval --policy` can name. `data` is its `--data`."""
        return {}

    def warm_up_episodes(self) -> int:
        """How many episodes an evaluation plays before it counts one, for rules that learn from past ones."""
        return 0

    def report(self, runs: Mapping[str, Any], data: Path | None = None) -> Any:
        """A `warpenv.report.Report` that compares policies, given each one's `Evaluation` by name.

        By default it is the table of returns that evaluations themselves make. `data` is `--data`.
        """
        if data is not None:
            raise ValueError(f"{type(self).__name__} has no use for reference data, and was given {data}")
        if not runs:
            raise ValueError("a report needs at least one evaluation")
        return next(iter(runs.values())).compare(self, runs)

    def full_spec(self) -> Spec:
        """The declaration, with the settings as sizes and constants, and its source found."""
        spec = self.declare()
        if not isinstance(spec, Spec):
            raise ValueError(f"{type(self).__name__}.declare() must return a Spec, got {spec!r}")
        sizes, fields = dict(spec.sizes), dict(spec.fields)
        if "max_episode_steps" in {*sizes, *fields}:
            raise ValueError("max_episode_steps is a setting of every environment: give it a default instead")
        settings = {name: getattr(self, name) for name in type(self).model_fields}
        settings["max_episode_steps"] = self.max_episode_steps or INT_MAX
        for name, value in settings.items():
            is_declared = name in sizes or name in fields  # as when a setting is a Parameter's first value
            if is_declared or not isinstance(value, int | float):
                continue
            if _COMPILED in type(self).model_fields[name].metadata:
                sizes[name] = value  # type: ignore[assignment]  # Spec refuses a float
            else:
                fields[name] = Constant(_number_type(value), value=value)
        source = None if spec.source is None else self._find(Path(spec.source))
        return replace(spec, sizes=sizes, fields=fields, source=source)

    def _find(self, source: Path) -> Path:
        """A relative path is sought beside the class, beside its bases, then among the shipped kernels."""
        folders = []
        for cls in type(self).__mro__:
            if issubclass(cls, Environment) and cls is not Environment:
                file = getattr(inspect.getmodule(cls), "__file__", None)
                folders.append(Path(file).parent if file else Path.cwd())
        for folder in [*folders, CUDA_SRC]:
            if (folder / source).is_file():
                return folder / source
        return folders[0] / source  # for the message that it is missing


def _number_type(value: float) -> type:
    if isinstance(value, bool):
        return bool
    return int if isinstance(value, int) else float


def with_settings(env: Environment, /, **settings: Any) -> Environment:
    """A new environment like `env`, with these settings changed and all of them validated again."""
    given = {name: getattr(env, name) for name in env.model_fields_set}
    return type(env)(**{**given, **settings})
