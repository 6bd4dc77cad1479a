"""Pictures of the two games. x runs to the right and y upwards."""

from collections.abc import Mapping

import numpy as np

from warpenv.envs.canvas import Canvas

SIDE, MARGIN = 512, 16  # pixels
FLOOR, LINES = (245, 245, 240), (205, 205, 200)
TAGGER, RUNNER, TAGGED = (213, 94, 0), (0, 114, 178), (170, 170, 170)


def _floor(low: float, high: float) -> Canvas:
    """A canvas on which the square from `low` to `high` fills all but the margin."""
    width, middle = high - low, (low + high) / 2
    canvas = Canvas(SIDE, SIDE, span=width * SIDE / (SIDE - 2 * MARGIN), centre=(middle, middle))
    canvas.square((middle, middle), width + 2 * canvas.pixel_size, LINES)
    canvas.square((middle, middle), width, FLOOR)
    return canvas


def draw_gridworld(data: Mapping[str, np.ndarray]) -> np.ndarray:
    """One replica as (512, 512, 3) bytes. Taggers are squares and the runner is a disc."""
    low, high = -0.5, int(data["grid_length"]) + 0.5
    canvas = _floor(low, high)
    pixel = canvas.pixel_size
    if 4 * pixel <= 1:  # closer lines would fill the floor
        for edge in np.arange(low, high).tolist():
            canvas.line([(edge, low), (edge, high)], pixel, LINES)
            canvas.line([(low, edge), (high, edge)], pixel, LINES)
    *taggers, runner = zip(data["x"].tolist(), data["y"].tolist(), strict=True)
    radius = max(3 * pixel, 0.4)
    for tagger in taggers:
        canvas.square(tagger, 2 * radius, TAGGER)
    canvas.disc(runner, radius, RUNNER)
    return canvas.pixels()


def draw_continuous(data: Mapping[str, np.ndarray], num_taggers: int) -> np.ndarray:
    """One replica as (512, 512, 3) bytes. A line shows an agent's heading, and a ring a tagger's reach."""
    length = float(data["grid_length"])
    canvas = _floor(0, length)
    pixel = canvas.pixel_size
    radius = float(np.clip(50 / np.sqrt(len(data["x"])), 1, 6)) * pixel
    reach = float(data["tagging_distance"]) * length
    places = list(zip(data["x"].tolist(), data["y"].tolist(), strict=True))
    for agent in np.flatnonzero(data["in_game"] == 0):
        canvas.disc(places[agent], radius / 2, TAGGED)
    for agent in np.flatnonzero(data["in_game"])[::-1]:  # taggers last, on top
        (x, y), direction = places[agent], float(data["direction"][agent])
        colour = TAGGER if agent < num_taggers else RUNNER
        nose = x + 2 * radius * np.cos(direction), y + 2 * radius * np.sin(direction)
        canvas.line([(x, y), nose], pixel, colour)
        canvas.disc((x, y), radius, colour)
        if agent < num_taggers:
            canvas.ring((x, y), reach, colour)
    return canvas.pixels()
