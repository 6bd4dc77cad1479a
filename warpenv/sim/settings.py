"""The settings of a running simulator, and what has to change with one of them."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic_core import PydanticSerializationError

from warpenv.declare.environment import INT_MAX, Environment, with_settings
from warpenv.declare.spec import Spec
from warpenv.runtime.codegen import header
from warpenv.runtime.data import DataManager
from warpenv.runtime.plan.layout import Layout
from warpenv.schema import checks


class Settings:
    """Keeps `env` and the device's constants in step. It holds no tensor, so it keeps no memory alive.

    `numbers` names the settings that the kernel reads. The others reach it only through `declare()`.
    """

    def __init__(self, env: Environment, layout: Layout, declare: Callable[[Environment], Spec]) -> None:
        self._declare = declare
        self.env, self._target, self._stack = env, layout.tiling.target, layout.stack
        self.numbers = [
            array.name
            for array in layout.data
            if array.name in type(env).model_fields and array.kind == "constant" and not array.shape
        ]
        self._others = [
            name for name in type(env).model_fields if name not in (*self.numbers, *layout.env.sizes)
        ]
        self._digest = _digest_of_constants(layout)

    def change(self, data: DataManager, changes: Mapping[str, Any]) -> None:
        """Set these settings, and each constant or pool that `declare()` derives from them: all, or none."""
        values = {name: _as_setting(name, value) for name, value in changes.items()}
        try:
            # Both are declared now, so that a file edited since `make` does not pass for a setting's effect.
            before = self._layout(with_settings(self.env))
            env = with_settings(self.env, **values)
            after = self._same_kernel_as(before, env, values)
            old, new = _constants(before), _constants(after)
            data.assign(
                {name: new[name] for name in new if name in values or not _same(new[name], old[name])}
            )
        except Exception:  # a write through a view has already happened
            data.assign({name: _as_number(getattr(self.env, name)) for name in values})
            raise
        self.env, self._digest = env, _digest_of_constants(after)

    def record(self) -> dict[str, Any]:
        """What a snapshot keeps, as JSON's types, beside the numbers that are among its tensors."""
        others: dict[str, Any] = {}
        for name in self._others:
            with suppress(PydanticSerializationError):  # such as a function: it stays as the simulator has it
                others |= self.env.model_dump(mode="json", include={name}, warnings=False)
        return {"others": others, "digest": self._digest}

    def restore(self, record: Mapping[str, Any] | None, tensors: Mapping[str, torch.Tensor]) -> None:
        """Take the settings of a snapshot, which brings its own constants. A ValueError changes nothing."""
        changed = {
            name: _as_setting(name, tensors[name])
            for name in self.numbers
            if tensors[name] != torch.tensor(_as_number(getattr(self.env, name)), dtype=tensors[name].dtype)
        }
        env = _unvalidated_copy(self.env, changed) if changed else self.env
        if record is None:
            self.env = env
            return
        self.env, self._digest = self._with_others(env, record), record["digest"]

    def _with_others(self, env: Environment, record: Mapping[str, Any]) -> Environment:
        """`env` with the recorded settings that are not numbers, unless its own give the same constants."""
        ours = self.record()["others"]
        others = {name: value for name, value in record["others"].items() if ours.get(name, value) != value}
        if not others:
            return env
        before = self._layout(env)
        if _digest_of_constants(before) == record["digest"]:  # a file has moved, say
            return env
        try:
            env = with_settings(env, **others)
            self._same_kernel_as(before, env, others)
        except (ValueError, OSError) as error:
            raise ValueError(f"the snapshot's {', '.join(others)} cannot be restored: {error}") from error
        return env

    def _layout(self, env: Environment) -> Layout:
        return Layout(self._declare(env), self._target, self._stack)

    def _same_kernel_as(self, before: Layout, env: Environment, changes: Mapping[str, Any]) -> Layout:
        """The layout of `env`, unless the `changes` that led to it need another kernel."""
        after = self._layout(env)
        if _compiled(after) != _compiled(before):
            told = ", ".join(f"{name}={value!r}" for name, value in changes.items())
            raise ValueError(f"{told} changes the compiled kernel: make a new simulator")
        return after


def _as_setting(name: str, value: Any) -> Any:
    """A value as Python has it, from one that the device holds."""
    if isinstance(value, torch.Tensor) and value.dtype == torch.float32 and not value.ndim:
        return float(str(value.detach().cpu().numpy()))  # by its shortest text, so that 0.1 comes back as 0.1
    value = checks.plain(value)
    return None if name == "max_episode_steps" and value == INT_MAX else value


def _as_number(setting: Any) -> Any:
    return INT_MAX if setting is None else setting  # no time limit


def _unvalidated_copy(env: Environment, changes: Mapping[str, Any]) -> Environment:
    """Validators may read files that are gone by now, and a snapshot's numbers have passed them once."""
    copy = env.model_copy(update=changes)
    for cached in vars(copy).keys() - type(env).model_fields.keys():
        del vars(copy)[cached]
    return copy


def _constants(layout: Layout) -> dict[str, Any]:
    return {array.name: array.value for array in layout.data if array.kind == "constant"}


def _digest_of_constants(layout: Layout) -> str:
    """Equal for two environments whose settings come to the same constants."""
    digest = hashlib.sha256()
    with np.errstate(all="ignore"):
        for array in layout.data:
            if array.kind == "constant":
                digest.update(np.asarray(array.value).astype(array.dtype).tobytes())
    return digest.hexdigest()


def _same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def _compiled(layout: Layout) -> object:
    arrays = [replace(array, value=None) for array in layout.data]
    if layout.spec.has_python_rules:  # they are interpreted, and have no header
        return layout.env, arrays
    return header.generate(layout, False), layout.spec.source, layout.spec.code, arrays
