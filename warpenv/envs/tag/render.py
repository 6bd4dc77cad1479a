"""Pictures of the two games. x runs to the right and y upwards."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

SIDE, MARGIN = 512, 16  # pixels
BACKGROUND, FLOOR, LINES = (255, 255, 255), (245, 245, 240), (205, 205, 200)
TAGGER, RUNNER, TAGGED = (213, 94, 0), (0, 114, 178), (170, 170, 170)


class _Arena:
    """A canvas on which the square from `low` to `high` fills all but the margin."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.scale = low, (SIDE - 2 * MARGIN) / (high - low)
        self.image = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
        self.pen = ImageDraw.Draw(self.image)
        self.pen.rectangle((MARGIN, MARGIN, SIDE - MARGIN, SIDE - MARGIN), fill=FLOOR, outline=LINES)

    def pixel(self, x: float, y: float) -> tuple[float, float]:
        return MARGIN + (x - self.low) * self.scale, SIDE - MARGIN - (y - self.low) * self.scale

    def around(self, x: float, y: float, radius: float) -> tuple[float, float, float, float]:
        column, row = self.pixel(x, y)
        return column - radius, row - radius, column + radius, row + radius


def draw_gridworld(data: Mapping[str, np.ndarray]) -> np.ndarray:
    """Taggers are squares and the runner is a disc."""
    low, high = -0.5, int(data["grid_length"]) + 0.5
    arena = _Arena(low, high)
    if arena.scale >= 4:  # closer lines would fill the floor
        for edge in np.arange(low, high).tolist():
            arena.pen.line([arena.pixel(edge, low), arena.pixel(edge, high)], LINES)
            arena.pen.line([arena.pixel(low, edge), arena.pixel(high, edge)], LINES)
    *taggers, runner = zip(data["x"].tolist(), data["y"].tolist(), strict=True)
    radius = max(3, 0.4 * arena.scale)
    for x, y in taggers:
        arena.pen.rectangle(arena.around(x, y, radius), TAGGER)
    arena.pen.ellipse(arena.around(*runner, radius), RUNNER)
    return np.array(arena.image)


def draw_continuous(data: Mapping[str, np.ndarray], num_taggers: int) -> np.ndarray:
    """Agents are discs with a line for their heading, and a ring shows a tagger's reach."""
    length = float(data["grid_length"])
    arena = _Arena(0, length)
    radius = float(np.clip(50 / np.sqrt(len(data["x"])), 1, 6))
    reach = float(data["tagging_distance"]) * length * arena.scale
    for x, y in zip(data["x"][data["in_game"] == 0], data["y"][data["in_game"] == 0], strict=True):
        arena.pen.ellipse(arena.around(x, y, radius / 2), TAGGED)
    for i in np.flatnonzero(data["in_game"])[::-1]:  # taggers last, on top
        x, y, direction = (float(data[name][i]) for name in ("x", "y", "direction"))
        colour, nose = TAGGER if i < num_taggers else RUNNER, 2 * radius / arena.scale
        tip = arena.pixel(x + nose * np.cos(direction), y + nose * np.sin(direction))
        arena.pen.line([arena.pixel(x, y), tip], colour)
        arena.pen.ellipse(arena.around(x, y, radius), colour)
        if i < num_taggers:
            arena.pen.ellipse(arena.around(x, y, reach), outline=colour)
    return np.array(arena.image)
