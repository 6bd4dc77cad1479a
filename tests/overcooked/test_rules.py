"""Positions of both versions that were worked out by hand, and the compiled rules against CPython."""

import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import picture, put, state
from tests.overcooked.playing import BASELINE, CROWDED, random_or_scripted
from warpenv.envs.overcooked import v1
from warpenv.envs.overcooked.kitchen import INTERACT, STAY
from warpenv.envs.overcooked.things import COOKED, DISH, DOWN, LEFT, NOTHING, PLATE, RIGHT, UP, ingredient
from warpenv.envs.overcooked.v1 import ONION, SOUP

LEEK = ingredient(1)
BETWEEN_THEM = "WWXWW\n0APA1\nB W B\nWLWRW"  # the chefs are on either side of the pot


def kitchen(name, cells, directions, held=NOTHING, **settings):
    """The rules run in CPython, which needs no build."""
    sim = warpenv.make(name, autoreset="disabled", interpret=True, **settings)
    sim.reset(seed=0)
    rows, columns = np.transpose(cells)
    put(sim, row=rows, column=columns, direction=directions, held=held)
    return sim


def play(sim, *actions):
    return sim.step(torch.tensor([actions]))


def paid(step):
    return step.reward["chefs"][0].tolist(), step.shaped_reward["chefs"][0].tolist()


def lit(obs):
    """The channels of one cell that are not zero."""
    return {channel: value for channel, value in enumerate(obs.tolist()) if value}


@pytest.mark.parametrize(
    ("cells", "actions", "after"),
    [
        ([(1, 1), (2, 3)], (UP, LEFT), [(1, 1), (2, 2)]),
        ([(1, 1), (1, 3)], (RIGHT, LEFT), [(1, 1), (1, 3)]),
        ([(1, 1), (1, 2)], (RIGHT, LEFT), [(1, 1), (1, 2)]),
        ([(1, 1), (1, 2)], (RIGHT, RIGHT), [(1, 2), (1, 3)]),
        ([(1, 1), (1, 2)], (RIGHT, UP), [(1, 1), (1, 2)]),
    ],
    ids=["counter", "contested", "swap", "follow", "follow one who is blocked"],
)
def test_a_move_always_turns_the_chef(cells, actions, after):
    sim = kitchen("overcooked", cells, DOWN)
    play(sim, *actions)
    assert list(zip(sim.data["row"][0].tolist(), sim.data["column"][0].tolist(), strict=True)) == after
    assert tuple(sim.data["direction"][0].tolist()) == actions


def test_a_whole_queue_stops_with_its_head():
    sim = kitchen("overcooked_v2", [(1, 1), (1, 2), (1, 3), (1, 4)], UP, layout="WWPWWWW\nOAAAA X\nWWBWWWW")
    right = 0  # the second version has its own order of moves
    play(sim, right, right, right, STAY)
    assert sim.data["column"][0].tolist() == [1, 2, 3, 4]
    play(sim, right, right, right, right)
    assert sim.data["column"][0].tolist() == [2, 3, 4, 5]


def test_a_soup_from_the_third_onion_to_its_delivery():
    sim = kitchen("overcooked", [(1, 2), (2, 1)], [UP, DOWN], [ONION, NOTHING])
    sim.data["item"][0, 0, 2] = 2 * ONION
    assert lit(sim.observe().obs["chefs"][0, 0, 0, 2]) == {v1.POTS: 1, v1.ONIONS_IN_POT: 2}
    step = play(sim, INTERACT, INTERACT)
    assert paid(step) == ([0, 0], [3, 3]) and sim.data["held"][0].tolist() == [NOTHING, PLATE]
    assert lit(step.obs["chefs"][0, 1, 0, 2]) == {v1.POTS: 1, v1.ONIONS_IN_SOUP: 3, v1.TIME_LEFT: 19}
    for actions in [(RIGHT, UP), (STAY, RIGHT), (STAY, UP), *[(STAY, INTERACT)] * 16]:
        step = play(sim, *actions)
        assert paid(step) == ([0, 0], [0, 0])
    assert lit(step.obs["chefs"][0, 1, 0, 2]) == {v1.POTS: 1, v1.ONIONS_IN_SOUP: 3, v1.SOUP_READY: 1}
    step = play(sim, STAY, INTERACT)
    assert paid(step) == ([0, 0], [0, 5])
    assert lit(step.obs["chefs"][0, 1, 1, 2]) == {0: 1, 2 + UP: 1, v1.ONIONS_IN_SOUP: 3, v1.SOUP_READY: 1}
    assert lit(step.obs["chefs"][0, 0, 1, 2]) == {1: 1, 6 + UP: 1, v1.ONIONS_IN_SOUP: 3, v1.SOUP_READY: 1}
    *_, step = (play(sim, STAY, action) for action in (DOWN, RIGHT, DOWN, INTERACT))
    assert paid(step) == ([20, 20], [0, 0]) and step.episode["deliveries"] == 1


