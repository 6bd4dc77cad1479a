"""A gymnasium Env: one row of the VectorEnv."""

from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np

from warpenv.adapters.rendering import render_metadata
from warpenv.adapters.vector import VectorEnv
from warpenv.adapters.view import map_leaves
from warpenv.registry import EnvironmentLike

_first = itemgetter(0)


def _as_batch(action: Any) -> np.ndarray:
    return np.asarray(action)[None]


class SingleEnv(gymnasium.Env):
    """One world. It runs on the CPU unless told otherwise, as a GPU gains nothing on one replica."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012  (gymnasium.make reads it from the class)

    def __init__(
        self, env: EnvironmentLike, render_mode: str | None = None, device: str = "cpu", **options: Any
    ) -> None:
        self._batch = VectorEnv(env, 1, "disabled", tensors=False, device=device, **options)
        self.sim, self.render_mode = self._batch.sim, render_mode
        self.metadata = render_metadata(self.sim.env, render_mode)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(f"reset takes no options, got {list(options)}; set the state through sim.data")
        obs, info = self._batch.reset(seed=seed)
        super().reset(seed=None if seed is None else int(seed))
        return map_leaves(_first, obs), map_leaves(_first, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self._batch.step(map_leaves(_as_batch, action))
        info = info and map_leaves(_first, info)
        return map_leaves(_first, obs), reward.item(), terminated.item(), truncated.item(), info

    def render(self) -> Any:
        return self.sim.render() if self.render_mode else None

    def close(self) -> None:
        self._batch.close()


class UnlimitedEnv(SingleEnv):
    """What `gymnasium.make` wraps in its own TimeLimit, which a limit in the kernel would cut short."""

    def __init__(self, env: EnvironmentLike, **options: Any) -> None:
        super().__init__(env, max_episode_steps=None, **options)
