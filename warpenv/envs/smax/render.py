"""The picture of a battle."""

from collections.abc import Mapping

import numpy as np

from warpenv.envs.canvas import BLUE, GREEN, GREY, ORANGE, Canvas
from warpenv.envs.smax.units import FULL_HEALTH, LETTERS, RADIUS, SIDE, targets

PIXELS = 640
MARGIN, BAR_LENGTH, BAR_THICKNESS = 0.5, 1.1, 0.14  # in the field's units
FLOOR, CORPSE = (245, 245, 240), (222, 222, 216)


def draw_battle(data: Mapping[str, np.ndarray], num_allies: int) -> np.ndarray:
    """One replica as (height, width, 3) bytes.

    Allies are blue, enemies orange and corpses grey. A unit has its kind's letter, a bar for its health and a
    line to its target.
    """
    centre = SIDE / 2, SIDE / 2
    canvas = Canvas(PIXELS, PIXELS, SIDE + 2 * MARGIN, centre)
    canvas.square(centre, SIDE + 4 * canvas.pixel_size, GREY)
    canvas.square(centre, SIDE, FLOOR)
    places, kinds, health = list(zip(data["x"], data["y"], strict=True)), data["kind"], data["health"]
    colours = [BLUE if unit < num_allies else ORANGE for unit in range(len(places))]
    living = np.flatnonzero(health > 0)
    for unit in np.flatnonzero(health <= 0):
        canvas.disc(places[unit], RADIUS[kinds[unit]], CORPSE)
    for unit, target in zip(living, targets(data["action"], num_allies)[living], strict=True):
        canvas.line((places[unit], places[target]), canvas.pixel_size, colours[unit])
    for unit in living:
        canvas.disc(places[unit], RADIUS[kinds[unit]], colours[unit])
        canvas.text(places[unit], LETTERS[kinds[unit]], 0.65, "white")
    for unit in living:
        (x, y), kind = places[unit], kinds[unit]
        left, height = x - BAR_LENGTH / 2, y + RADIUS[kind] + BAR_THICKNESS
        for share, colour in ((1, GREY), (health[unit] / FULL_HEALTH[kind], GREEN)):
            canvas.line(((left, height), (left + share * BAR_LENGTH, height)), BAR_THICKNESS, colour)
    return canvas.pixels()
