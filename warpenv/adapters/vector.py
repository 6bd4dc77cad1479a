"""A gymnasium VectorEnv: one row a world, with the agents in named groups."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from warpenv.adapters.attributes import SettingAttributes
from warpenv.adapters.worlds import Worlds
from warpenv.registry import EnvironmentLike, make
from warpenv.runtime import seeding
from warpenv.sim.inputs import ActionDict


def _autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    for known in AutoresetMode:
        if mode in (known, known.value, known.name.lower()):
            return known
    raise ValueError(
        f"autoreset_mode must be next_step, same_step, disabled or an AutoresetMode, got {mode!r}"
    )


def _chosen_mode(
    autoreset_mode: AutoresetMode | str | None, autoreset: AutoresetMode | str | None
) -> AutoresetMode:
    """The mode, given under gymnasium's name, under that of `make`, or not at all."""
    modes = {_autoreset_mode(mode) for mode in (autoreset_mode, autoreset) if mode is not None}
    if len(modes) > 1:
        raise ValueError(
            f"autoreset_mode={autoreset_mode!r} and autoreset={autoreset!r} disagree. "
            "They are two names of one option: give only one"
        )
    return modes.pop() if modes else AutoresetMode.NEXT_STEP


class BaseVectorEnv(SettingAttributes, gymnasium.vector.VectorEnv):
    """What a VectorEnv is, whether its rows are worlds or agents."""

    _FIXED: ClassVar[tuple[str, ...]] = ("num_envs", "autoreset_mode", "tensors")

    def __init__(
        self,
        env: EnvironmentLike,
        num_envs: int | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
        tensors: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', got {render_mode!r}")
        self.autoreset_mode = _chosen_mode(autoreset_mode, options.get("autoreset"))
        options["autoreset"] = self.autoreset_mode.name.lower()
        self.sim = make(env, num_envs, **options)
        self.num_envs, self.render_mode, self.tensors = self.sim.num_envs, render_mode, tensors
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": ["rgb_array"],
            "render_fps": self.sim.env.render_fps,
        }

    # The bounds of a batched Box take more memory than the batch, so they wait until someone asks.
    @cached_property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        """`single_observation_space` with a leading axis of rows."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> gymnasium.Space:  # type: ignore[override]
        """`single_action_space` with a leading axis of rows."""
        return batch_space(self.single_action_space, self.num_envs)

    def sample_actions(self) -> Any:
        """Uniformly random legal actions, shaped as `action_space`, which cannot sample under a mask."""
        return self.from_simulator(self.sim.sample_actions())

    def from_simulator(self, actions: ActionDict) -> Any:
        """A Simulator's actions, in the form that `step` takes."""
        raise NotImplementedError

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """A setting or an attribute, once for each row. Raises AttributeError if there is none."""
        return (getattr(self, name),) * self.num_envs

    def set_attr(self, name: str, values: Any) -> None:
        """Change a setting, given one value or a list with the same value for each row.

        Raises AttributeError if it cannot change, and ValueError if the rows' values differ.
        """
        if isinstance(values, list | tuple):
            if len(values) != self.num_envs or any(value != values[0] for value in values):
                raise ValueError(
                    f"all {self.num_envs} rows share {name}, so it takes one value, got {values!r}"
                )
            values = values[0]
        setattr(self, name, values)

    def render(self) -> tuple[Any, ...] | None:
        """With the render mode "rgb_array", each row's world as (height, width, 3) bytes."""
        if not self.render_mode:
            return None
        rows_per_world = self.num_envs // self.sim.num_envs
        frames = map(self.sim.render, range(self.sim.num_envs))
        return tuple(frame for frame in frames for _ in range(rows_per_world))

    def _seed_worlds(self, seed: seeding.Seed) -> seeding.Seed:
        """The simulator's seeds: as in gymnasium, an int seed s gives world i the seed s + i."""
        if not isinstance(seed, int | np.integer):
            return seed
        seeds = seeding.consecutive(seed, self.sim.num_envs)
        super().reset(seed=int(seed))  # seeds `np_random`
        return seeds

    @staticmethod
    def _reset_mask(options: Mapping[str, Any] | None) -> Any:
        """The one option of a reset. Ignoring a misspelling of it would restart every world."""
        if unknown := [key for key in options or () if key != "reset_mask"]:
            raise ValueError(f"reset has no option {unknown[0]!r}; the only one is 'reset_mask'")
        return options["reset_mask"] if options else None


class VectorEnv(BaseVectorEnv):
    """Returns new numpy arrays, or with `tensors=True` new tensors on the simulator's device.

    An environment with a single agent has plain spaces, as gymnasium's own do. Other keywords go to `make`.
    By default `num_envs` is a run file's number, or one, and `autoreset_mode` is next_step.
    """

    def __init__(
        self,
        env: EnvironmentLike,
        num_envs: int | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
        tensors: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(env, num_envs, autoreset_mode, tensors, render_mode, **options)
        self._worlds = Worlds(self.sim, tensors)
        self.single_observation_space = self._worlds.observation_space
        self.single_action_space = self._worlds.action_space
        self._guard_attributes()

    def reset(
        self, *, seed: seeding.Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes, in every world or where the bool (num_envs,) `options["reset_mask"]` is true.

        Returns the observations and the info of all worlds. Any other option raises ValueError.
        """
        mask = self._reset_mask(options)
        return self._worlds.reset(self._seed_worlds(seed), mask)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Returns observations, then rewards, terminated and truncated, each (num_envs,), and the info.

        `actions` are shaped as `action_space`. A wrong shape, type or choice raises ValueError.
        """
        return self._worlds.step(actions)

    def from_simulator(self, actions: ActionDict) -> Any:
        return self._worlds.from_simulator(actions)

    def close_extras(self, **kwargs: Any) -> None:
        """Close the simulator. Gymnasium's `close` calls this."""
        if hasattr(self, "_worlds"):  # gymnasium also closes one whose constructor failed
            self._worlds.close()
