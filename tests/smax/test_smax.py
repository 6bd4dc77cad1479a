"""Positions of SMAX that were worked out by hand."""

import numpy as np
import pytest
import torch
from pettingzoo.test import api_test, parallel_api_test

import warpenv
from tests.grids.comparing import picture, put, state
from warpenv.adapters.pettingzoo import AECEnv, ParallelEnv
from warpenv.envs.smax.maps import MAPS
from warpenv.envs.smax.physics import SUBSTEP_SECONDS, SUBSTEPS
from warpenv.envs.smax.units import (
    ATTACK,
    EAST,
    MARINE,
    NORTH,
    RELOAD_SECONDS,
    SOUTH,
    STALKER,
    STOP,
    WEST,
    ZEALOT,
)
from warpenv.registry import resolve

FIELDS = "kind", "health", "cooldown", "action", "goal_x", "goal_y", "t"
OUT_OF_SIGHT = [(1, 1), (1, 31), (1, 16), (31, 1), (31, 31), (31, 16)]


def position(places, two_sided=True, **fields_and_settings):
    """Three marines a side. `places` moves some, by number. CPython runs the rules, so there is no build."""
    fields = {name: fields_and_settings.pop(name) for name in list(fields_and_settings) if name in FIELDS}
    sim = warpenv.make(
        "smax", map="3m", two_sided=two_sided, autoreset="disabled", interpret=True, **fields_and_settings
    )
    sim.reset(seed=0)
    x, y = np.transpose([places.get(unit, place) for unit, place in enumerate(OUT_OF_SIGHT)])
    put(sim, x=x, y=y, **fields)
    alive = state(sim)["health"][0] > 0
    put(
        sim,
        **{f"{group}.alive": each for group, each in zip(sim.groups, (alive[:3], alive[3:]), strict=False)},
    )
    sim.observe()
    return sim


def play(sim, actions):
    """The units that `actions` does not name stop."""
    given = torch.tensor([[actions.get(unit, STOP) for unit in range(6)]])
    step = sim.step(dict(zip(sim.groups, given.split(3, 1), strict=False)))
    assert not any(illegal.any() for illegal in step.illegal.values())
    return step


def field(sim, name):
    return state(sim)[name][0].tolist()


def test_a_step_is_half_a_second_of_walking():
    sim = position({0: (10, 10), 1: (20, 20), 3: (10, 20), 4: (20, 10)})
    play(sim, {0: NORTH, 1: EAST, 3: SOUTH, 4: WEST})
    assert field(sim, "x") == pytest.approx([10, 21.575, 1, 10, 18.425, 31], abs=1e-4)
    assert field(sim, "y") == pytest.approx([11.575, 20, 16, 18.425, 10, 16], abs=1e-4)
    assert field(sim, "cooldown") == [-0.5] * 6


def test_shots_add_up_and_wait_for_the_cooldown():
    sim = position({0: (10, 10), 1: (10, 12), 2: (10, 14), 4: (13, 12)}, cooldown=[0, 0.4375, 0.44, 0, 0, 0])
    step = play(sim, {0: ATTACK + 1, 1: ATTACK + 1, 2: ATTACK + 1, 4: ATTACK})  # enemies count from the last
    assert field(sim, "health") == [45, 45, 36, 45, 27, 45]
    assert step.reward["allies"][0].tolist() == pytest.approx([18 / 45 / 3] * 3)
    assert step.reward["enemies"][0].tolist() == pytest.approx([9 / 45 / 3] * 3)
    first, last, waiting = field(sim, "cooldown")[:3]
    assert -1 / 16 <= first + 7 / 16 - 0.61 < 2 / 16 and -1 / 16 <= last - 0.61 < 2 / 16
    assert waiting == pytest.approx(-0.06)


def test_no_unit_can_fire_twice_in_a_step():
    """That is why one draw of the jitter a step is enough."""
    assert RELOAD_SECONDS.min() - SUBSTEP_SECONDS > (SUBSTEPS - 2) * SUBSTEP_SECONDS


def test_range_and_sight_are_strict():
    sim = position({0: (10, 10), 3: (13, 14), 4: (14.9, 10), 5: (10, 19)})
    step = sim.observe()
    assert step.action_mask["allies"][0, 0].tolist() == [True] * 5 + [False, True, False]
    assert step.action_mask["enemies"][0, 1].tolist() == [True] * 5 + [False, False, True]
    assert step.obs["allies"][0, 0, :65].view(5, 13)[:, 0].tolist() == [0, 0, 1, 1, 0]


def test_a_target_that_walks_out_of_range_is_missed():
    sim = position({0: (10, 10), 3: (14.9, 10)}, cooldown=[0.05, 0, 0, 0, 0, 0])
    play(sim, {0: ATTACK, 3: EAST})
    assert field(sim, "health") == [45] * 6


