"""Half a second of battle: units fire, move, die and push each other apart, in eight substeps."""

import numpy as np

from warpenv.envs.smax import units as kinds
from warpenv.envs.smax.units import ATTACK, SIDE, Units, heading, length, targets

SUBSTEPS, SUBSTEP_SECONDS = 8, 1 / 16
SOFTENING = 1e-6  # the reference adds this to a distance before it divides by it


def fight(units: Units, jitter: np.ndarray, walls_cause_death: bool, corpses_collide: bool) -> None:
    """Play each unit's action for a step, and write the outcome into `units`.

    `jitter` is added to the reload time of each that fires. None reloads soon enough to fire twice in a step.
    """
    count, target = len(units.kind), targets(units.action, units.num_allies)
    east, north = heading(units.action)
    stride = kinds.SPEED[units.kind] * SUBSTEP_SECONDS
    reach = np.where(units.action >= ATTACK, kinds.RANGE[units.kind], 0.0)
    shot, reload = kinds.DAMAGE[units.kind], kinds.RELOAD_SECONDS[units.kind] + jitter
    radius = kinds.RADIUS[units.kind]

    # A GPU keeps these copies in its fast memory.
    x, y, health, cooldown = units.x.copy(), units.y.copy(), units.health.copy(), units.cooldown.copy()
    moved_x, moved_y, damage = np.zeros(count), np.zeros(count), np.zeros(count, int)
    for _ in range(SUBSTEPS):
        for unit in range(count):
            foe = target[unit]
            is_ready = reach[unit] > 0 and cooldown[unit] <= 0 and health[unit] > 0
            if is_ready and health[foe] > 0 and length(x[foe] - x[unit], y[foe] - y[unit]) < reach[unit]:
                damage[foe] += shot[unit]
                cooldown[unit] = reload[unit]
            else:
                cooldown[unit] -= SUBSTEP_SECONDS

        for unit in range(count):
            pace = stride[unit] * (corpses_collide or health[unit] > 0)
            to_x, to_y = _on_field(x[unit] + east[unit] * pace), _on_field(y[unit] + north[unit] * pace)
            moved_x[unit], moved_y[unit] = to_x, to_y
            at_wall = min(to_x, to_y) <= 0 or max(to_x, to_y) >= SIDE
            health[unit] = 0 if at_wall and walls_cause_death else max(health[unit] - damage[unit], 0)
            radius[unit] = radius[unit] if corpses_collide or health[unit] > 0 else np.nan
            damage[unit] = 0

        separate(moved_x, moved_y, radius, x, y)
    units.x[:], units.y[:], units.health[:], units.cooldown[:] = x, y, health, cooldown


def _on_field(coordinate: float) -> float:
    return min(max(coordinate, 0), SIDE)


def separate(x: np.ndarray, y: np.ndarray, radius: np.ndarray, new_x: np.ndarray, new_y: np.ndarray) -> None:
    """Write where each unit is once it has given way, by half of the overlap, to all that it overlaps.

    A radius of NaN overlaps nothing.
    """
    for unit in range(len(x)):
        push_x = push_y = 0.0
        for other in range(len(x)):
            dx, dy = x[unit] - x[other], y[unit] - y[other]
            touching = radius[unit] + radius[other]  # the distance at which they touch
            if dx * dx + dy * dy < touching * touching and other != unit:
                overlap = touching / (length(dx, dy) + SOFTENING) - 1  # as a share of the distance
                push_x += dx * overlap
                push_y += dy * overlap
        new_x[unit], new_y[unit] = x[unit] + push_x / 2, y[unit] + push_y / 2
