"""Foraging, step for step against lbforaging 2.0.0."""

from collections import Counter

import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import assert_same_distribution, state
from tests.trained import trained_player
from warpenv.envs.grids.foraging import EAST, LOAD, NORTH, SOUTH, TASKS, WEST

pytestmark = pytest.mark.reference

STEPS = {NORTH: (-1, 0), SOUTH: (1, 0), WEST: (0, -1), EAST: (0, 1)}
CROWDED = {"task": "2s-10x10-3p-3f", "rows": 6, "columns": 7, "num_players": 6, "num_foods": 5, "sight": 1}
CROWDED |= {"max_player_level": 3, "penalty": 0.1}
RULES = [
    "into the edge",
    "into a food",
    "contested cell",
    "swap",
    "shared cell",
    "load beside nothing",
    "too weak",
    "loaded alone",
    "loaded together",
    "cleared",
    "time limit",
    "unseen food",
    "unseen player",
    "seen beyond sight",
]


def reference_of(settings):
    """A task as its name spells it out, so that the table of tasks is tested too."""
    from lbforaging.foraging.environment import ForagingEnv

    size, players, foods, *coop = settings["task"].removeprefix("2s-").split("-")
    side = int(size.split("x")[0])
    return ForagingEnv(
        players=settings.get("num_players", int(players[:-1])),
        min_player_level=settings.get("min_player_level", 1),
        max_player_level=settings.get("max_player_level", 2),
        min_food_level=settings.get("min_food_level", 1),
        max_food_level=settings.get("max_food_level"),
        field_size=(settings.get("rows", side), settings.get("columns", side)),
        max_num_food=settings.get("num_foods", int(foods[:-1])),
        sight=settings.get("sight", 2 if settings["task"].startswith("2s") else side),
        max_episode_steps=50,
        force_coop=bool(coop),
        normalize_reward=settings.get("normalize_reward", True),
        penalty=settings.get("penalty", 0.0),
    )


def copy_start(data, replica, reference):
    reference.field[:] = 0
    for row, column, level in zip(
        *(data[f"food_{name}"][replica] for name in ("row", "column", "level")), strict=True
    ):
        reference.field[row, column] += level
    for i, player in enumerate(reference.players):
        cell = int(data["row"][replica, i]), int(data["column"][replica, i])
        player.setup(cell, int(data["level"][replica, i]), reference.field.shape)
    reference._food_spawned, reference.current_step = reference.field.sum(), 0
    reference._gen_valid_moves()


def choose(reference, rng, scripted):
    """At random, or mostly towards the first food, so that players crowd round it and load."""
    foods = np.argwhere(reference.field)
    actions = rng.integers(6, size=len(reference.players))
    for i, player in enumerate(reference.players):
        if scripted and len(foods) and rng.random() < 0.8:
            gap = foods[0] - player.position
            nearer = [move for move, step in STEPS.items() if gap @ step > 0]
            actions[i] = LOAD if abs(gap).sum() == 1 else rng.choice(nearer)
    return actions


def step_and_count(reference, actions, fired):
    """Step the reference, and count from its own state the rules that fire."""
    before, field = [player.position for player in reference.players], reference.field.copy()
    valid = [{each.value for each in reference._valid_actions[player]} for player in reference.players]
    obs, rewards, done, _, _ = reference.step(actions.tolist())
    after = [player.position for player in reference.players]
    for i, action in enumerate(actions):
        if action in STEPS and action not in valid[i]:
            row, column = np.add(before[i], STEPS[action])
            inside = 0 <= row < field.shape[0] and 0 <= column < field.shape[1]
            fired["into a food" if inside else "into the edge"] += 1
        fired["contested cell"] += action in STEPS and action in valid[i] and before[i] == after[i]
        fired["swap"] += before[i] != after[i] and (after[i], before[i]) in zip(before, after, strict=True)
        fired["load beside nothing"] += action == LOAD and action not in valid[i]
        fired["too weak"] += action == LOAD and action in valid[i] and rewards[i] <= 0
        foods, players = np.split(obs[i].reshape(-1, 3), [reference.max_num_food])
        fired["unseen food"] += np.count_nonzero(foods[:, 2]) < np.count_nonzero(reference.field)
        fired["unseen player"] += not players[:, 2].all()
        seen = players[players[:, 2] > 0, :2]
        fired["seen beyond sight"] += abs(seen - seen[0]).max() > reference.sight
    fired["shared cell"] += len(set(after)) < len(after)
    paid, eaten = np.count_nonzero(np.array(rewards) > 0), np.count_nonzero(field != reference.field)
    fired["loaded together" if paid > eaten else "loaded alone"] += eaten > 0
    fired["time limit" if reference.field.any() else "cleared"] += done
    return obs, rewards, done


