"""Swing up two links with a motor only at the elbow (Sutton, 1996), as gymnasium's Acrobot-v1."""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from warpenv import Environment, Group, Spec, State
from warpenv.envs.canvas import BLUE, GREEN, INK, ORANGE, Canvas, along
from warpenv.schema import Continuous, Discrete


class Acrobot(Environment):
    """Turn the elbow's motor either way, or not at all, to raise the tip."""

    render_fps = 15

    max_episode_steps: PositiveInt | None = 500
    gravity: float = 9.8
    link_mass: PositiveFloat = 1.0
    link_length: PositiveFloat = 1.0
    link_inertia: PositiveFloat = 1.0
    torque: float = 1.0
    seconds_per_step: PositiveFloat = 0.2
    max_shoulder_speed: PositiveFloat = 4 * math.pi
    max_elbow_speed: PositiveFloat = 9 * math.pi
    goal_height: float = 1.0  # of the tip above the shoulder, in link lengths

    def declare(self) -> Spec:
        high = np.array([1, 1, 1, 1, self.max_shoulder_speed, self.max_elbow_speed])
        return Spec(
            source="acrobot.cu",
            groups={"agent": Group(1, Continuous(6), Discrete(3), bounds=(-high, high))},
            fields={
                name: State(float) for name in ("shoulder", "elbow", "shoulder_velocity", "elbow_velocity")
            },
        )

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        upper, goal = math.pi + float(data["shoulder"]), float(data["goal_height"])
        elbow = along((0, 0), upper, 1)
        canvas = Canvas(500, 500, span=4.6)  # in link lengths
        canvas.line([(-2.3, goal), (2.3, goal)], 0.02, GREEN)
        canvas.rod((0, 0), elbow, 0.16, BLUE)
        canvas.rod(elbow, along(elbow, upper + float(data["elbow"]), 1), 0.16, ORANGE)
        for joint in ((0, 0), elbow):
            canvas.disc(joint, 0.05, INK)
        return canvas.pixels()
