"""A scripted cook, and names for the rules that fire in a step. Both read one replica's fields."""

from functools import cache

import numpy as np
from scipy.sparse.csgraph import shortest_path

from warpenv.envs.overcooked import things
from warpenv.envs.overcooked.kitchen import INTERACT
from warpenv.envs.overcooked.things import COOKED, NOTHING, PLATE

STEPS = np.transpose([things.ROW_STEP, things.COLUMN_STEP])
STATIONS = "floor", "counter", "serving", "pot", "indicator", "button", "plates", "pile"
BASELINE = {"agent_view_size": 2, "negative_rewards": True}  # the settings of JaxMARL's own training
BASELINE |= {"sample_recipe_on_delivery": True, "random_agent_positions": True}
CROWDED = {"layout": "W0PLW\nBAA 1\nRAA P\nW2XWW", "random_reset": True, "episode_length": 100}
CROWDED |= {"start_cooking_interaction": True, "indicate_successful_delivery": True}
CROWDED |= {"negative_rewards": True, "op_ingredient_permutations": (0, 1, 2)}


def size_of(soup):
    return sum(things.count_in(soup, kind) for kind in range(10))


@cache
def distances(env):
    """(rows, columns, rows, columns): the steps between two cells, over the floor."""
    stations = env.plan.stations
    cells = np.argwhere(np.ones_like(stations))
    beside = abs(cells[:, None] - cells).sum(axis=2) == 1
    return shortest_path(beside & (stations == things.FLOOR).reshape(-1, 1)).reshape(stations.shape * 2)


def errands(env, fields, held, rng):
    """Masks of the cells that a chef would like to use, the best first."""
    stations, item, timer = env.plan.stations, fields["item"], fields["timer"]
    pots, counters = stations == things.POT, stations == things.COUNTER
    has_begun = pots & ((timer > 0) | (item & COOKED > 0))
    if held & COOKED:
        yield stations == things.SERVING
    elif held:
        yield has_begun if held == PLATE else pots & ~has_begun & (size_of(item) < 3)
    else:
        yield pots & ~has_begun & (size_of(item) == 3)
        if has_begun.any():
            yield (stations == things.PLATE_PILE) | (counters & (item & PLATE > 0))
        recipe = fields.get("recipe", 3 * things.ingredient(0))
        wanted = [kind for kind in range(env.num_ingredients) if things.count_in(recipe, kind)]
        yield stations == things.FIRST_PILE + rng.choice(wanted)
        yield counters & (item != NOTHING)
    yield counters & (item == NOTHING)


def cook(env, fields, rng):
    """Each chef's choice. It errs at times, which also frees chefs who block each other."""
    actions = rng.integers(6, size=len(fields["row"]))
    for i in np.flatnonzero(rng.random(len(actions)) < 0.8):
        here = np.array([fields["row"][i], fields["column"][i]])
        away = distances(env)[*here]
        for wanted in errands(env, fields, fields["held"][i], rng):
            if (wanted & np.isfinite(away)).any():
                goal = np.unravel_index(np.where(wanted, away, np.inf).argmin(), away.shape)
                direction = np.argmin([distances(env)[*(here + step)][goal] for step in STEPS])
                is_there = away[goal] == 1 and direction == fields["direction"][i]
                actions[i] = INTERACT if is_there else env.moves.index(direction)
                break
    return actions


def replica_of(data, replica):
    return {name: value[replica] for name, value in data.items() if value.ndim}


def random_or_scripted(env, data, rng):
    """A quarter of the replicas play at random."""
    actions = rng.integers(6, size=data["row"].shape)
    for replica in range(len(actions) // 4, len(actions)):
        actions[replica] = cook(env, replica_of(data, replica), rng)
    return actions


def kind_of(item):
    return "dish" if item & COOKED else "plate" if item == PLATE else "ingredient" if item else "nothing"


def rules_fired(env, before, actions, after, shaped):
    """What happened in one step, judged from the fields before and after it."""
    stations = env.plan.stations
    old, new = ([*zip(each["row"], each["column"], strict=True)] for each in (before, after))
    ahead = [tuple(cell + STEPS[direction]) for cell, direction in zip(old, after["direction"], strict=True)]
    for i, (action, cell) in enumerate(zip(actions, ahead, strict=True)):
        other = old.index(cell) if cell in old else None
        if action < 4 and stations[cell] != things.FLOOR:
            yield "turn at a station"
        elif action < 4 and other is None:
            yield "walk" if new[i] == cell else "contested cell"
        elif action < 4 and new[i] == cell:
            yield "follow"
        elif action < 4 and actions[other] < 4 and stations[ahead[other]] == things.FLOOR:
            yield "swap" if ahead[other] == old[i] else "follow one who is stopped"
        elif action < 4:
            yield "bump"
        elif action == INTERACT:
            station = STATIONS[min(stations[cell], things.FIRST_PILE)]
            held, now_held = kind_of(before["held"][i]), kind_of(after["held"][i])
            outcome = f"{held} to {now_held}" if held != now_held else f"keep {held}"
            if station == "pot" and after["timer"][cell] > before["timer"][cell]:
                outcome += ", and light"
            yield f"{station}: {outcome}" + (", with a bonus" if shaped[i] else "")
            if any(actions[k] == INTERACT and ahead[k] == cell for k in range(i)):
                yield "two use one cell"
    if (before["timer"][stations == things.POT] == 1).any():
        yield "soup is ready"
    if before.get("recipe") != after.get("recipe"):
        yield "new recipe"
