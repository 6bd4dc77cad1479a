"""The picture of one replica: the map, and beside it the workers' accounts and the tax rates."""

import colorsys
from collections.abc import Mapping

import numpy as np

from warpenv.envs.canvas import BLUE, GREEN, GREY, INK, ORANGE, Canvas, Colour
from warpenv.envs.economy.layouts import STONE, STONE_SOURCE, WATER, WOOD, WOOD_SOURCE
from warpenv.envs.economy.world import FIRST_WORKER

# The map fills a square of side 1 whose top left corner is at (0, 0), and the panel is to its right.
PIXELS, PANEL, BORDER, FONT = 480, 0.6, 0.02, 0.033
GROUND = (245, 242, 230)
TILES = {WATER: "#a8d4ee", STONE_SOURCE: "#dcdcdc", WOOD_SOURCE: "#cfe6c8"}
GOODS = {STONE: "#70747c", WOOD: GREEN}
COLOURS = "#8e5bbf", BLUE, "#c23b55", ORANGE  # of four workers, from the least skilled up


def draw_economy(data: Mapping[str, np.ndarray], margin: int) -> np.ndarray:
    """(height, width, 3) bytes. A worker is a disc, and its houses are squares of its colour."""
    width, height = 1 + PANEL + 2 * BORDER, 1 + 2 * BORDER
    canvas = Canvas(round(width * PIXELS), round(height * PIXELS), width, ((1 + PANEL) / 2, -0.5))
    by_skill = np.argsort(data["build_payment"], kind="stable")
    colours = [_colour(rank, len(by_skill)) for rank in np.argsort(by_skill)]
    _draw_map(canvas, data, margin, colours)
    _draw_accounts(canvas, data, by_skill[::-1], colours)
    _draw_rates(canvas, data["rates"])
    canvas.text((1 + PANEL / 2, -0.025), f"step {data['t']}", FONT, INK)
    return canvas.pixels()


def _colour(rank: int, count: int) -> Colour:
    if count <= len(COLOURS):
        return COLOURS[rank - count]
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(rank / count, 0.75, 0.8))
    return red, green, blue


def _draw_map(canvas: Canvas, data: Mapping[str, np.ndarray], margin: int, colours: list[Colour]) -> None:
    cells, owners = (data[name][margin:-margin, margin:-margin] for name in ("cells", "owners"))
    side = 1 / max(cells.shape)

    def centre(row: int, column: int) -> tuple[float, float]:
        return (column + 0.5) * side, -(row + 0.5) * side

    for (row, column), flags in np.ndenumerate(cells):
        tile = next((colour for flag, colour in TILES.items() if flags & flag), GROUND)
        canvas.square(centre(row, column), side, tile)
    for flag, colour in GOODS.items():
        for row, column in np.argwhere(cells & flag):
            canvas.disc(centre(row, column), 0.25 * side, colour)
    for row, column in np.argwhere(owners):
        canvas.square(centre(row, column), 0.6 * side, colours[owners[row, column] - FIRST_WORKER])
    for row, column, own_colour in zip(data["row"], data["column"], colours, strict=True):
        canvas.disc(centre(row, column), 0.52 * side, INK)
        canvas.disc(centre(row, column), 0.4 * side, own_colour)


def _draw_accounts(
    canvas: Canvas, data: Mapping[str, np.ndarray], workers: np.ndarray, colours: list[Colour]
) -> None:
    columns = {
        "pay": data["build_payment"],
        "coin": data["coin"] + data["escrow"],
        "built": data["built"],
        "bought": data["bought"].sum(axis=1),
        "sold": data["sold"].sum(axis=1),
    }
    pitch = min(0.08, 0.5 / len(workers))
    lines = -0.11 - pitch * np.arange(1, len(workers) + 1)
    for y, worker in zip(lines, workers, strict=True):
        canvas.disc((1.045, y), min(0.018, 0.4 * pitch), colours[worker])
    for x, (title, values) in zip(np.linspace(1.115, 1.555, len(columns)), columns.items(), strict=True):
        canvas.text((x, -0.11), title, FONT, INK)
        for y, worker in zip(lines, workers, strict=True):
            canvas.text((x, y), f"{values[worker]:.0f}", min(FONT, pitch), INK)


def _draw_rates(canvas: Canvas, rates: np.ndarray) -> None:
    floor, tallest, pitch = -0.95, 0.25, (PANEL - 0.06) / len(rates)
    canvas.text((1 + PANEL / 2, floor + tallest + 0.04), "tax rate by bracket, %", FONT, INK)
    canvas.line([(1.04, floor), (1 + PANEL - 0.02, floor)], 0.003, INK)
    for bracket, rate in enumerate(rates):
        x = 1.04 + (bracket + 0.5) * pitch
        if rate > 0:
            canvas.line([(x, floor), (x, floor + tallest * rate)], 0.8 * pitch, GREY)
        canvas.text((x, floor - 0.03), f"{100 * rate:.0f}", min(FONT, pitch / 2), INK)
