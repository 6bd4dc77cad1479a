import copy
import dataclasses
import pickle

import numpy as np
import pytest
from gymnasium.spaces import flatten

pytest.importorskip("pettingzoo")
from pettingzoo.test import parallel_api_test, parallel_seed_test

from tests.adapters.arena import Arena
from warpenv.adapters.pettingzoo import ParallelEnv
from warpenv.errors import WarpenvError


def legal(env, infos):
    return {agent: env.action_space(agent).sample(infos[agent]["action_mask"]) for agent in env.agents}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Arena, {}),
        (Arena, {"joins_at": 2}),
        (Arena, {"returns_at": 4, "keep_dead": True}),
        ("covid", {"max_episode_steps": 5}),
        ("cartpole", {}),
        ("mpe_spread", {}),
    ],
)
def test_pettingzoo_accepts_it(device, env, options):
    parallel_api_test(ParallelEnv(env, device=device, **options))
    if "joins_at" not in options:  # this checker seeds only the spaces of the agents there at the start
        parallel_seed_test(lambda: ParallelEnv(env, device=device, **options))


@pytest.mark.parametrize("seed", range(8))
def test_agents_follow_the_rules(seed):
    env = ParallelEnv(Arena, joins_at=2)
    obs, infos = env.reset(seed)
    last_step, t = env.state()[1], 0
    while env.agents:
        assert ("runners_0" in env.agents, "runners_2" in env.agents) == (t < 3, t >= 2)
        actions, target, t = legal(env, infos), obs["runners_1"]["target"].argmax(), t + 1
        obs, rewards, terminated, truncated, infos = env.step(actions)
        assert all(obs[agent] in env.observation_space(agent) for agent in obs)
        assert not any(info["illegal"] for info in infos.values())
        assert obs["runners_1"]["clock"].tolist() == [t + 1, 1]
        assert rewards["runners_1"] == (actions["runners_1"][0] == target) - actions["runners_1"][1] / 4
        keeper = actions["keepers_1"]
        assert rewards["keepers_1"] == pytest.approx(
            keeper["discrete"] + keeper["continuous"].sum(), abs=1e-5
        )
        assert terminated == {agent: t == last_step or (agent, t) == ("runners_0", 3) for agent in obs}
        assert last_step <= 6 or truncated == dict.fromkeys(obs, t == 6)
    assert t == min(last_step, 6)
    assert env.state() in env.state_space


def test_faults_are_named():
    env = ParallelEnv(Arena, dies_at=1, returns_at=2)
    actions = legal(env, env.reset(seed=0)[1])
    with pytest.raises(ValueError, match="no agent is named 'runner'"):
        env.step(actions | {"runner": 0})
    with pytest.raises(ValueError, match="no action for the agent 'runners_0'"):
        env.step({})
    with pytest.raises(ValueError, match="must be integers"):
        env.step(actions | {"runners_1": np.array([0.5, 0])})
    env.step(actions)
    with pytest.raises(WarpenvError, match=r"'runners_0' has come back.*keep_dead"):
        env.step(actions)


@pytest.mark.parametrize("name", ["simple_spread_v3", "simple_tag_v3"])
def test_the_state_is_laid_out_as_mpe2s(name):
    theirs = pytest.importorskip(f"mpe2.{name}").parallel_env()
    ours = ParallelEnv(f"mpe_{name.split('_')[1]}")
    assert ours.state_space == theirs.state_space
    for env in ours, theirs:
        env.reset(seed=0)
        obs, *_ = env.step(dict.fromkeys(env.agents, 1))
        np.testing.assert_array_equal(env.state(), np.concatenate([obs[agent] for agent in env.agents]))


class StatelessArena(Arena):
    def declare(self):
        spec = super().declare()
        code = spec.code.replace("env.global_state.set(env.t, env.last_step);", "")
        return dataclasses.replace(spec, code=code, global_state=None)


def test_a_joined_state_flattens_dicts_and_images_and_zeroes_the_dead():
    env = ParallelEnv(StatelessArena, dies_at=1)
    obs, *_ = env.step(legal(env, env.reset(seed=0)[1]))
    alive = [flatten(env.observation_space(agent), obs[agent]) for agent in env.possible_agents[1:]]
    np.testing.assert_array_equal(env.state(), np.concatenate([np.zeros(5), *alive]))
    assert env.state() in env.state_space


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_as_the_original_does(clone):
    env = ParallelEnv(Arena, max_episode_steps=5, stack=2)
    env.dies_at = 1
    infos = env.step(legal(env, env.reset(seed=3)[1]))[4]
    twin = clone(env)
    assert (twin.agents, twin.dies_at) == (env.possible_agents[1:], 1)
    np.testing.assert_array_equal(twin.state(), env.state())
    while env.agents:
        actions = legal(env, infos)
        *outcome, infos = env.step(actions)
        np.testing.assert_equal(twin.step(actions), (*outcome, infos))
    np.testing.assert_equal(twin.reset(), env.reset())


def test_a_copy_before_the_first_reset_keeps_what_was_written():
    env = ParallelEnv("covid", action_cooldown_period=3)
    env.sim.data["slope_multiplier"], env.subsidy_interval = 2, 7
    twin = copy.deepcopy(env)
    assert (twin.action_cooldown_period, twin.subsidy_interval) == (3, 7)
    assert twin.sim.data["slope_multiplier"] == 2


def test_max_cycles_is_the_time_limit():
    env = ParallelEnv("mpe_spread")
    env.max_cycles = 2
    env.reset(seed=0)
    assert [env.step(dict.fromkeys(env.agents, 0))[3]["agents_0"] for _ in range(2)] == [False, True]