@pytest.mark.parametrize("deadly", [True, False])
def test_a_wall_kills_and_pays_the_other_army(deadly):
    sim = position({}, walls_cause_death=deadly, health=[45, 45, 45, 15, 45, 45])
    step = play(sim, {3: EAST})
    assert field(sim, "x")[3] == 32 and field(sim, "health")[3] == (0 if deadly else 15)
    assert step.reward["allies"][0, 0].item() == pytest.approx(deadly / 9)
    assert step.agent_terminated["enemies"][0].tolist() == [deadly, False, False]


@pytest.mark.parametrize(("older_rules", "apart"), [(False, [10, 10.25]), (True, [9.75, 10.5])])
def test_the_living_push_each_other_apart_and_corpses_only_under_the_older_rules(older_rules, apart):
    places = {0: (20, 20), 3: (20.25, 20), 1: (10, 10), 4: (10.25, 10)}
    sim = position(places, older_rules=older_rules, health=[45, 45, 45, 45, 0, 45])
    play(sim, {})
    assert np.take(field(sim, "x"), [0, 3, 1, 4]) == pytest.approx([19.75, 20.5, *apart], abs=1e-5)


@pytest.mark.parametrize(
    ("health", "self_play", "rewards", "won", "lost"),
    [
        ((10, 9), False, (1 + 0.2 / 3, 0.2 / 3), 1, 0),
        ((9, 10), False, (0.2 / 3, 1 + 0.2 / 3), 0, 1),
        ((9, 9), False, (0.2 / 3, 0.2 / 3), 0, 0),
        ((10, 9), True, (1, -1), 1, 0),
        ((9, 9), True, (0, 0), 0, 0),
    ],
)
def test_the_last_two_fire_at_once(health, self_play, rewards, won, lost):
    last_two = [0, 0, health[0], health[1], 0, 0]
    sim = position({2: (10, 10), 3: (13, 10)}, health=last_two, use_self_play_reward=self_play)
    assert sim.observe().action_mask["allies"][0, 0].nonzero().tolist() == [[STOP]]
    step = play(sim, {2: ATTACK, 3: ATTACK})
    assert step.terminated.item() and (step.episode["won"].item(), step.episode["lost"].item()) == (won, lost)
    for group, reward in zip(sim.groups, rewards, strict=True):
        assert step.reward[group][0].tolist() == pytest.approx([reward] * 3)  # the dead earn it too


def test_an_episode_terminates_at_step_101():
    sim = position({}, t=99)
    assert not play(sim, {}).terminated.item()
    step = play(sim, {})
    assert step.terminated.item() and not step.truncated.item() and not step.episode["won"].item()


SCENE = {
    "kind": [STALKER, MARINE, MARINE, ZEALOT, MARINE, MARINE],
    "health": [80, 45, 0, 30, 45, 45],
    "cooldown": [0.935, -2, 0, 1, 0, 0],
    "action": [ATTACK, WEST, STOP, ATTACK + 2, STOP, STOP],
}
SCENE_PLACES = {0: (8, 16), 1: (8, 11), 2: (9, 15), 3: (12.5, 16)}


@pytest.mark.parametrize("older_rules", [False, True])
def test_observations_and_the_world_state(older_rules):
    step = position(SCENE_PLACES, older_rules=older_rules, **SCENE).observe()
    one_hot, nothing = np.eye(6), [0] * 13
    attacks, cooldowns = ((5, 7), (0.935, -2, 1)) if older_rules else ((5 / 7, 1), (0.5, 0, 1))
    stalker_sees = [
        *(1, 0, -0.5, -1, 0, 0, cooldowns[1], *one_hot[MARINE]),
        *nothing,
        *(0.2, 0.45, 0, 0, 0, attacks[1], cooldowns[2], *one_hot[ZEALOT]),
        *2 * nothing,
        *(0.5, 0.25, 0.5, cooldowns[0], *one_hot[STALKER]),
    ]
    zealot_sees = [
        *3 * nothing,
        *(1, -0.5, -5 / 9, -1, 0, 0, cooldowns[1], *one_hot[MARINE]),
        *(0.5, -0.5, 0, 0, 0, attacks[0], cooldowns[0], *one_hot[STALKER]),
        *(0.2, 12.5 / 32, 0.5, cooldowns[2], *one_hot[ZEALOT]),
    ]
    assert step.obs["allies"][0, 0].tolist() == pytest.approx(stalker_sees)
    assert step.obs["enemies"][0, 0].tolist() == pytest.approx(zealot_sees)
    assert not step.obs["allies"][0, 2].any()
    world = step.global_state[0].tolist()
    assert world[10:30] == [1, 8, 11, -2, *one_hot[MARINE], *[0] * 10]
    assert world[60:] == [0, 0, 0, 1, 1, 1, *SCENE["kind"]]


