"""The base class of environments: settings, and the declaration that follows from them."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from warpenv.declare.spec import Constant, Spec
from warpenv.errors import describe_invalid
from warpenv.files import CUDA_SRC

if TYPE_CHECKING:
    from warpenv.evaluation import Evaluation
    from warpenv.policies import FixedPolicy
    from warpenv.report import Report

_T = TypeVar("_T")
_COMPILED = "compiled"
INT_MAX = 2**31 - 1

Compiled = Annotated[_T, _COMPILED]  # an int or bool setting that is a compile-time constant of the kernel
Size = Annotated[int, Field(ge=1), _COMPILED]  # a positive one, which can name a field's dimension


class Environment(BaseModel):
    """Subclass this: the annotated attributes are the settings, and `declare` says the rest.

    A kernel reads each int, float and bool setting as `env.name`, and `sim.data[name]` changes it as it runs.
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

    def declare(self) -> Spec:
        raise NotImplementedError(f"{type(self).__name__} must define declare(), which returns a Spec")

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        """Draw one replica's fields as (height, width, 3) bytes."""
        raise NotImplementedError(f"{type(self).__name__} defines no render()")

    def fixed_policies(self, data: Path | None = None) -> Mapping[str, "FixedPolicy"]:
        """Policies that `warpenv eval --policy` can name. `data` is its `--data`."""
        return {}

    def report(self, runs: Mapping[str, "Evaluation"], data: Path | None = None) -> "Report":
        """Compare policies, given each one's evaluation by name."""
        from warpenv.report import returns_report

        if data is not None:
            raise ValueError(f"{type(self).__name__} has no use for reference data, and was given {data}")
        return returns_report(self, runs)

    def full_spec(self) -> Spec:
        """The declaration, with the settings as sizes and constants, and its source found."""
        spec = self.declare()
        if not isinstance(spec, Spec):
            raise ValueError(f"{type(self).__name__}.declare() must return a Spec, got {spec!r}")
        sizes, fields = dict(spec.sizes), dict(spec.fields)
        settings = {name: getattr(self, name) for name in type(self).model_fields}
        for name, value in {**settings, "max_episode_steps": self.max_episode_steps or INT_MAX}.items():
            if name in sizes or name in fields or not isinstance(value, int | float):
                continue
            if _COMPILED in type(self).model_fields[name].metadata:
                sizes[name] = value  # type: ignore[assignment]  # Spec refuses a float
            else:
                fields[name] = Constant(
                    next(t for t in (bool, int, float) if isinstance(value, t)), value=value
                )
        return replace(spec, sizes=sizes, fields=fields, source=spec.source and self._find(Path(spec.source)))

    def _find(self, source: Path) -> Path:
        """A relative path is sought beside the class, beside its bases, then among the shipped kernels."""
        classes = [
            cls for cls in type(self).__mro__ if issubclass(cls, Environment) and cls is not Environment
        ]
        modules = [getattr(inspect.getmodule(cls), "__file__", None) for cls in classes]
        folders = [*(Path(module).parent if module else Path.cwd() for module in modules), CUDA_SRC]
        return next(
            (folder / source for folder in folders if (folder / source).is_file()), folders[0] / source
        )


def with_settings(env: Environment, /, **settings: Any) -> Environment:
    """A new environment like `env`, with these settings changed and all of them validated again."""
    given = {name: getattr(env, name) for name in env.model_fields_set}
    return type(env)(**{**given, **settings})
