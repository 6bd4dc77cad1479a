"""The picture of a kitchen. Row 0 is at the top, so a cell is drawn at (column, −row)."""

from collections.abc import Mapping

import numpy as np

from warpenv.envs.canvas import BLUE, GREEN, GREY, INK, ORANGE, Canvas, Point, along
from warpenv.envs.overcooked import things

LONGER_SIDE = 512  # pixels
FLOOR, WOOD, LINES, BROTH, SCREEN = "#f5f5f0", "#c9a97c", "#b39468", "#8a4b1f", "#dfe9f7"
CHEF_COLOURS = BLUE, ORANGE, "#8353b8", "#1c9aa6"
INGREDIENT_COLOURS = (
    *("#f2c511", "#1f7a33", "#d6302b", "#9b4fd1", "#29b6d8"),
    *("#f58fc2", "#a6d83a", "#1b3c9c", "#f07f13", "#6b6b6b"),
)


def draw_kitchen(stations: np.ndarray, data: Mapping[str, np.ndarray]) -> np.ndarray:
    """One replica as (height, width, 3) bytes."""
    rows, columns = stations.shape
    scale = LONGER_SIDE // max(rows, columns)
    canvas = Canvas(columns * scale, rows * scale, columns, ((columns - 1) / 2, -(rows - 1) / 2))
    recipe = int(data.get("recipe", things.NOTHING))
    for (row, column), station in np.ndenumerate(stations):
        centre = column, -row
        _draw_station(canvas, centre, int(station), int(data["timer"][row, column]), recipe)
        _draw_item(canvas, centre, int(data["item"][row, column]), 0.3)
    for i, (row, column, direction) in enumerate(
        zip(data["row"], data["column"], data["direction"], strict=True)
    ):
        colour = CHEF_COLOURS[i % len(CHEF_COLOURS)]
        hand = column + 0.3 * things.COLUMN_STEP[direction], -row - 0.3 * things.ROW_STEP[direction]
        canvas.disc((column, -row), 0.3, colour)
        canvas.rod((column, -row), hand, 0.22, colour)
        _draw_item(canvas, hand, int(data["held"][i]), 0.21)
    return canvas.pixels()


def _draw_station(canvas: Canvas, centre: Point, station: int, timer: int, recipe: int) -> None:
    x, y = centre
    canvas.square(centre, 1, FLOOR if station == things.FLOOR else LINES)
    if station != things.FLOOR:
        canvas.square(centre, 0.96, GREEN if station == things.SERVING else WOOD)
    if station == things.POT:
        canvas.disc(centre, 0.38, INK)
        if timer:
            canvas.text((x + 0.34, y - 0.37), str(timer), 0.22, INK)
    elif station == things.INDICATOR or (station == things.BUTTON and timer):
        canvas.square(centre, 0.7, SCREEN)
        _draw_item(canvas, centre, recipe, 0.3)
    elif station == things.BUTTON:
        canvas.square(centre, 0.7, SCREEN)
        canvas.text(centre, "?", 0.5, INK)
    elif station >= things.PLATE_PILE:
        item = (
            things.PLATE if station == things.PLATE_PILE else things.ingredient(station - things.FIRST_PILE)
        )
        for right, up in (-1, 1), (1, 1), (-1, -1), (1, -1), (0, 0):
            _draw_item(canvas, (x + 0.21 * right, y + 0.21 * up), item, 0.22)


def _draw_item(canvas: Canvas, centre: Point, item: int, radius: float) -> None:
    if item & things.PLATE:
        canvas.disc(centre, radius, "white")
        canvas.ring(centre, radius, GREY)
    if item & things.COOKED:
        canvas.disc(centre, 0.82 * radius, BROTH)
    colours = [
        each for kind, each in enumerate(INGREDIENT_COLOURS) for _ in range(things.count_in(item, kind))
    ]
    for k, colour in enumerate(colours):
        is_alone = len(colours) == 1
        spot = centre if is_alone else along(centre, 2 * np.pi * k / len(colours), 0.42 * radius)
        canvas.disc(spot, (0.55 if is_alone else 0.32) * radius, colour)
