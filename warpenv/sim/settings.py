"""The settings of a running simulator, and what has to change with one of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from warpenv.declare.environment import INT_MAX, Environment, with_settings
from warpenv.runtime.codegen import header
from warpenv.runtime.data import DataManager
from warpenv.runtime.layout import Layout
from warpenv.schema import checks


class Settings:
    """Keeps `env` and the device's constants in step. It holds no tensor, so it keeps no memory alive."""

    def __init__(self, env: Environment, layout: Layout) -> None:
        self.env, self._target, self._stack = env, layout.tiling.target, layout.stack
        self.names = [
            array.name
            for array in layout.data
            if array.name in type(env).model_fields and array.kind == "constant" and not array.shape
        ]

    def change(self, data: DataManager, name: str, value: Any) -> None:
        """Set `name`, and each constant or pool that `declare()` derives from it. All change, or none."""
        value = checks.plain(value)
        # Both are declared now, so that a file edited since `make` does not pass for the setting's effect.
        before = self._layout(with_settings(self.env, **{name: getattr(self.env, name)}))
        old = {array.name: array.value for array in before.data}
        try:
            env = with_settings(self.env, **{name: value})
            after = self._layout(env)
            if _compiled(after) != _compiled(before):
                raise ValueError(f"{name}={value!r} changes the compiled kernel: make a new simulator")
            data.assign(
                {
                    array.name: array.value
                    for array in after.data
                    if array.kind == "constant"
                    and (array.name == name or not _same(array.value, old[array.name]))
                }
            )
        except ValueError:
            data.assign({name: old[name]})  # `data[name] -= 1` has already written through the view
            raise
        self.env = env

    def adopt(self, data: DataManager, incoming: Mapping[str, torch.Tensor]) -> None:
        """Note the settings of a snapshot that is about to replace `data`. It brings its own constants."""
        changes: dict[str, Any] = {
            # By way of its shortest text, so that a float32 0.1 comes back as 0.1.
            name: float(str(new.numpy())) if new.is_floating_point() else new.item()
            for name in self.names
            if (new := incoming[name].cpu()).item() != data[name].item()
        }
        if changes.get("max_episode_steps") == INT_MAX:
            changes["max_episode_steps"] = None
        if changes:
            self.env = self.env.model_copy(update=changes)

    def _layout(self, env: Environment) -> Layout:
        return Layout(env.full_spec(), self._target, self._stack)


def _same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def _compiled(layout: Layout) -> object:
    arrays = [replace(array, value=None) for array in layout.data]
    return header.generate(layout, False), layout.spec.source, layout.spec.code, arrays
