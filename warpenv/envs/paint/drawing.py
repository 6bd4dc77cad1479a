"""A picture of a game of Paint."""

from collections.abc import Mapping

import numpy as np

from warpenv.envs.paint.board import MAX_LAYERS, Board

PIXELS = 16  # along a cell's side
_FLOOR, _WALL, _POWERUP, _HILL = (245, 243, 238), (60, 60, 66), (30, 160, 70), (225, 180, 30)
_PLAYERS = np.array([(40, 100, 220), (225, 90, 40)])


def draw(board: Board, data: Mapping[str, np.ndarray]) -> np.ndarray:
    """Paint as tints, hills as frames in their holder's colour, beacons as diamonds and players as discs."""

    def grid(cells: np.ndarray) -> np.ndarray:
        return cells[: board.walls.size].reshape(board.shape)

    paint = grid(data["paint"])
    strength = np.where(paint == 0, 0, 0.15 + 0.55 * np.abs(paint) / MAX_LAYERS)[..., None]
    colour = (1 - strength) * _FLOOR + strength * _PLAYERS[(paint < 0).astype(int)]
    colour[board.walls] = _WALL
    picture = np.tile(colour[:, :, None, None], (1, 1, PIXELS, PIXELS, 1))  # (rows, cols, y, x, channel)
    y, x = np.abs(np.mgrid[:PIXELS, :PIXELS] - (PIXELS - 1) / 2) / PIXELS

    def stamp(cells: np.ndarray, shape: np.ndarray, ink: tuple[int, ...] | np.ndarray) -> None:
        picture[cells[:, :, None, None] & shape] = ink

    holder = np.append(0, data["holder"])[board.hills]
    for sign, ink in ((0, _HILL), (1, _PLAYERS[0]), (-1, _PLAYERS[1])):
        stamp((board.hills > 0) & (holder == sign), np.maximum(x, y) > 0.4, ink)
    cell = np.arange(board.walls.size)
    for player, ink in enumerate(_PLAYERS):
        word, bit = np.divmod(cell, 32)
        has_beacon = (data["beacon_bits"][player][word] >> bit) & 1
        stamp(grid(has_beacon == 1), x + y < 0.45, ink / 2)
    stamp(grid(data["powerup"]), (np.minimum(x, y) < 0.08) & (np.maximum(x, y) < 0.25), _POWERUP)
    for player, ink in enumerate(_PLAYERS):
        stamp(grid(cell == data["position"][player]), np.hypot(x, y) < 0.36, (0, 0, 0))
        stamp(grid(cell == data["position"][player]), np.hypot(x, y) < 0.28, ink)
    return picture.swapaxes(1, 2).reshape(board.shape[0] * PIXELS, -1, 3).astype(np.uint8)
