import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpenv
from tests.tag.play import joined, read, recording, split
from tests.tag.reference import ContinuousTag
from warpenv.envs.tag import render
from warpenv.envs.tag.continuous import TagContinuous

FIELDS = ContinuousTag.FIELDS
TOLERANCE = 1e-4  # sines differ in the last place, and positions add that up over an episode
RECORDINGS = ["continuous_nearest", "continuous_full"]
REWARDS = {"edge_hit_penalty": -0.25, "step_penalty_for_tagger": -0.01, "step_reward_for_runner": 0.02}
# The sizes of the recordings, so that their kernels serve the other tests too.
NEAREST = {"num_taggers": 3, "num_runners": 7, "num_acceleration_levels": 6, "num_turn_levels": 8}
NEAREST |= {"use_full_observation": False, "num_other_agents_observed": 4}
FULL = {"num_taggers": 2, "num_runners": 4}


def recorded_game(env, recorded, episode, t):
    game = ContinuousTag(
        env, recorded["agent_type"], {name: recorded[name][episode, t] for name in FIELDS}, t
    )
    game.present = recorded["in_game"][episode, max(t - 1, 0)] == 1
    return game


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_reference_replays_the_recording(shared, name):
    recorded, settings = recording(shared, name)
    for episode, length in enumerate(recorded["length"]):
        game = recorded_game(TagContinuous(**settings), recorded, episode, 0)
        for t in range(1, length + 1):
            rewards, done = game.step(recorded["actions"][episode, t - 1])
            clear = ~recorded["near_tie"][episode, t]
            assert done == (t == length)
            assert_allclose(rewards, recorded["rewards"][episode, t - 1], atol=TOLERANCE)
            assert_allclose(game.observe()[clear], recorded["obs"][episode, t, clear], atol=TOLERANCE)


def renumbered_observations(env, recorded, episode, t, order):
    """The recorded rows as they read with the taggers first, and which of them can be compared.

    Ties go by id, so renumbering reorders an agent's slots, and at the last slot may bring in someone else.
    """
    game = recorded_game(env, recorded, episode, t)
    renumbered = ContinuousTag(env, game.is_tagger[order], {k: v[order] for k, v in game.state.items()})
    renumbered.present = game.present[order]
    rows, comparable = recorded["obs"][episode, t, order], ~recorded["near_tie"][episode, t, order]
    for i, row in enumerate(rows):
        before, after = list(game.seen_by(order[i])[0]), order[renumbered.seen_by(i)[0]]
        comparable[i] &= set(before) == set(after)
        if comparable[i]:
            blocks = row[:-1].reshape(7, -1)
            blocks[:, : len(after)] = blocks[:, [before.index(other) for other in after]]
    return rows, comparable


@pytest.mark.parametrize("name", RECORDINGS)
def test_replays_the_recording(shared, device, name):
    recorded, settings = recording(shared, name)
    order = np.argsort(-recorded["agent_type"], kind="stable")
    sim = warpenv.make("tag_continuous", 1, device, autoreset="disabled", **settings)
    for table, values in read(sim, "acceleration_table", "turn_table").items():
        assert_array_equal(values, recorded[table])
    compared = []
    for episode, length in enumerate(recorded["length"]):
        sim.reset(seed=0)
        for field in FIELDS:
            sim.data[field] = recorded[field][episode, 0, order]
        step = sim.observe()
        for t in range(length + 1):
            if t:
                step = sim.step(split(sim, recorded["actions"][[episode], t - 1][:, order].astype(np.int64)))
                assert_allclose(joined(step.reward)[0], recorded["rewards"][episode, t - 1, order], atol=1e-5)
                assert step.terminated.item() == recorded["done"][episode, t - 1]
            for field, values in read(sim, *FIELDS).items():
                atol = TOLERANCE if field in "xy" else 0
                assert_allclose(values[0], recorded[field][episode, t, order], rtol=0, atol=atol)
            rows, comparable = renumbered_observations(sim.env, recorded, episode, t, order)
            assert_allclose(joined(step.obs)[0, comparable], rows[comparable], atol=TOLERANCE)
            compared.append(comparable)
    assert np.mean(compared) > 0.98


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({**NEAREST, "grid_length": 4, "tagging_distance": 0.1, "skill_level_runner": 0.75}, 60),
        ({**FULL, "grid_length": 4, "tagging_distance": 0.15, "max_speed": 0.5}, 60),
        ({**FULL, "tagging_distance": 0.2, "runner_exits_game_after_tagged": False, "max_turn": 6}, 40),
        ({**NEAREST, "num_taggers": 1, "num_runners": 3, "grid_length": 2, "tagging_distance": 0.2}, 60),
        ({**NEAREST, "num_taggers": 30, "num_runners": 300, "grid_length": 30, "episode_length": 4}, 5),
    ],
    ids=["nearest", "full", "no exits", "one thread", "tree"],
)
def test_agrees_with_the_reference(device, settings, steps):
    settings = {"episode_length": 20, **REWARDS, **settings}
    sim = warpenv.make("tag_continuous", 3, device, autoreset="disabled", **settings)
    sim.reset(seed=2)
    is_tagger = np.arange(sim.spec.num_agents) < sim.env.num_taggers
    tags = compared = 0
    for _ in range(steps):
        before, actions = read(sim, "t", *FIELDS), sim.sample_actions()
        step = sim.step(actions)
        after = read(sim, *FIELDS)
        for r in range(sim.num_envs):
            game = ContinuousTag(
                sim.env, is_tagger, {name: before[name][r] for name in FIELDS}, before["t"][r]
            )
            rewards, done = game.step(joined(actions)[r])
            if game.close_call:
                continue
            for name in FIELDS:
                assert_allclose(after[name][r], game.state[name], atol=1e-5)
            assert step.terminated[r] == done
            assert_allclose(joined(step.reward)[r], rewards, atol=1e-5)
            assert_array_equal(joined(step.alive)[r], game.state["in_game"])
            clear = [not game.seen_by(i)[1] for i in range(len(is_tagger))]
            assert_allclose(joined(step.obs)[r, clear], game.observe()[clear], atol=1e-5)
            tags, compared = tags + (rewards < -0.5).sum(), compared + 1
        sim.reset(mask=step.terminated)
    assert tags >= 10
    assert compared > 0.5 * steps * sim.num_envs


