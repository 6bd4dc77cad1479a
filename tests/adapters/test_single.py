import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence

from tests.adapters.arena import Arena
from tests.core.steps import flat
from warpenv.adapters.group import GroupVectorEnv
from warpenv.adapters.single import SingleEnv
from warpenv.adapters.vector import VectorEnv
from warpenv.envs import BUILT_IN
from warpenv.registry import resolve

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized|not having a spec)")


@pytest.mark.parametrize("name", ["cartpole", "covid", "mpe_spread"])
def test_gymnasium_accepts_a_built_in(name):
    check_env(gymnasium.make(BUILT_IN[name].gymnasium_id).unwrapped)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_registered_time_limit_is_the_environments(name):
    assert gymnasium.spec(BUILT_IN[name].gymnasium_id).max_episode_steps == resolve(name).max_episode_steps


@pytest.mark.parametrize(("given", "length"), [({}, 200), *(({"max_episode_steps": n}, n) for n in (7, 260))])
def test_gymnasium_sets_the_time_limit(given, length):
    env = gymnasium.make("warpenv/Pendulum-v1", **given)
    envs = gymnasium.make_vec("warpenv/Pendulum-v1", device="cpu", **given)
    for each, action in (env, [0.0]), (envs, [[0.0]]):
        each.reset(seed=0)
        assert next(t for t in range(1, 999) if each.step(np.float32(action))[3]) == length


@pytest.mark.parametrize("adapter", [SingleEnv, VectorEnv, GroupVectorEnv])
def test_an_unknown_reset_option_is_refused_and_resets_nothing(adapter):
    env = adapter("cartpole", device="cpu")
    env.reset(seed=0)
    env.step(env.action_space.sample())
    with pytest.raises(ValueError, match="resetmask"):
        env.reset(options={"resetmask": np.array([False])})
    assert env.sim.data["t"].item() == 1


def test_gymnasium_accepts_groups(device):
    check_env(SingleEnv(Arena, "rgb_array", device))


def test_copying_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="snapshot"):
        copy.deepcopy(SingleEnv("cartpole"))


def test_stable_baselines_accepts_it():
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(SingleEnv("cartpole"))


def test_gymnasiums_own_batching_agrees_with_the_vector_env():
    ours, theirs = (
        gymnasium.make_vec("warpenv/CartPole-v1", 3, mode, device="cpu") for mode in (None, "sync")
    )
    assert data_equivalence(ours.reset(seed=4)[0], theirs.reset(seed=4)[0], exact=True)
    episodes = 0
    for actions in np.random.default_rng(0).integers(2, size=(80, 3)):
        expected = theirs.step(actions)[:4]
        for got, wanted in zip(ours.step(actions)[:4], expected, strict=True):
            np.testing.assert_array_equal(got, wanted)
        episodes += expected[2].sum()
    assert episodes > 3


def test_an_episode_ends_on_its_last_observation():
    env, endings = SingleEnv(Arena), set()
    for seed in range(12):
        last_step = env.reset(seed=seed)[1]["global_state"][1]
        for t in range(1, int(min(last_step, 6)) + 1):
            obs, reward, terminated, truncated, info = env.step(env.action_space.sample())
            assert (terminated, terminated or truncated) == (t == last_step, t == min(last_step, 6))
            assert obs["runners"]["observation"]["clock"][1, 0] == t + 1
            assert reward == pytest.approx(sum(x.sum() for x in info["rewards"].values()), abs=1e-5)
        endings.add(terminated)
    assert endings == {True, False}


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"])
def test_a_port_has_gymnasiums_reward_threshold(name):
    assert gymnasium.spec(f"warpenv/{name}").reward_threshold == gymnasium.spec(name).reward_threshold


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize("adapter", [VectorEnv, GroupVectorEnv])
def test_booleans_are_the_choices_0_and_1(device, adapter, tensors):
    envs = adapter("cartpole", num_envs=2, device=device, tensors=tensors)
    for push in np.array([True, False]), torch.tensor([True, False]), [True, False]:
        envs.reset(seed=0)
        velocity = envs.step(push)[0][:, 1]
        assert velocity[0] > 0.1 and velocity[1] < -0.1


def test_one_boolean_is_a_choice_too():
    env = SingleEnv("cartpole")
    env.reset(seed=0)
    assert env.step(True)[0][1] > 0.1
    assert env.sim.step(torch.tensor([[False]])).obs["agent"][0, 0, 1].abs() < 0.1


def test_final_info_is_what_gymnasiums_own_batching_gives():
    ours = VectorEnv(Arena, 3, "same_step", device="cpu")
    theirs = gymnasium.vector.SyncVectorEnv([lambda: SingleEnv(Arena)] * 3, autoreset_mode="SameStep")
    ours.reset(seed=0), theirs.reset(seed=0)
    endings = 0
    for _ in range(12):
        actions = ours.sample_actions()
        info, wanted = ours.step(actions)[4], theirs.step(actions)[4]
        ended = info["_final_info"]
        np.testing.assert_array_equal(ended, wanted.get("_final_info", False))
        if ended.any():
            final, wanted = flat(info["final_info"]), flat(wanted["final_info"])
            assert len(final) == 8  # three entries for each group, a metric and the global state
            for key, values in final.items():
                np.testing.assert_array_equal(values[ended], wanted[key][ended])
            endings += ended.sum()
    assert endings >= 6