def play(settings, episodes, fired, player=None, **keywords):
    """Whole episodes from the same starts, with no resynchronising. Odd replicas are scripted by default."""
    sim = warpenv.make("foraging", episodes, "cpu", "next_step", **settings, **keywords)
    step, rng = sim.reset(seed=0), np.random.default_rng(0)
    playing = {replica: reference_of(settings) for replica in range(episodes)}
    for replica, reference in playing.items():
        copy_start(state(sim), replica, reference)
        np.testing.assert_array_equal(step.obs["players"][replica], reference._make_gym_obs())
    while playing:
        actions = np.zeros(step.reward["players"].shape, np.int64)
        for replica, reference in playing.items():
            actions[replica] = choose(reference, rng, scripted=replica % 2)
        if player:
            actions = player(step)["players"].numpy()
        step, data = sim.step(torch.from_numpy(actions)), state(sim)
        for replica, reference in list(playing.items()):
            obs, rewards, done = step_and_count(reference, actions[replica], fired)
            cells = list(zip(data["row"][replica], data["column"][replica], strict=True))
            assert cells == [player.position for player in reference.players]
            assert data["food_level"][replica].sum() == reference.field.sum()
            np.testing.assert_array_equal(step.obs["players"][replica], obs)
            np.testing.assert_allclose(step.reward["players"][replica], rewards, atol=1e-6)  # float32
            assert step.terminated[replica] == done and not step.truncated[replica]
            if sim.env.masked:
                valid = [[each.value for each in choices] for choices in reference._valid_actions.values()]
                assert [
                    row.nonzero()[0].tolist() for row in step.action_mask["players"][replica].numpy()
                ] == valid
            if done:
                del playing[replica]


def test_every_rule_fires_and_agrees():
    fired = Counter()
    play({"task": "8x8-2p-2f-coop"}, 40, fired)
    play(CROWDED, 40, fired)
    assert [rule for rule in RULES if fired[rule] < 10] == [], fired


def test_trained_play_agrees():
    settings, fired = {"task": "10x10-3p-3f"}, Counter()
    play(settings, 40, fired, trained_player("foraging", 3_000_000, **settings))
    assert fired["cleared"] >= 10 and fired["loaded together"] >= 10, fired


@pytest.mark.parametrize("task", TASKS)
def test_each_task_agrees(task):
    play({"task": task}, 2, Counter(), interpret=True)


def test_masks_are_the_valid_actions():
    play({"task": "2s-10x10-3p-3f", "normalize_reward": False}, 16, Counter(), masked=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "8x8-2p-2f-coop"},
        CROWDED,
        {"task": "8x8-2p-2f-coop", "min_player_level": 2, "max_player_level": 4, "max_food_level": 5},
    ],
    ids=["coop", "crowded", "levels"],
)
def test_starts_have_the_same_distribution(settings):
    count, reference = 600 if settings is CROWDED else 2000, reference_of(settings)
    sim = warpenv.make("foraging", count, "cpu", **settings)
    sim.reset(seed=0)
    ours, theirs, data = [], [], state(sim)

    def outcome():
        first, last = reference.players[0], reference.players[-1]
        foods = np.argwhere(reference.field)
        level = reference.field[tuple(foods[0])] if len(foods) else 0
        shared = len({player.position for player in reference.players}) < len(reference.players)
        on_food = any(reference.field[player.position] for player in reference.players)
        gap = abs(foods[0] - foods[1]).sum() if len(foods) > 1 else 0
        marginals = *first.position, *last.position, *foods[-1], (first.level, last.level)
        return *marginals, level, len(foods), min(gap, 6), shared, on_food

    reference.reset(seed=0)
    for replica in range(count):
        copy_start(data, replica, reference)
        ours.append(outcome())
        for player in reference.players:
            player.position = None  # or else new players avoid the cells of the old
        reference.reset()
        theirs.append(outcome())
    for our, their in zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        assert_same_distribution(our, their)
