"""What units see and may do, and the world state."""

from typing import Any

import numpy as np

from warpenv.envs.smax import units as kinds
from warpenv.envs.smax.units import ATTACK, NUM_KINDS, SIDE, STOP, Units, heading, length
from warpenv.schema import And, Array, Continuous

OTHER_VALUES, OWN_VALUES = 7, 4  # each is followed by a one-hot of the unit's kind
ONE_HOTS = np.eye(NUM_KINDS)


def observation_schema(num_units: int) -> And:
    """One unit's: 13 values for each other unit, and 10 for itself."""
    others = Array(Continuous(OTHER_VALUES + NUM_KINDS), num_units - 1)
    return And({"others": others, "own": Continuous(OWN_VALUES + NUM_KINDS)})


def world_state_schema(num_units: int) -> And:
    """10 values for each unit, then every unit's army, then every unit's kind."""
    each = Array(Continuous(OWN_VALUES + NUM_KINDS), num_units)
    return And({"units": each, "army": Continuous(num_units), "kind": Continuous(num_units)})


def show_army(army: Any, units: Units, is_enemy: bool, see_enemy_actions: bool, is_scaled: bool) -> None:
    """Write the observations and masks of a group. Unless `is_scaled`, attacks and cooldowns are raw."""
    count, first = len(units.kind), units.num_allies if is_enemy else 0
    health = units.health / kinds.FULL_HEALTH[units.kind]
    east, north = heading(units.action)
    attack, cooldown = np.where(units.action >= ATTACK, units.action, 0.0), units.cooldown
    if is_scaled:
        foes = np.where(np.arange(count) < units.num_allies, count - units.num_allies, units.num_allies)
        attack /= STOP + foes  # the highest choice
        cooldown = np.clip(cooldown / kinds.RELOAD_SECONDS[units.kind], 0, 1)
    sight, reach = kinds.SIGHT[units.kind], kinds.RANGE[units.kind]

    # A unit lists its comrades, without itself, and then its foes. An enemy counts both from the last.
    comrades = len(army) - 1
    for index, slot in np.ndindex(len(army), count - 1):
        me, is_foe = first + index, slot >= comrades
        rank = count - 2 - slot if is_enemy else slot  # among the other units
        other = rank + int(rank >= me)
        dx, dy = units.x[other] - units.x[me], units.y[other] - units.y[me]
        distance, both_live = length(dx, dy), min(health[me], health[other]) > 0
        if is_foe:
            army[index].mask[ATTACK + slot - comrades] = both_live & (distance < reach[me])
        if both_live & (distance < sight[me]):
            seen = army[index].obs.others[slot]
            seen[:3] = health[other], dx / sight[me], dy / sight[me]
            if see_enemy_actions or not is_foe:
                seen[3:6] = east[other], north[other], attack[other]
            seen[6] = cooldown[other]
            seen[OTHER_VALUES:] = ONE_HOTS[units.kind[other]]

    for agent in army:
        me = first + agent.index
        if health[me] > 0:
            agent.obs.own[:OWN_VALUES] = health[me], units.x[me] / SIDE, units.y[me] / SIDE, cooldown[me]
            agent.obs.own[OWN_VALUES:] = ONE_HOTS[units.kind[me]]


def show_world(state: Any, units: Units) -> None:
    """Write the world state, in which places and cooldowns are raw."""
    for unit in range(len(units.kind)):
        kind, shown = units.kind[unit], state.units[unit]
        if units.health[unit] > 0:
            health = units.health[unit] / kinds.FULL_HEALTH[kind]
            shown[:OWN_VALUES] = health, units.x[unit], units.y[unit], units.cooldown[unit]
            shown[OWN_VALUES:] = ONE_HOTS[kind]
    state.army = np.where(np.arange(len(units.kind)) < units.num_allies, 0.0, 1.0)
    state.kind = units.kind
