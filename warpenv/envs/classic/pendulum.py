"""Swing a rod upright with a weak motor, as gymnasium's Pendulum-v1."""

from collections.abc import Mapping

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from warpenv import Environment, Group, Spec, State
from warpenv.envs.canvas import INK, ORANGE, Canvas, along
from warpenv.schema import Continuous, Ranges

MAX_TORQUE = 2.0


class Pendulum(Environment):
    """Choose a torque to bring the rod upright and keep it there."""

    max_episode_steps: PositiveInt | None = 200
    g: float = 10.0  # gravity, under gymnasium's keyword
    mass: PositiveFloat = 1.0
    length: PositiveFloat = 1.0
    max_speed: PositiveFloat = 8.0
    seconds_per_step: PositiveFloat = 0.05

    def declare(self) -> Spec:
        high = np.array([1, 1, max(self.max_speed, 1)])  # an episode starts at a speed of up to 1
        return Spec(
            source="pendulum.cu",
            groups={"agent": Group(1, Continuous(3), Ranges(-MAX_TORQUE, MAX_TORQUE), bounds=(-high, high))},
            fields={"angle": State(float), "angular_velocity": State(float)},
        )

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        canvas = Canvas(500, 500, span=2.6)  # in rod lengths
        canvas.rod((0, 0), along((0, 0), float(data["angle"]), 1), 0.12, ORANGE)
        canvas.disc((0, 0), 0.035, INK)
        return canvas.pixels()
