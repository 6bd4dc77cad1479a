import numpy as np
import pytest

pytest.importorskip("sb3_contrib")
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecMonitor

from tests.adapters.arena import Arena
from warpenv.adapters.sb3 import SB3VecEnv
from warpenv.adapters.single import SingleEnv


def runners(num_envs, **options):
    return SB3VecEnv(Arena, "runners", {"keepers": "random"}, num_envs, **options)


def test_it_agrees_with_sb3s_own_batching(device):
    options = {"max_episode_steps": 15, "device": device}
    ours = SB3VecEnv("cartpole", num_envs=4, **options)
    theirs = DummyVecEnv([lambda: SingleEnv("cartpole", **options)] * 4)
    assert ours.seed(3) == theirs.seed(3)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    endings = set()
    for actions in np.random.default_rng(0).integers(2, size=(60, 4)):
        (*got, infos), (*wanted, wanted_infos) = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(got, wanted)
        for done, info, wanted_info in zip(got[2], infos, wanted_infos, strict=True):
            np.testing.assert_equal(info, wanted_info if done else {})
            endings.add(info.get("TimeLimit.truncated"))
    assert endings == {None, True, False}


def test_only_the_living_are_bootstrapped_at_a_time_limit():
    envs = runners(1, max_episode_steps=3, dies_at=2)
    envs.reset()
    for _ in range(3):
        obs, _, dones, infos = envs.step(envs.rows.sample_actions())
    assert dones.all() and (obs["clock"][:, 0] == 1).all()
    assert [info["TimeLimit.truncated"] for info in infos] == [False, True, True]
    assert infos[2]["terminal_observation"]["clock"].tolist() == [4, 2]
    np.testing.assert_array_equal(get_action_masks(envs)[:, :3], 1 - np.roll(obs["target"], 1, 1))
    np.testing.assert_array_equal(envs.env_method("action_masks", indices=2), envs.action_masks()[2:])


def test_maskable_ppo_learns():
    envs = runners(16, device="cpu")
    checked = VecMonitor(VecCheckNan(envs, raise_exception=True))
    model = MaskablePPO(
        "MultiInputPolicy", checked, 0.01, n_steps=8, batch_size=384, gamma=0.5, seed=0, device="cpu"
    )
    model.learn(4000)
    obs = envs.reset()
    _, rewards, _, _ = envs.step(model.predict(obs, deterministic=True, action_masks=envs.action_masks())[0])
    assert rewards.mean() > 0.95  # random legal play earns 0.375


def test_mixed_actions_are_refused():
    with pytest.raises(ValueError, match="'keepers' has both discrete and continuous"):
        SB3VecEnv(Arena, "keepers", {"runners": "random"})


def test_reset_options_are_refused():
    envs = SB3VecEnv("cartpole", num_envs=2)
    envs.set_options({"low": -0.2})
    with pytest.raises(ValueError, match="low"):
        envs.reset()