def test_an_item_passes_over_a_counter_in_one_step_only_to_the_later_chef():
    for giver, left_there in (0, NOTHING), (1, SOUP):
        sim = kitchen("overcooked", [(2, 1), (2, 3)], [RIGHT, LEFT], layout="forced_coord")
        sim.data["held"][0, giver] = SOUP
        step = play(sim, INTERACT, INTERACT)
        assert sim.data["held"][0].tolist() == [NOTHING, SOUP - left_there]
        on_counter = {v1.ONIONS_IN_SOUP: 3, v1.SOUP_READY: 1} if left_there else {v1.EMPTY_COUNTERS: 1}
        assert lit(step.obs["chefs"][0, 0, 2, 2]) == on_counter


@pytest.mark.parametrize(("name", "bonuses"), [("overcooked", [3, 0]), ("overcooked_v2", [3, 3])])
def test_two_plates_at_once_for_one_pot(name, bonuses):
    for on_counter, expected in (NOTHING, bonuses), (PLATE, [0, 0]):
        sim = kitchen(name, [(3, 3), (3, 5)], DOWN, layout="asymm_advantages")
        sim.data["item"][0, 2, 4], sim.data["item"][0, 0, 0] = ONION, on_counter
        assert paid(play(sim, INTERACT, INTERACT)) == ([0, 0], expected)


def test_the_last_39_steps_are_urgent_and_the_limit_terminates():
    sim = kitchen("overcooked", [(1, 1), (1, 3)], UP, episode_length=41)
    steps = [play(sim, STAY, STAY) for _ in range(41)]
    assert [step.obs["chefs"][..., v1.URGENCY].sum() for step in steps] == [0] + [40] * 40
    assert [step.terminated.item() for step in steps] == [False] * 40 + [True] and not steps[-1].truncated


@pytest.mark.parametrize(("negative_rewards", "cost"), [(False, 0), (True, 20)])
def test_only_the_recipes_dish_pays(negative_rewards, cost):
    settings = {"negative_rewards": negative_rewards, "indicate_successful_delivery": True}
    sim = kitchen("overcooked_v2", [(2, 3), (1, 1)], DOWN, layout="cramped_room_v2", **settings)
    put(sim, recipe=2 * LEEK + ONION)
    for soup, reward in (LEEK + 2 * ONION, -cost), (2 * LEEK + ONION, 20):
        sim.data["held"][0, 0] = soup + DISH
        step = play(sim, INTERACT, STAY)
        assert paid(step) == ([reward] * 2, [0, 0]) and sim.data["held"][0, 0] == NOTHING
        assert step.obs["chefs"][0, 1, 3, 3, -1] == (reward > 0)
    assert step.episode["deliveries"] == step.episode["wrong_deliveries"] == 1


