"""Pictures of the two games. Row 0 is at the top, so a cell is drawn at (column, −row)."""

from collections.abc import Iterable, Mapping

import numpy as np

from warpenv.envs.canvas import BLUE, GREEN, GREY, INK, ORANGE, Canvas

LONGER_SIDE = 512  # pixels
FLOOR, LINES = (245, 245, 240), (205, 205, 200)


def _board(rows: int, columns: int) -> Canvas:
    """A canvas with a square for each cell, and a margin of a quarter of a cell."""
    width, height = columns + 0.5, rows + 0.5
    scale = LONGER_SIDE / max(width, height)
    centre = (columns - 1) / 2, -(rows - 1) / 2
    canvas = Canvas(round(width * scale), round(height * scale), width, centre)
    for row, column in np.ndindex(rows, columns):
        canvas.square((column, -row), 1 + canvas.pixel_size, LINES)
        canvas.square((column, -row), 1 - canvas.pixel_size, FLOOR)
    return canvas


def draw_foraging(data: Mapping[str, np.ndarray], rows: int, columns: int) -> np.ndarray:
    """One replica as (height, width, 3) bytes: green foods and blue players, each with its level."""
    canvas = _board(rows, columns)
    for row, column, level in zip(data["food_row"], data["food_column"], data["food_level"], strict=True):
        if level > 0:
            canvas.square((column, -row), 0.76, GREEN)
            canvas.text((column, -row), str(level), 0.5, "white")
    for row, column, level in zip(data["row"], data["column"], data["level"], strict=True):
        canvas.disc((column, -row), 0.4, BLUE)
        canvas.text((column, -row), str(level), 0.5, "white")
    return canvas.pixels()


def draw_warehouse(
    data: Mapping[str, np.ndarray],
    heading: tuple[np.ndarray, np.ndarray],
    requested: np.ndarray,
    goals: Iterable[tuple[int, int]],
) -> np.ndarray:
    """One replica as (height, width, 3) bytes. `heading` is each robot's step in x and in y.

    Goals are black, and shelves grey or, if requested, green. Robots are blue or, if loaded, orange.
    """
    canvas = _board(*requested.shape)
    for x, y in goals:
        canvas.square((x, -y), 1, INK)
    for y, x in np.argwhere(data["shelves"]):
        canvas.square((x, -y), 0.84, GREEN if requested[y, x] else GREY)
    for x, y, loaded, step_x, step_y in zip(data["x"], data["y"], data["loaded"], *heading, strict=True):
        canvas.disc((x, -y), 0.33, ORANGE if loaded else BLUE)
        canvas.rod((x, -y), (x + 0.26 * step_x, -y - 0.26 * step_y), 0.09, "white")
    return canvas.pixels()
