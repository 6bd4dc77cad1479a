"""A Stable-Baselines3 VecEnv, with the action masks that MaskablePPO asks for."""

from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from warpenv.adapters.attributes import SettingAttributes
from warpenv.adapters.group import GroupVectorEnv
from warpenv.adapters.options import with_fixed
from warpenv.adapters.transfer import unbatch


def _take_rows(obs: Any, rows: np.ndarray) -> Any:
    return {name: part[rows] for name, part in obs.items()} if isinstance(obs, dict) else obs[rows]


class SB3VecEnv(SettingAttributes, VecEnv):
    """Takes the arguments of a GroupVectorEnv, and has its rows.

    Raises ValueError for a group with both discrete and continuous actions.
    """

    _FIXED = ("num_envs", "rows", "others", "render_mode")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        reason = "SB3 needs numpy arrays, and a reset in the step that ends an episode"
        options = with_fixed(
            options, reason, autoreset="same_step", autoreset_mode="same_step", tensors=False
        )
        self.rows = rows = GroupVectorEnv(*arguments, **options)
        self.sim, self.others, self.render_mode = rows.sim, rows.others, rows.render_mode
        if isinstance(rows.single_action_space, gymnasium.spaces.Dict):
            raise ValueError(
                f"group {rows.group!r} has both discrete and continuous actions, which SB3 cannot learn"
            )
        super().__init__(rows.num_envs, rows.single_observation_space, rows.single_action_space)
        self.metadata["render_fps"] = rows.metadata["render_fps"]
        self._actions: np.ndarray | None = None
        self._masks: np.ndarray | None = None
        self._guard_attributes()

    def reset(self) -> VecEnvObs:
        """Start new episodes, and return the observations (rows, …). Any option raises ValueError."""
        if any(self._options):
            raise ValueError(
                f"reset takes no options, and set_options gave it {next(filter(None, self._options))}"
            )
        obs, info = self.rows.reset(seed=self._seeds[0])  # SB3's seeds count up from this one
        self._masks = info.get("action_mask")
        self._reset_seeds()
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        """Keep the actions (rows, …) for `step_wait`, which plays them."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Returns observations (rows, …), rewards and dones (rows,), and a list with each row's info."""
        obs, rewards, terminated, _, info = self.rows.step(self._actions)
        self._masks, dones = info.get("action_mask"), info["_final_obs"]
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        (ended,) = dones.nonzero()
        if len(ended):
            finals = unbatch(_take_rows(info["final_obs"], ended))
            for row, final, over in zip(ended.tolist(), finals, terminated[ended].tolist(), strict=True):
                infos[row] = {"terminal_observation": final, "TimeLimit.truncated": not over}
        if "shaped_reward" in info:
            for own, shaped_reward in zip(infos, info["shaped_reward"].tolist(), strict=True):
                own["shaped_reward"] = shaped_reward
        return obs, rewards, dones, infos

    def action_masks(self) -> np.ndarray:
        """(rows, choices), true = allowed, with the branches joined."""
        if self._masks is None:
            raise ValueError("there are no action masks before reset(), or for continuous actions")
        return self._masks.view(bool)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> Any:
        """The masks of the chosen rows. Any method but `action_masks` raises AttributeError."""
        if method_name != "action_masks":
            raise AttributeError(f"the only method of a row is action_masks, got {method_name!r}")
        masks = self.action_masks()
        return masks if indices is None else masks[list(self._get_indices(indices))]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """A setting or an attribute, once for each chosen row."""
        return [getattr(self, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Change a setting. Raises AttributeError if it cannot change, or if `indices` leave out a row."""
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise AttributeError(
                f"all rows share {attr_name}, so it cannot be set for the rows {indices} alone"
            )
        setattr(self, attr_name, value)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """False for each chosen row, since a row is not an environment that could be wrapped."""
        return [False for _ in self._get_indices(indices)]

    def get_images(self) -> list[np.ndarray | None]:
        """Each row's world as (height, width, 3) bytes, or None without a render mode."""
        return list(self.rows.render() or [None] * self.num_envs)

    def close(self) -> None:
        """Free the simulator's memory. Arrays that were handed out stay valid."""
        self.rows.close()