def test_a_pot_that_is_lit_by_hand_and_bonuses_only_for_the_recipe():
    settings = {"layout": BETWEEN_THEM, "start_cooking_interaction": True}
    sim = kitchen("overcooked_v2", [(1, 1), (1, 3)], [RIGHT, LEFT], [ONION, LEEK], **settings)
    put(sim, recipe=2 * ONION + LEEK)
    sim.data["item"][0, 1, 2] = LEEK
    assert paid(play(sim, INTERACT, INTERACT)) == ([0, 0], [3, 0]) and not sim.data["timer"].any()
    assert paid(play(sim, INTERACT, STAY)) == ([0, 0], [0, 0]) and sim.data["timer"][0, 1, 2] == 19
    sim.data["item"][0, 1, 2], sim.data["timer"][0, 1, 2] = 2 * ONION + LEEK, 0
    assert paid(play(sim, INTERACT, INTERACT)) == ([0, 0], [5, 0])


def test_the_button_costs_five_and_shows_the_recipe_for_nine_steps():
    sim = kitchen("overcooked_v2", [(2, 1), (1, 3)], DOWN, layout=BETWEEN_THEM, agent_view_size=1)
    put(sim, recipe=2 * ONION + LEEK)
    steps = [play(sim, action, STAY) for action in [INTERACT] + [STAY] * 9]
    assert paid(steps[0]) == ([-5, -5], [0, 0])
    button, recipe = {22: 1}, {32: 2, 33: 1}
    assert [lit(step.obs["chefs"][0, 0, 2, 1]) for step in steps] == [button | recipe] * 9 + [button]
    assert not steps[0].obs["chefs"][0, 1, ..., 30:34].any()  # it is out of the other's sight


def test_each_chef_sees_the_ingredients_in_its_own_order():
    settings = {"layout": BETWEEN_THEM, "op_ingredient_permutations": (0, 1)}
    sim = kitchen("overcooked_v2", [(1, 1), (1, 3)], UP, **settings)
    put(sim, shown_kind=[[0, 1], [1, 0]])
    sim.data["item"][0, 1, 2] = 2 * ONION + LEEK + COOKED
    obs = sim.observe().obs["chefs"][0]
    assert [lit(each[1, 2]) for each in obs] == [{20: 1, 27: 1, 28: 2, 29: 1}, {20: 1, 27: 1, 28: 1, 29: 2}]
    assert [lit(each[1, 0]) for each in obs] == [{24: 1}, {25: 1}]


def test_the_picture_shows_a_chef_and_what_lies_on_a_counter():
    sim = kitchen("overcooked", [(1, 1), (1, 3)], UP)
    before = picture(sim)
    sim.data["item"][0, 2, 0], sim.data["row"][0, 0] = ONION, 2
    changed = (picture(sim) != before).any(axis=2).reshape(4, 102, 5, 102).any(axis=(1, 3))
    assert np.argwhere(changed).tolist() == [[1, 1], [2, 0], [2, 1]]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("overcooked", {}),
        pytest.param("overcooked", {"layout": "coord_ring", "random_reset": True}, marks=pytest.mark.slow),
        pytest.param(
            "overcooked_v2", {"layout": "grounded_coord_simple", **BASELINE}, marks=pytest.mark.slow
        ),
        pytest.param("overcooked_v2", CROWDED, marks=pytest.mark.slow),
    ],
)
def test_the_compiled_rules_play_as_cpython_does(name, settings, back_end):
    settings = {**settings, "episode_length": 90}
    sims = warpenv.make(name, 4, back_end, **settings), warpenv.make(name, 4, interpret=True, **settings)
    rng, bonuses = np.random.default_rng(0), set()
    steps = [sim.reset(seed=0) for sim in sims]
    for _ in range(100):
        np.testing.assert_equal(state(sims[0]), state(sims[1]))
        for part in ("obs", "reward", "shaped_reward"):
            np.testing.assert_array_equal(*(getattr(step, part)["chefs"].cpu() for step in steps))
        bonuses.update(steps[1].shaped_reward["chefs"].flatten().tolist())
        actions = torch.from_numpy(random_or_scripted(sims[1].env, state(sims[1]), rng))
        steps = [sim.step(actions.to(sim.device)) for sim in sims]
    assert bonuses == {0, 3, 5}
