"""Positions of the warehouse that were worked out by hand."""

import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import picture, put, state
from warpenv.envs.grids.warehouse import (
    DOWN,
    EMPTY,
    FORWARD,
    LEFT,
    REQUESTED,
    RIGHT,
    SHELF,
    STAY,
    TOGGLE_LOAD,
    TURN_LEFT,
    TURN_RIGHT,
    UP,
)
from warpenv.registry import resolve


def position(robots, **settings):
    """Each robot is (x, y, direction). Only the shelf at (2, 8) is requested. The rules run in CPython."""
    sim = warpenv.make("warehouse", autoreset="disabled", interpret=True, num_robots=len(robots), **settings)
    sim.reset(seed=0)
    put(sim, **dict(zip(("x", "y", "direction"), np.transpose(robots), strict=True)))
    sim.data["shelves"].clamp_(max=SHELF)[0, 8, 2] = REQUESTED
    return sim


def play(sim, *actions):
    return sim.step(torch.tensor([actions]))


def cells(sim):
    return list(zip(sim.data["x"][0].tolist(), sim.data["y"][0].tolist(), strict=True))


@pytest.mark.parametrize(
    ("robots", "movers"),
    [
        ([(3, 3, RIGHT), (4, 3, LEFT)], []),
        ([(3, 3, RIGHT), (4, 3, RIGHT)], [0, 1]),
        ([(0, 0, UP), (1, 0, LEFT), (2, 0, LEFT)], []),
        ([(5, 3, LEFT), (3, 3, RIGHT)], [0]),
        ([(5, 3, LEFT), (3, 3, RIGHT), (2, 3, RIGHT)], [1, 2]),
        ([(2, 3, RIGHT), (1, 3, RIGHT), (3, 3, RIGHT), (4, 3, DOWN), (4, 4, LEFT), (3, 4, UP)], [2, 3, 4, 5]),
    ],
    ids=["swap", "following", "queue at a wall", "tie", "longer queue", "ring"],
)
def test_right_of_way(robots, movers):
    sim = position(robots)
    before = cells(sim)
    play(sim, *[FORWARD] * len(robots))
    assert [i for i, cell in enumerate(cells(sim)) if cell != before[i]] == movers


@pytest.mark.parametrize(
    ("reward_type", "at_the_goal", "back"),
    [("individual", [1, 0], [0, 0]), ("global", [1, 1], [0, 0]), ("two_stage", [0.5, 0], [0.5, 0])],
)
def test_a_round_trip(reward_type, at_the_goal, back):
    sim = position([(2, 8, UP), (9, 0, UP)], reward_type=reward_type)
    shelves = sim.data["shelves"][0]

    def drive(*actions):
        *early, last = (play(sim, action, STAY).reward["robots"][0].tolist() for action in actions)
        assert not np.any(early)
        return last

    drive(TOGGLE_LOAD, FORWARD)
    assert cells(sim)[0] == (2, 8)  # a standing shelf is in the way
    drive(TURN_RIGHT, FORWARD, TOGGLE_LOAD)
    assert sim.data["loaded"][0, 0] and shelves[8, 2] == EMPTY and shelves[8, 3] == REQUESTED
    assert drive(FORWARD, TURN_RIGHT, FORWARD, FORWARD) == at_the_goal
    assert shelves[10, 4] == SHELF and (shelves == REQUESTED).sum() == 1
    assert drive(TURN_LEFT, TURN_LEFT, FORWARD, FORWARD, TURN_LEFT, FORWARD, FORWARD, TOGGLE_LOAD) == back
    assert not sim.data["loaded"].any() and ((shelves > 0).numpy() == ~sim.env.corridor).all()


def test_observation_and_mask():
    step = position([(2, 9, LEFT), (3, 10, DOWN)], masked=True).observe()
    nothing, own, other = [0, 1, 0, 0, 0, 0, 0], [1, 0, 0, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0, 0]
    shelf, requested = [0, 1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 1, 1]
    around = [*shelf, *requested, *nothing * 2, *own, *nothing * 3, *other]
    assert step.obs["robots"][0, 0].tolist() == [2, 9, 0, 0, 0, 1, 0, 1, *around]
    assert step.action_mask["robots"][0].int().tolist() == [[1, 1, 1, 1, 0], [1, 0, 1, 1, 0]]


@pytest.mark.parametrize("limit", ["episode_length", "max_inactivity_steps"])
def test_limits_terminate(limit):
    sim = position([(0, 0, UP)], **{limit: 3})
    steps = [play(sim, STAY) for _ in range(3)]
    assert [bool(step.terminated) for step in steps] == [False, False, True] and not steps[-1].truncated


def test_compiled_rules_play_as_python_does(device):
    compiled, python = warpenv.make("warehouse", 4, device), warpenv.make("warehouse", 4, interpret=True)
    compiled.reset(seed=0), python.reset(seed=0)
    for _ in range(60):
        actions = python.sample_actions()
        assert torch.equal(compiled.step(actions).obs["robots"].cpu(), python.step(actions).obs["robots"])
    np.testing.assert_equal(state(compiled), state(python))
    assert (python.data["shelves"] > 0).sum((1, 2)).tolist() == [32] * 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "tiny"}, "no task 'tiny'; the tasks are tiny-2ag, .*small-4ag-hard"),
        ({"shelf_columns": 2}, "must be odd"),
        ({"num_robots": 111}, "111 robots do not fit"),
        ({"num_requests": 32}, "below the number of shelves, which is 32"),
        ({"reward_type": "team"}, "two_stage"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        resolve("warehouse", **settings)


def test_the_picture_shows_the_request():
    sim = position([(0, 0, UP)])
    red, green, _ = picture(sim).transpose(2, 0, 1)
    rows, columns = np.nonzero(green > 2 * red + 50)
    assert np.allclose(np.array([np.median(columns), np.median(rows)]) * 11.5 / 512, (2.75, 8.75), atol=0.1)
