"""Where units start. Each function takes the rules' `self.random`, and gives every unit's x and y."""

from typing import Any

import numpy as np

from warpenv.envs.smax.maps import Armies
from warpenv.envs.smax.units import SIDE

CENTRE = SIDE / 2
SCATTER = 2.0  # of a unit from its squad's place, along each axis
CORNER_X, CORNER_Y = np.array([0, 0, SIDE, SIDE]), np.array([0, SIDE, 0, SIDE])

Places = tuple[np.ndarray, np.ndarray]


def facing(random: Any, armies: Armies) -> Places:
    """The allies are in the middle of the western half, and the enemies in that of the eastern."""
    is_ally = np.arange(armies.num_units) < armies.num_allies
    return _scattered(random, np.where(is_ally, SIDE / 4, 3 * SIDE / 4), np.full(armies.num_units, CENTRE))


def reflected(random: Any, armies: Armies) -> Places:
    """The allies are anywhere in the western half, and as many enemies are their mirror image."""
    x = random.uniform(0, CENTRE, size=armies.num_allies)
    y = random.uniform(0, SIDE, size=armies.num_allies)
    return np.concatenate([x, SIDE - x]), np.concatenate([y, y])


def surrounded(random: Any, armies: Armies) -> Places:
    """Either army is at the centre. The other is in up to four squads, one on the way to each corner."""
    is_ally = np.arange(armies.num_units) < armies.num_allies
    is_inside = is_ally == random.bernoulli(0.5)
    share_of_way = random.uniform(size=len(CORNER_X))
    squad = random.integer(len(CORNER_X), size=armies.num_units)
    outwards = np.where(is_inside, 0.0, share_of_way[squad])
    x = CENTRE + outwards * (CORNER_X[squad] - CENTRE)
    y = CENTRE + outwards * (CORNER_Y[squad] - CENTRE)
    return _scattered(random, x, y)


def _scattered(random: Any, x: np.ndarray, y: np.ndarray) -> Places:
    noise = random.uniform(-SCATTER, SCATTER, size=(2, len(x)))
    return x + noise[0], y + noise[1]
