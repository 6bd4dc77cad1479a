"""Cover every landmark without colliding, as mpe2's simple_spread."""

from collections.abc import Mapping

import numpy as np
from pydantic import PositiveFloat

from warpenv import Scratch, Size, Spec
from warpenv.envs.canvas import BLUE, GREY
from warpenv.envs.mpe.particles import FIELDS, Share, SolidParticles, draw_bodies, pairs


class MpeSpread(SolidParticles):
    """The group `agents` shares a reward for being near every landmark."""

    num_agents: Size = 3  # and as many landmarks
    local_ratio: Share = 0.5
    agent_radius: PositiveFloat = 0.15
    acceleration: float = 5.0
    cover_radius: PositiveFloat = 0.1

    def declare(self) -> Spec:
        count = self.num_agents
        return Spec(
            source="mpe_spread.cu",
            groups={"agents": self.group(count, count, count - 1, messages=pairs(count - 1))},
            fields={**FIELDS, "gap": Scratch(float, count)},
            sizes={"num_bodies": 2 * count},
        )

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        count = self.num_agents
        kinds = [(count, data["agent_radius"], BLUE), (count, data["cover_radius"] / 2, GREY)]
        return draw_bodies(data["position"], kinds)
