import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpenv
from tests.tag.play import joined, read, recording, split
from tests.tag.reference import GridWorld
from warpenv.envs.tag import render


def test_replays_the_recording(shared, device):
    recorded, settings = recording(shared, "gridworld_full")
    lengths = recorded["length"]
    sim = warpenv.make("tag_gridworld", len(lengths), device, **settings)
    sim.reset(seed=0)
    sim.data["x"], sim.data["y"] = recorded["x"][:, 0], recorded["y"][:, 0]
    assert_allclose(joined(sim.observe().obs), recorded["obs"][:, 0], atol=1e-6)
    for t in range(1, lengths.max() + 1):
        step = sim.step(split(sim, recorded["actions"][:, t - 1].astype(np.int64)))
        playing, going_on = t <= lengths, t < lengths
        obs = np.where(going_on[:, None, None], joined(step.obs), joined(step.final_obs))
        assert_allclose(obs[playing], recorded["obs"][playing, t], atol=1e-6)
        assert_allclose(joined(step.reward)[playing], recorded["rewards"][playing, t - 1], atol=1e-6)
        assert_array_equal(step.terminated.cpu().numpy()[playing], recorded["done"][playing, t - 1])
        for name, values in read(sim, "x", "y").items():
            assert_array_equal(values[going_on], recorded[name][going_on, t])


@pytest.mark.parametrize(("num_taggers", "grid_length", "full"), [(4, 3, True), (299, 14, False)])
def test_agrees_with_the_reference(device, num_taggers, grid_length, full):
    settings = {"num_taggers": num_taggers, "grid_length": grid_length, "use_full_observation": full}
    sim = warpenv.make("tag_gridworld", 5, device, episode_length=7, scatter_taggers=True, **settings)
    sim.reset(seed=1)
    games, endings = [None] * sim.num_envs, set()
    for _ in range(50):
        state = read(sim, "x", "y")
        games = [game or GridWorld(sim.env, state["x"][r], state["y"][r]) for r, game in enumerate(games)]
        actions = sim.sample_actions()
        step = sim.step(actions)
        for r, game in enumerate(games):
            rewards, done = game.step(joined(actions)[r])
            assert step.terminated[r] == done
            assert_allclose(joined(step.reward)[r], rewards, atol=1e-6)
            assert_allclose(joined(step.final_obs if done else step.obs)[r], game.observe(), atol=1e-6)
            if done:
                assert step.episode["tags"][r] == (rewards[0] > 0)
                endings.add(bool(rewards[0] > 0))
                games[r] = None
    assert endings == {True, False}  # both tags and time-outs came up


def test_starts(device):
    def start(**settings):
        sim = warpenv.make("tag_gridworld", 200, device, num_taggers=4, grid_length=5, **settings)
        sim.reset(seed=0)
        return np.stack([*read(sim, "x", "y").values()], axis=1)

    assert (start() == [2, 2, 2, 2, 0]).all()
    assert (start(starting_location_y=[5, 0, 1, 2, 3]) == [[2, 2, 2, 2, 0], [5, 0, 1, 2, 3]]).all()
    scattered = start(scatter_taggers=True)
    assert (scattered[..., -1] == 0).all()
    assert len({tuple(cell) for cell in scattered[..., 0]}) == 4 * 4
    assert set(scattered[..., :-1].flat) == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"starting_location_x": [1, 2]}, "starting_location_x needs 11 cells"),
        ({"starting_location_y": [11] * 11}, "from 0 to 10"),
        ({"starting_location_y": [1] * 11, "scatter_taggers": True}, "not both"),
        ({"wall_hit_penalty": -1}, "wall_hit_penalty"),
        ({"grid_length": 40_000}, "grid_length"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        warpenv.make("tag_gridworld", **settings)


def test_render_puts_agents_on_their_cells():
    sim = warpenv.make("tag_gridworld", num_taggers=4, grid_length=3)
    sim.reset(seed=0)
    sim.data["x"], sim.data["y"] = [0, 0, 0, 1, 3], [0, 0, 0, 3, 1]
    centres = sim.render()[76::120, 76::120][::-1]  # by y, then x
    assert np.argwhere((centres == render.TAGGER).all(-1)).tolist() == [[0, 0], [3, 1]]
    assert np.argwhere((centres == render.RUNNER).all(-1)).tolist() == [[1, 3]]
