"""Positions of foraging that were worked out by hand."""

import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import picture, put, state
from warpenv.envs.grids.foraging import EAST, LOAD, NORTH, SOUTH, STAY, WEST
from warpenv.registry import resolve


def position(players, foods, **settings):
    """Each player and food is (row, column, level). The rules run in CPython, which needs no build."""
    sizes = {"num_players": len(players), "num_foods": len(foods)}
    sim = warpenv.make("foraging", autoreset="disabled", interpret=True, **sizes, **settings)
    sim.reset(seed=0)
    put(sim, **dict(zip(("row", "column", "level"), np.transpose(players), strict=True)))
    put(sim, **dict(zip(("food_row", "food_column", "food_level"), np.transpose(foods), strict=True)))
    put(sim, total_food=sum(level for *_, level in foods))
    return sim


def play(sim, *actions):
    return sim.step(torch.tensor([actions]))


@pytest.mark.parametrize(
    ("cells", "actions", "after"),
    [
        ([(0, 0), (3, 4)], (NORTH, SOUTH), [(0, 0), (3, 4)]),
        ([(0, 0), (0, 1)], (EAST, WEST), [(0, 1), (0, 0)]),
        ([(0, 0), (0, 2)], (EAST, WEST), [(0, 0), (0, 2)]),
        ([(0, 0), (0, 1)], (EAST, LOAD), [(0, 0), (0, 1)]),
        ([(0, 0), (0, 1), (0, 2)], (EAST, EAST, STAY), [(0, 1), (0, 1), (0, 2)]),
    ],
    ids=["edge and food", "swap", "contested", "occupied", "following one who is blocked"],
)
def test_moves(cells, actions, after):
    sim = position([(*cell, 1) for cell in cells], [(4, 4, 2)])
    play(sim, *actions)
    assert list(zip(sim.data["row"][0].tolist(), sim.data["column"][0].tolist(), strict=True)) == after


def test_a_food_needs_enough_levels_and_is_shared_by_level():
    sim = position([(1, 2, 1), (2, 1, 2)], [(2, 2, 3), (5, 5, 1)], penalty=0.25)
    assert play(sim, STAY, LOAD).reward["players"].tolist() == [[0, -0.25]]
    step = play(sim, LOAD, LOAD)
    assert step.reward["players"].tolist() == [[0.25, 0.5]] and not step.terminated
    assert step.obs["players"][0, 1].tolist() == [5, 5, 1, -1, -1, 0, 2, 1, 2, 1, 2, 1]
    assert play(sim, LOAD, LOAD).reward["players"].tolist() == [[0, 0]]
    put(sim, row=[5, 0], column=[4, 0])
    step = play(sim, LOAD, STAY)
    assert step.terminated and step.episode["foods"] == 2 and step.reward["players"].tolist() == [[0.25, 0]]


def test_at_the_edge_players_are_seen_further_than_food():
    sim = position([(0, 0, 1), (4, 3, 2), (5, 0, 1)], [(1, 3, 2), (2, 1, 3)], sight=2, masked=True)
    step = sim.observe()
    assert step.obs["players"][0, 0].tolist() == [2, 1, 3, -1, -1, 0, 0, 0, 1, 4, 3, 2, -1, -1, 0]
    assert step.obs["players"][0, 1].tolist() == [0, 0, 3, -1, -1, 0, 2, 2, 2, -1, -1, 0, -1, -1, 0]
    assert step.action_mask["players"][0, 0].tolist() == [True, False, True, False, True, False]


def test_the_older_rule_keeps_food_below_the_sum_of_levels():
    for reach in (True, False):
        sim = warpenv.make("foraging", 60, interpret=True, task="10x10-3p-3f", reach_max_food_level=reach)
        sim.reset(seed=0)
        room = sim.data["level"].sum(1, keepdim=True) - sim.data["food_level"]
        assert room.min() == (0 if reach else 1) and sim.data["food_level"].min() == 1


def test_compiled_rules_play_as_python_does_and_terminate_at_the_limit(device):
    compiled, python = warpenv.make("foraging", 8, device), warpenv.make("foraging", 8, interpret=True)
    compiled.reset(seed=0), python.reset(seed=0)
    for _ in range(50):
        actions = python.sample_actions()
        step, expected = compiled.step(actions), python.step(actions)
        assert torch.equal(step.obs["players"].cpu(), expected.obs["players"])
    np.testing.assert_equal(state(compiled), state(python))
    assert step.terminated.all() and not step.truncated.any()


def test_a_task_can_be_changed_under_the_settings_that_were_given():
    env = resolve(resolve("foraging", num_foods=1), task="15x15-4p-5f")
    assert env.game[:5] == (15, 15, 4, 1, False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "8x8"}, "no task '8x8'; the tasks are 8x8-2p-2f-coop, .*15x15-4p-5f"),
        ({"rows": 2}, "at least 3"),
        ({"num_players": 65}, "65 players do not fit"),
        ({"num_foods": 10**6}, "num_foods"),
        ({"min_player_level": 3}, "above max_player_level"),
        ({"min_food_level": 3}, "min_food_level"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        resolve("foraging", **settings)


def test_the_picture_shows_food_until_it_is_eaten():
    sim = position([(1, 2, 2)], [(2, 2, 1)])

    def is_green():
        red, green, _ = picture(sim)[165, 148]  # in the cell (2, 2), beside its number
        return green > 2 * red

    assert is_green()
    play(sim, LOAD)
    assert not is_green()
