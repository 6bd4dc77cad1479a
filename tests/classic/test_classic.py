"""Classic control against gymnasium's own environments."""

from math import pi

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats

import warpenv
from warpenv.envs import BUILT_IN

# The fields in the order of gymnasium's `state`, each with a range that reaches past every threshold.
STATES = {
    "cartpole": {
        "position": (-2.6, 2.6),
        "velocity": (-3, 3),
        "angle": (-0.25, 0.25),
        "angular_velocity": (-3, 3),
    },
    "acrobot": {
        "shoulder": (-pi, pi),
        "elbow": (-pi, pi),
        "shoulder_velocity": (-6, 6),
        "elbow_velocity": (-10, 10),
    },
    "mountain_car": {"position": (-1.2, 0.6), "velocity": (-0.07, 0.07)},
    "mountain_car_continuous": {"position": (-1.2, 0.6), "velocity": (-0.07, 0.07)},
    "pendulum": {"angle": (-10, 10), "angular_velocity": (-8, 8)},
}
# float32 against float64. Acrobot's four Runge–Kutta stages amplify rounding at high speeds.
TOLERANCE = dict.fromkeys(STATES, 5e-6) | {"acrobot": 2e-5}
every_environment = pytest.mark.parametrize("name", STATES)


def reference(name, **keywords):
    return gym.make(BUILT_IN[name].gymnasium_id.removeprefix("warpenv/"), **keywords)


def states_of(sim, name):
    return np.stack([sim.data[field].cpu().numpy() for field in STATES[name]], axis=1).astype(np.float64)


def of_agent(by_group):
    return by_group["agent"][:, 0].cpu().numpy()


def compare_one_step(name, device, theirs, **settings):
    """From states all over the ranges. Returns which replicas terminated."""
    sim = warpenv.make(name, 2000, device, "next_step", **settings)
    sim.reset(seed=0)
    rng = np.random.default_rng(0)
    for field, (low, high) in STATES[name].items():
        sim.data[field].copy_(torch.as_tensor(rng.uniform(low, high, sim.num_envs)))
    states, actions = states_of(sim, name), sim.sample_actions()
    step = sim.step(actions)

    expected = []
    for state, action in zip(states, of_agent(actions), strict=True):
        theirs.reset()
        theirs.unwrapped.state = state
        expected.append(theirs.step(action)[:3])
    obs, reward, terminated = map(np.array, zip(*expected, strict=True))
    close = {"rtol": TOLERANCE[name], "atol": TOLERANCE[name]}
    np.testing.assert_allclose(of_agent(step.obs), obs, **close)
    np.testing.assert_allclose(of_agent(step.reward), reward, **close)
    np.testing.assert_array_equal(step.terminated.cpu(), terminated)
    return terminated


@every_environment
def test_a_step_from_any_state_matches_gymnasium(name, device):
    terminated = compare_one_step(name, device, reference(name))
    assert name == "pendulum" or 20 < terminated.sum() < 1000


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("cartpole", {"sutton_barto_reward": True}),
        ("pendulum", {"g": 3.7}),
        ("mountain_car", {"goal_velocity": 0.03}),
        ("mountain_car_continuous", {"goal_velocity": 0.03}),
    ],
)
def test_gymnasiums_keywords_mean_the_same(name, keywords, device):
    compare_one_step(name, device, reference(name, **keywords), **keywords)