def test_the_actions_of_foes_can_be_hidden():
    seen = position(SCENE_PLACES, see_enemy_actions=False, **SCENE).observe().obs["allies"][0, 0]
    assert seen[3:6].tolist() == [-1, 0, 0] and seen[26 + 3 : 26 + 7].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("places", "last_action", "action"),
    [
        ({0: (17, 16), 1: (16, 18)}, STOP, ATTACK + 2),
        ({0: (17, 16), 1: (16, 18)}, ATTACK + 1, ATTACK + 1),
        ({0: (17, 16), 1: (16, 21)}, ATTACK + 1, ATTACK + 2),
        ({0: (18, 16), 1: (16, 18)}, STOP, ATTACK + 1),
        ({0: (20, 9)}, ATTACK + 2, SOUTH),
        ({}, STOP, WEST),
    ],
    ids=[
        "the nearest",
        "its last target",
        "which is out of range",
        "the last of two as near",
        "chases",
        "marches",
    ],
)
def test_the_script(places, last_action, action):
    fields = {"action": [STOP] * 3 + [last_action] * 3, "goal_x": 8, "goal_y": 20}
    sim = position({3: (16, 16), **places}, two_sided=False, **fields)
    play(sim, {})
    assert field(sim, "action")[3] == action


@pytest.mark.parametrize("older_rules", [False, True])
def test_a_scripted_corpse_marches_only_under_the_older_rules(older_rules):
    fields = {"health": [45, 45, 45, 0, 45, 45], "goal_x": 8, "goal_y": 15}
    sim = position({3: (16, 16)}, two_sided=False, older_rules=older_rules, **fields)
    play(sim, {})
    assert field(sim, "y")[3] == pytest.approx(16 + 1.575 * older_rules, abs=1e-4)


def test_the_script_chases_each_ally_in_sight_alike_and_reloads_vary_evenly(device):
    sim = warpenv.make("smax", 3000, device)
    sim.reset(seed=0)
    put(sim, x=[16, 24, 16, 2, 2, 16, 3, 30, 30, 30], y=[24, 16, 8, 2, 30, 16, 3, 2, 4, 6])
    sim.observe()
    sim.step(torch.full((3000, 5), STOP, device=sim.device))
    after = state(sim)
    assert np.bincount(after["action"][:, 5]) == pytest.approx([1000] * 3, abs=100)  # four deviations
    jitter = after["cooldown"][:, 6] + 7 / 16 - 1.87
    assert np.histogram(jitter, 3, (-1 / 16, 2 / 16))[0] == pytest.approx([1000] * 3, abs=100)


@pytest.mark.parametrize("name", MAPS)
def test_every_map_has_its_shapes_and_starts_whole(name):
    allies, enemies, _ = MAPS[name]
    units = allies + enemies
    step = warpenv.make("smax", map=name, two_sided=True, interpret=True).reset(seed=0)
    assert step.obs["enemies"].shape == (1, enemies, 13 * (units - 1) + 10)
    assert step.global_state.shape == (1, 12 * units)
    assert [mask.shape[-1] for mask in step.action_mask.values()] == [5 + enemies, 5 + allies]
    assert all((obs[..., -10] == 1).all() for obs in step.obs.values())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param(
            {"map": "smacv2_5_units", "two_sided": True, "older_rules": True}, marks=pytest.mark.slow
        ),
        pytest.param({"map": "27m_vs_30m"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_compiled_rules_play_as_cpython_does(device, settings):
    compiled = warpenv.make("smax", 2, device, **settings)
    interpreted = warpenv.make("smax", 2, interpret=True, **settings)
    compiled.reset(seed=3), interpreted.reset(seed=3)
    for count in range(24):
        actions = compiled.sample_actions()
        if count % 4:  # CPython is slow
            compiled.step(actions)
            continue
        interpreted.restore(compiled.snapshot())
        ours, theirs = (
            compiled.step(actions),
            interpreted.step({name: x.cpu() for name, x in actions.items()}),
        )
        for group in compiled.groups:
            assert torch.equal(ours.action_mask[group].cpu(), theirs.action_mask[group])
            assert torch.allclose(ours.reward[group].cpu(), theirs.reward[group], atol=1e-6)
            assert torch.allclose(ours.obs[group].cpu(), theirs.obs[group], atol=1e-4)
        assert torch.allclose(ours.global_state.cpu(), theirs.global_state, atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")  # its advice, such as to give all agents one space
@pytest.mark.parametrize("interpret", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_two_sides_play_through_pettingzoo(device, interpret):
    options = {"interpret": True, "map": "3m"} if interpret else {"device": device, "map": "3s_vs_5z"}
    api_test(AECEnv("smax", two_sided=True, **options), num_cycles=10 if interpret else 300)
    parallel_api_test(ParallelEnv("smax", two_sided=True, **options), num_cycles=10 if interpret else 300)


def test_the_picture_shows_armies_and_corpses():
    pixels = picture(position(SCENE_PLACES, **SCENE))

    def colour(x, y):
        return pixels[round((32.5 - y) / 33 * 640), round((x + 0.5) / 33 * 640)].tolist()

    assert [colour(7.55, 16), colour(12.9, 16), colour(9, 15)] == [
        [47, 111, 196],
        [224, 119, 43],
        [222, 222, 216],
    ]


def test_an_unknown_map_lists_the_maps():
    with pytest.raises(
        ValueError, match=r"there is no map '2s4z'; the maps are 3m, .*2s3z, .*smacv2_20_units"
    ):
        resolve("smax", map="2s4z")
