"""The VectorEnv beside gymnasium's SyncVectorEnv over a plain Python twin."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from numpy.testing import assert_allclose, assert_array_equal

from tests.core.herd import Herd, HerdTwin
from tests.core.steps import assert_same, flat
from warpenv.adapters.vector import VectorEnv

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


def host(x):
    return x.cpu().numpy() if isinstance(x, torch.Tensor) else x


def assert_step_infos_match(info, twin_info):
    """The twin's info has entries only for the worlds that played."""
    for key in ("rewards", "illegal", "agent_terminated"):
        for group, values in twin_info.get(key, {}).items():
            if not group.startswith("_"):
                played = twin_info[f"_{key}"]
                assert_allclose(host(info[key][group])[played].astype(float), values[played], atol=1e-6)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("walkers", "num_envs", "tensors"), [(3, 35, False), (33, 3, True)])
def test_matches_sync_vector_env(back_end, mode, walkers, num_envs, tensors):
    ours = VectorEnv(Herd(num_walkers=walkers), num_envs, mode, tensors, device=back_end)
    twin = SyncVectorEnv([lambda: HerdTwin(walkers)] * num_envs, autoreset_mode=mode)
    assert ours.observation_space == twin.observation_space and ours.action_space == twin.action_space
    assert_same(ours.reset(seed=11)[0], twin.reset(seed=11)[0])
    ours.action_space.seed(0)
    endings = np.zeros(2, int)
    for _ in range(16):
        actions = ours.action_space.sample()  # masked ones too
        actions["shepherd"]["continuous"] *= 1.5  # and some beyond their range
        obs, reward, terminated, truncated, info = ours.step(actions)
        twin_obs, twin_reward, twin_terminated, twin_truncated, twin_info = twin.step(actions)
        assert_same(obs, twin_obs)
        assert_allclose(host(reward), twin_reward, rtol=1e-6, atol=1e-6)
        assert_array_equal([host(terminated), host(truncated)], [twin_terminated, twin_truncated])
        assert_step_infos_match(info, twin_info)
        ended = twin_terminated | twin_truncated
        endings += [twin_terminated.sum(), (ended & ~twin_terminated).sum()]
        if mode is SAME:
            assert_array_equal(host(info["_final_obs"]), ended)
            assert_step_infos_match(info, twin_info.get("final_info", {}))
            for world in np.flatnonzero(ended):
                assert_same(info["final_obs"], twin_info["final_obs"][world], world, slice(None))
        if mode is DISABLED and ended.any():
            options = {"reset_mask": ended}
            assert_same(ours.reset(options=options)[0], twin.reset(options=dict(options))[0])
            assert "reset_mask" in options
    assert endings.all()


def test_a_list_of_seeds_may_leave_some_streams_alone(device):
    ours, twin = VectorEnv(Herd, 3, device=device), SyncVectorEnv([lambda: HerdTwin(3)] * 3)
    for seed in (5, [9, None, 2], None):
        assert_same(ours.reset(seed=seed)[0], twin.reset(seed=seed)[0])


@pytest.mark.parametrize("mode", [NEXT, SAME])
@pytest.mark.parametrize("tensors", [False, True])
def test_nothing_returned_changes_later(device, mode, tensors):
    envs = VectorEnv(Herd, 5, mode, tensors, device=device)
    kept, copies, rng = [], [], np.random.default_rng(0)
    envs.reset(seed=0)
    for _ in range(40):
        leaves = list(flat(dict(enumerate(envs.step(envs.sample_actions())))).values())
        for index in rng.choice(len(leaves), rng.integers(4)):  # keep a few, and only views of them
            kept.append(leaves[index][1:] if tensors else torch.from_numpy(leaves[index][1:]))
            copies.append(copy.deepcopy(kept[-1]))
    assert len(kept) > 30 and all(map(torch.equal, kept, copies))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_wrappers_for_any_mode(device, mode):
    envs = gym.make_vec("warpenv/CartPole-v1", 6, autoreset_mode=mode, device=device, max_episode_steps=7)
    envs = wrappers.TransformAction(wrappers.RecordEpisodeStatistics(envs), lambda action: 1 - action)
    envs = wrappers.ClipReward(
        wrappers.TransformReward(wrappers.NormalizeReward(envs), lambda r: r + 9), 0, 5
    )
    envs = wrappers.DictInfoToList(envs)
    envs.reset(seed=0)
    for t in range(7):
        _, reward, _, truncated, infos = envs.step(np.full(6, t % 2))
    assert truncated.all() and (reward == 5).all()
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos] == [(7, 7)] * 6


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_episode_statistics_hold_after_the_first_episode(mode):
    envs = gym.make_vec("warpenv/CartPole-v1", 2, autoreset_mode=mode, device="cpu", max_episode_steps=3)
    envs = wrappers.RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    for _ in range(12):
        envs.step(np.array([0, 1]))
    assert len(envs.length_queue) >= 6 and {*envs.length_queue, *envs.return_queue} == {3}


def test_wrappers_over_groups(device):
    envs = wrappers.DictInfoToList(
        wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(VectorEnv(Herd, 4, device=device)))
    )
    envs.reset(seed=0)
    obs, reward, _, _, infos = envs.step(envs.unwrapped.sample_actions())
    assert obs.shape == (4, 3 * 46 + 14)
    assert_allclose([sum(x.sum() for x in info["rewards"].values()) for info in infos], reward, rtol=1e-6)


def test_observation_wrappers(device):
    plain = gym.make_vec("warpenv/CartPole-v1", 64, device=device)
    envs = wrappers.TransformObservation(wrappers.NormalizeObservation(plain), lambda obs: 2 * obs)
    obs, _ = envs.reset(seed=0)
    assert_allclose(obs.std(0), 2, rtol=0.05)


def test_make_vec_and_spaces_of_covid(device):
    envs = gym.make_vec("warpenv/Covid-v0", num_envs=2, device=device, episode_length=3)
    assert envs.metadata["autoreset_mode"] is envs.autoreset_mode is NEXT
    assert envs.single_observation_space["states"]["observation"].shape == (51, 13)
    assert envs.single_action_space["planner"] == gym.spaces.MultiDiscrete([21])
    assert envs.reset(seed=0)[0] in envs.observation_space
    for _ in range(3):
        actions = envs.sample_actions()
        obs, _, terminated, _, info = envs.step(actions)
        assert (
            actions in envs.action_space
            and obs in envs.observation_space
            and not info["illegal"]["states"].any()
        )
    assert terminated.all()
    envs.close()
    with pytest.raises(RuntimeError, match="closed"):
        envs.step(actions)


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize(
    ("actions", "message"),
    [([0, 1], r"shape \(3,\)"), ([0.0, 1.0, 1.0], "integers"), ([0, 2**32, 1], "replica 1")],
)
def test_bad_actions_are_named(device, tensors, actions, message):
    envs = gym.make_vec("warpenv/CartPole-v1", 3, device=device, tensors=tensors)
    envs.reset()
    with pytest.raises(ValueError, match=message):
        envs.step(actions)
        envs.sim.check_errors()