@pytest.mark.parametrize(
    ("name", "settings", "attributes"),
    [
        (
            "cartpole",
            {
                "gravity": 5,
                "cart_mass": 2,
                "pole_mass": 0.5,
                "pole_half_length": 0.8,
                "force": 7,
                "max_angle": 0.1,
            },
            {"gravity": 5, "total_mass": 2.5, "masspole": 0.5, "length": 0.8, "polemass_length": 0.4}
            | {"force_mag": 7, "theta_threshold_radians": 0.1},
        ),
        (
            "acrobot",
            {"link_mass": 2, "link_length": 0.6, "link_inertia": 0.7, "torque": 3, "seconds_per_step": 0.1}
            | {"max_shoulder_speed": 4, "max_elbow_speed": 7},
            {
                "LINK_MASS_1": 2,
                "LINK_MASS_2": 2,
                "LINK_LENGTH_1": 0.6,
                "LINK_COM_POS_1": 0.3,
                "LINK_COM_POS_2": 0.3,
            }
            | {"LINK_MOI": 0.7, "AVAIL_TORQUE": [-3, 0, 3], "dt": 0.1, "MAX_VEL_1": 4, "MAX_VEL_2": 7},
        ),
        (
            "pendulum",
            {"mass": 2, "length": 0.7, "max_speed": 5, "seconds_per_step": 0.1},
            {"m": 2, "l": 0.7, "max_speed": 5, "dt": 0.1},
        ),
        ("mountain_car", *2 * [{"force": 0.003, "gravity": 0.001, "max_speed": 0.05, "min_position": -1}]),
    ],
)
def test_other_physics_matches_gymnasium_with_the_same_constants(name, settings, attributes, device):
    theirs = reference(name, disable_env_checker=True)
    vars(theirs.unwrapped).update(attributes)
    compare_one_step(name, device, theirs, **settings)


@every_environment
def test_whole_episodes_match_through_the_vector_env(name, device):
    """Spaces, time limits and every step. The reference follows our state, since the systems are chaotic."""
    envs = gym.make_vec(BUILT_IN[name].gymnasium_id, 1, device=device)
    theirs = reference(name)
    assert envs.single_observation_space == theirs.observation_space
    assert envs.single_action_space == theirs.action_space
    assert envs.unwrapped.sim.env.max_episode_steps == theirs.spec.max_episode_steps
    assert envs.metadata["render_fps"] == theirs.metadata["render_fps"]

    (obs,), _ = envs.reset(seed=3)
    theirs.reset(seed=3)
    envs.action_space.seed(3)
    ends = (False, False)
    while not any(ends):
        assert obs in theirs.observation_space
        theirs.unwrapped.state = states_of(envs.unwrapped.sim, name)[0]
        actions = envs.action_space.sample()
        (obs,), (reward,), (terminated,), (truncated,), _ = envs.step(actions)
        their_obs, their_reward, *ends, _ = theirs.step(actions[0])
        np.testing.assert_allclose(
            [*obs, reward], [*their_obs, their_reward], TOLERANCE[name], TOLERANCE[name]
        )
        assert [terminated, truncated] == ends


@every_environment
def test_starts_are_distributed_as_gymnasiums(name, device):
    sim, theirs = warpenv.make(name, 2000, device), reference(name).unwrapped
    sim.reset(seed=0)
    theirs.reset(seed=0)
    expected = np.array([(theirs.reset(), theirs.state)[1] for _ in range(2000)])
    assert stats.ks_2samp(states_of(sim, name), expected).pvalue.min() > 1e-3


def test_the_continuous_car_pays_only_for_the_throttle_that_it_gets(device):
    sim = warpenv.make("mountain_car_continuous", 1, device)
    sim.reset(seed=0)
    assert sim.step({"agent": torch.full((1, 1, 1), 5.0, device=device)}).reward[
        "agent"
    ].item() == pytest.approx(-0.1)


@every_environment
def test_the_picture_shows_the_replicas_own_state(name, device):
    sim = warpenv.make(name, 2, device)
    sim.reset(seed=0)
    sim.copy_replica(0, [1])
    first = sim.render(0)
    assert first.dtype == np.uint8 and first.shape[2] == 3
    np.testing.assert_array_equal(sim.render(1), first)
    sim.data[next(iter(STATES[name]))][1] += 0.5
    assert (sim.render(1) != first).any(axis=2).sum() > 500
