"""The scripted enemy."""

import numpy as np

from warpenv.envs.smax.units import ATTACK, RANGE, SIGHT, Units, length


def scripted_action(units: Units, me: int, goal_x: float, goal_y: float, draw: float) -> int:
    """What the enemy unit `me` does: it attacks if it can, or else chases, or else marches to its goal.

    It attacks its last target while that is in range, and otherwise the nearest ally.
    `draw`, from 0 to below 1, picks which of the allies in sight it chases.
    """
    if units.health[me] <= 0:
        # The reference's corpse believes that it is at (0, 0). Under the older rules it does march.
        return _move_towards(goal_x, goal_y)

    last = units.num_allies - 1  # an enemy counts the allies from this one down
    dx, dy = units.x[last::-1] - units.x[me], units.y[last::-1] - units.y[me]
    distance = np.where(units.health[last::-1] > 0, length(dx, dy), np.inf)
    reach, last_action = RANGE[units.kind[me]], units.action[me]
    if last_action >= ATTACK and distance[last_action - ATTACK] < reach:
        return last_action
    if distance.min() < reach:
        return ATTACK + int(distance.argmin())

    seen_so_far = np.cumsum(distance < SIGHT[units.kind[me]])
    if seen_so_far[-1] > 0:
        chased = (seen_so_far[:-1] <= draw * seen_so_far[-1]).sum()
        return _move_towards(dx[chased], dy[chased])
    return _move_towards(goal_x - units.x[me], goal_y - units.y[me])


def _move_towards(dx: float, dy: float) -> int:
    """The move that gains most along (dx, dy), or the first of those that do."""
    return int(np.array([dy, dx, -dy, -dx]).argmax())  # north, east, south, west
