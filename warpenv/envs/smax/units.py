"""The kinds of unit, their state and their actions."""

from typing import NamedTuple

import numpy as np

SIDE = 32.0  # of the square field, in the units of all ranges

MARINE, MARAUDER, STALKER, ZEALOT, ZERGLING, HYDRALISK = range(6)
# By kind:
LETTERS = "mMsZzh"
FULL_HEALTH = np.array([45, 125, 160, 150, 35, 80])
DAMAGE = np.array([9, 10, 13, 8, 5, 12])  # of one shot
RELOAD_SECONDS = np.array([0.61, 1.07, 1.87, 0.86, 0.5, 0.59])
RANGE = np.array([5.0, 6.0, 6.0, 2.0, 2.0, 5.0])
SIGHT = np.array([9.0, 10.0, 10.0, 9.0, 8.0, 9.0])
SPEED = np.array([3.15, 2.25, 4.13, 3.15, 4.13, 3.15])  # a second
RADIUS = np.array([0.375, 0.5625, 0.625, 0.5, 0.375, 0.625])
NUM_KINDS = len(LETTERS)

NORTH, EAST, SOUTH, WEST, STOP, ATTACK = range(6)  # ATTACK + k attacks the k-th unit of the other army


class Units(NamedTuple):
    """The state of both armies. Each array has an entry for every unit, with the allies first."""

    num_allies: int
    kind: np.ndarray
    x: np.ndarray
    y: np.ndarray
    health: np.ndarray  # 0 for the dead
    cooldown: np.ndarray  # seconds until it can fire; below 0 it goes on falling
    action: np.ndarray  # the latest


def heading(action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The direction in which each action moves, as x and y. Each is −1, 0 or 1."""
    east = (action == EAST).astype(float) - (action == WEST)
    north = (action == NORTH).astype(float) - (action == SOUTH)
    return east, north


def targets(action: np.ndarray, num_allies: int) -> np.ndarray:
    """The unit that each attacks, or else itself. Enemies count the allies from the last to the first."""
    unit = np.arange(len(action))
    foe = np.where(unit < num_allies, num_allies + (action - ATTACK), num_allies - 1 - (action - ATTACK))
    return np.where(action >= ATTACK, foe, unit)


def length(dx: float, dy: float) -> float:
    """Of a vector. Firing, seeing and the script all use it, so that they agree to the last bit."""
    return np.sqrt(dx * dx + dy * dy)
