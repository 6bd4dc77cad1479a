"""Every adapter pays the dead of a `dead_earn` group, and shows shaped rewards apart.

Member 0 leaves in step 1. In step t, member i earns 10 t + i, and its shaped reward is -t.
"""

import numpy as np
import pytest
import torch

from tests.core.squad import Squad
from warpenv.adapters.group import GroupVectorEnv
from warpenv.adapters.vector import VectorEnv

LEAVE = np.array([1, 0, 0])


def test_vector_env():
    envs = VectorEnv(Squad, 1, device="cpu", autoreset="same_step")
    assert "shaped_rewards" not in envs.reset(seed=0)[1]
    for _ in range(2):
        _, reward, _, _, info = envs.step({"squad": LEAVE[None]})
    assert reward.tolist() == [63]
    assert info["shaped_rewards"]["squad"].tolist() == [[-2, -2, -2]]
    assert info["final_info"]["shaped_rewards"]["squad"].tolist() == [[-2, -2, -2]]


@pytest.mark.slow
def test_a_lone_agent_has_a_plain_shaped_reward():
    envs = VectorEnv(Squad, 2, device="cpu", size=1)
    envs.reset(seed=0)
    assert envs.step(np.zeros(2, int))[-1]["shaped_reward"].tolist() == [-1, -1]


def test_a_dead_row_is_truncated_and_not_terminated():
    envs = GroupVectorEnv(Squad, num_envs=1, device="cpu", max_episode_steps=2)
    envs.reset(seed=0)
    for _ in range(2):
        _, reward, terminated, truncated, info = envs.step(LEAVE)
    assert reward.tolist() == [20, 21, 22] and info["shaped_reward"].tolist() == [-2, -2, -2]
    assert truncated.all() and not terminated.any()


def test_pettingzoo_keeps_listing_the_dead():
    env = pytest.importorskip("warpenv.adapters.pettingzoo").ParallelEnv(Squad)
    env.reset(seed=0)
    for _ in range(2):
        _, rewards, terminations, _, infos = env.step(dict(zip(env.agents, LEAVE, strict=True)))
    assert rewards["squad_0"] == 20 and not any(terminations.values())
    assert infos["squad_0"] == {"alive": False, "shaped_reward": -2}


def test_sb3():
    envs = pytest.importorskip("warpenv.adapters.sb3").SB3VecEnv(Squad, num_envs=1, device="cpu")
    envs.reset()
    for _ in range(2):
        _, rewards, _, infos = envs.step(LEAVE)
    assert rewards.tolist() == [20, 21, 22] and infos == [{"shaped_reward": -2}] * 3


def test_torchrl():
    env = pytest.importorskip("warpenv.adapters.torchrl").TorchRLEnv(Squad, 1, device="cpu")
    env.check_env_specs()
    leave = env.from_simulator({"squad": torch.tensor(LEAVE[None])})
    after = env.rollout(2, lambda state: state.update(leave))["next", "squad"][0, -1]
    assert after["reward"].flatten().tolist() == [20, 21, 22]
    assert after["shaped_reward"].flatten().tolist() == [-2, -2, -2]
    assert after["mask"].tolist() == [False, True, True] and not after["done"].any()