@pytest.mark.slow
def test_a_set_holds_what_the_flat_observation_does(device):
    settings = {**NEAREST, "tagging_distance": 0.2}
    flat, as_set = (
        warpenv.make("tag_continuous", 4, device, observation=o, **settings) for o in ("flat", "set")
    )
    flat.reset(seed=3), as_set.reset(seed=3)
    counts = set()
    for _ in range(30):
        actions = flat.sample_actions()
        rows, vectors = (joined(sim.step(actions).obs).reshape(40, -1) for sim in (flat, as_set))
        for row, vector in zip(rows, vectors, strict=True):
            value = as_set.groups["runners"].observation.decode(vector)
            items = row[:-1].reshape(7, 4).T
            assert value == {"others": items[items[:, 6] == 1].tolist(), "time": [row[-1]]}
            counts.add(len(value["others"]))
    assert {0, 3, 4} <= counts


def test_simultaneous_tags_all_go_to_the_lowest_of_the_nearest_taggers(device):
    start = {"starting_location_x": [9] + [0] * 8 + [5], "starting_location_y": [0] * 10}
    sim = warpenv.make("tag_continuous", 1, device, episode_length=1, **NEAREST, **start)
    sim.reset(seed=0)
    step = sim.step(split(sim, np.zeros((1, 10, 2), np.int64)))
    assert joined(step.reward).tolist() == [[0, 6, 0, -1, -1, -1, -1, -1, -1, 1]]
    assert step.episode["tags"].item() == 6


def test_every_episode_draws_its_start(device):
    sim = warpenv.make("tag_continuous", 100, device, episode_length=1, **NEAREST)
    sim.reset(seed=0)
    first = read(sim, *FIELDS)
    sim.step(sim.sample_actions())
    second = read(sim, *FIELDS)
    places = np.array([start[axis] for start in (first, second) for axis in "xy"])
    assert len(np.unique(places)) > 0.99 * places.size
    assert_allclose(np.histogram(places, 4, (0, 10))[0], 1000, rtol=0.1)
    assert_allclose(np.unique(second["direction"]), np.arange(4) * np.pi / 2, rtol=1e-6)
    assert not second["speed"].any() and not second["acceleration"].any() and second["in_game"].all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_other_agents_observed": 12}, "more than the 11 agents"),
        ({"min_turn": 2}, "min_turn .* is above max_turn"),
        ({"starting_location_x": []}, "starting_location_x needs 11 values"),
        ({"starting_directions": [-1] * 11}, "starting_directions needs 11 values from 0 to 6.28"),
        ({"tag_penalty_for_runner": 1}, "tag_penalty_for_runner"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        warpenv.make("tag_continuous", **settings)


def test_render_shows_roles_and_exits():
    sim = warpenv.make("tag_continuous", **FULL)
    sim.reset(seed=0)
    sim.data["x"], sim.data["y"] = np.arange(6) + 1, 7.5
    sim.data["in_game"] = [1, 1, 1, 0, 1, 1]
    colours = [tuple(pixel) for pixel in sim.render()[136, 64:400:48]]
    assert colours == [*[render.TAGGER] * 2, render.RUNNER, render.TAGGED, *[render.RUNNER] * 2, render.FLOOR]
