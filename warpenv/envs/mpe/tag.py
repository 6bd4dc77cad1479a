"""Slow adversaries chase quick agents among obstacles, as mpe2's simple_tag."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field, PositiveFloat

from warpenv import Compiled, Scratch, Size, Spec
from warpenv.envs.canvas import GREEN, GREY, ORANGE
from warpenv.envs.mpe.particles import FIELDS, SolidParticles, draw_bodies, pairs


class MpeTag(SolidParticles):
    """The group `adversaries` is rewarded for touching the group `agents`."""

    num_adversaries: Size = 3
    num_good: Size = 1
    num_obstacles: Compiled[int] = Field(2, ge=0)
    adversary_radius: PositiveFloat = 0.075
    adversary_acceleration: float = 3.0
    adversary_max_speed: PositiveFloat = 1.0
    agent_radius: PositiveFloat = 0.05
    agent_acceleration: float = 4.0
    agent_max_speed: PositiveFloat = 1.3
    obstacle_radius: PositiveFloat = 0.2
    tag_reward: float = 10.0

    def declare(self) -> Spec:
        good, obstacles, others = self.num_good, self.num_obstacles, self.num_adversaries + self.num_good - 1
        return Spec(
            source="mpe_tag.cu",
            groups={
                "adversaries": self.group(
                    self.num_adversaries, obstacles, others, agent_velocities=pairs(good)
                ),
                "agents": self.group(good, obstacles, others, agent_velocities=pairs(good - 1)),
            },
            fields={**FIELDS, "tags": Scratch(int, "agents")},
            sizes={"num_bodies": self.num_adversaries + good + obstacles},
        )

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        kinds = [
            (self.num_adversaries, data["adversary_radius"], ORANGE),
            (self.num_good, data["agent_radius"], GREEN),
            (self.num_obstacles, data["obstacle_radius"], GREY),
        ]
        return draw_bodies(data["position"], kinds)
