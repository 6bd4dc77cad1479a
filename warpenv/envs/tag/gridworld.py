"""Taggers chase one runner on a grid."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from warpenv import Compiled, Environment, Group, Size, Spec, State
from warpenv.envs.tag.render import draw_gridworld
from warpenv.schema import Continuous, Discrete

if TYPE_CHECKING:
    from warpenv.policies import FixedPolicy


class TagGridWorld(Environment):
    """The group `taggers` moves a cell a step, until one reaches the runner's cell."""

    num_taggers: Size = 10
    grid_length: Annotated[int, Field(ge=1, lt=2**15)] = 10  # squared distances fit 32 bits
    episode_length: PositiveInt = 100
    use_full_observation: Compiled[bool] = True
    wall_hit_penalty: NonNegativeFloat = 0.1
    tag_reward_for_tagger: NonNegativeFloat = 10.0
    tag_penalty_for_runner: NonNegativeFloat = 2.0
    step_cost_for_tagger: NonNegativeFloat = 0.01
    starting_location_x: tuple[int, ...] | None = None
    starting_location_y: tuple[int, ...] | None = None
    scatter_taggers: bool = False

    def declare(self) -> Spec:
        sees = Continuous(4 * (self.num_taggers + 1) + 1 if self.use_full_observation else 6)
        sizes = {"taggers": self.num_taggers, "runners": 1}
        return Spec(
            source="tag_gridworld.cu",
            groups={name: Group(size, sees, Discrete(5), bounds=(0, 1)) for name, size in sizes.items()},
            fields={axis: State(int, "everyone", pool=[self._start(axis)]) for axis in "xy"},
            metrics=["tags"],
        )

    def _start(self, axis: str) -> tuple[int, ...]:
        name = f"starting_location_{axis}"
        cells = getattr(self, name)
        if cells is None:
            return (self.grid_length // 2,) * self.num_taggers + (0,)
        if self.scatter_taggers:
            raise ValueError(f"give {name} or scatter_taggers, not both")
        if len(cells) != self.num_taggers + 1 or min(cells) < 0 or max(cells) > self.grid_length:
            raise ValueError(f"{name} needs {self.num_taggers + 1} cells from 0 to {self.grid_length}")
        return cells

    def fixed_policies(self, data: Path | None = None) -> Mapping[str, "FixedPolicy"]:
        from warpenv.envs.tag.scripts import gridworld_policy
        from warpenv.policies import FixedPolicy

        return {"scripted": FixedPolicy(gridworld_policy)}

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        return draw_gridworld(data)
