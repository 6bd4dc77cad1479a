import numpy as np
import pytest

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
