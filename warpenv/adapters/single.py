"""A gymnasium Env: one world, with the spaces and the info of a row of the VectorEnv."""

from typing import Any

import gymnasium
import numpy as np

from warpenv.adapters.attributes import SettingAttributes
from warpenv.adapters.options import for_one_world
from warpenv.adapters.rendering import render_metadata
from warpenv.adapters.worlds import Worlds
from warpenv.registry import EnvironmentLike, make
from warpenv.runtime import seeding


class UnknownKeywordError(TypeError, ValueError):
    """An unknown setting, in Python's own words too: TorchRL tries keywords, and drops those so refused."""


class SingleEnv(SettingAttributes, gymnasium.Env):
    """One world. It runs on the CPU unless told otherwise, as a GPU gains nothing on one replica.

    Other keywords go to `make`.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012  (gymnasium.make reads it from the class)

    def __init__(
        self, env: EnvironmentLike, render_mode: str | None = None, device: str = "cpu", **options: Any
    ) -> None:
        options = for_one_world(options, "SingleEnv")
        try:
            self.sim = make(env, device=device, **options)
        except ValueError as error:
            if unknown := [name for name in options if f"unknown setting {name!r}" in str(error)]:
                raise UnknownKeywordError(f"unexpected keyword argument {unknown[0]!r}: {error}") from None
            raise
        self.render_mode = render_mode
        self.metadata = render_metadata(self.sim.env, render_mode)
        self._world = Worlds(self.sim, batched=False)
        self.observation_space, self.action_space = self._world.observation_space, self._world.action_space
        self._guard_attributes()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a new episode, and return its first observation and info. Any option raises ValueError."""
        if options:
            raise ValueError(f"reset takes no options, got {list(options)}; set the state through sim.data")
        is_number = isinstance(seed, int | np.integer)
        first = self._world.reset(seeding.consecutive(seed, 1) if is_number else seed, None)
        super().reset(seed=None if seed is None else int(seed))
        return first

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Play a member of `action_space`. A bad action, or a step past the end, raises ValueError."""
        obs, reward, terminated, truncated, info = self._world.step(action)
        return obs, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        """With the render mode "rgb_array", the world as (height, width, 3) bytes."""
        return self.sim.render() if self.render_mode else None

    def close(self) -> None:
        """Free the simulator's memory. Arrays that were handed out stay valid."""
        self._world.close()

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Change a setting. A name that no wrapper has either raises AttributeError, even without `force`.

        Gymnasium would otherwise store the value on the outermost wrapper, where nothing reads it.
        """
        if not force and self._is_subclassed() and not hasattr(self, name):
            return False
        setattr(self, name, value)
        return True


class UnlimitedEnv(SingleEnv):
    """What `gymnasium.make` wraps in its own TimeLimit, which a limit in the kernel would cut short."""

    def __init__(self, env: EnvironmentLike, **options: Any) -> None:
        super().__init__(env, max_episode_steps=None, **options)

    def _change_setting(self, name: str, value: Any) -> None:
        if name == "max_episode_steps":
            raise AttributeError(
                "the time limit is gymnasium's TimeLimit wrapper: pass max_episode_steps to gymnasium.make"
            )
        super()._change_setting(name, value)
