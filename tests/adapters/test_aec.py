import copy
import dataclasses
import pickle

import numpy as np
import pytest

pytest.importorskip("pettingzoo")
from pettingzoo.test import api_test, seed_test
from pettingzoo.utils import aec_to_parallel

from tests.adapters.arena import Arena
from warpenv import Environment, Group, Parameter, Spec, State
from warpenv.adapters.pettingzoo import AECEnv, ParallelEnv
from warpenv.errors import WarpenvError
from warpenv.schema import And, Continuous, Discrete


class Sides(Environment):
    """Two reds move together, and then one blue. Each mover earns its action, and red 0 dies in step 3."""

    def declare(self):
        side = Group(2, Continuous(1), Discrete(3), mortal=True, shaped=True)
        return Spec(
            groups={"red": side, "blue": dataclasses.replace(side, size=1)},
            fields={"moving": State(bool, "everyone")},
            turn="moving",
        )

    def reset(self):
        self.moving = np.array([True, True, False])

    def step(self):
        for agent in self.everyone:
            agent.reward = 10 if not self.moving[agent.id] else 0
        self.red.reward += self.red.action
        self.blue.reward += self.blue.action
        self.red.shaped_reward = self.t
        self.red[0].alive = self.t < 3
        self.moving = ~self.moving
        return self.t == 5

    def observe(self):
        self.red.obs = self.blue.obs = self.t


class ArrayArena(Arena):
    """PettingZoo's checker cannot compare one agent's dict of observations with another's array."""

    def declare(self):
        spec = super().declare()
        runners = spec.groups["runners"]
        runners = dataclasses.replace(runners, observation=And(runners.observation))
        return dataclasses.replace(spec, groups=spec.groups | {"runners": runners})


def legal(env):
    _, _, terminated, truncated, info = env.last()
    space = env.action_space(env.agent_selection)
    return None if terminated or truncated else space.sample(info.get("action_mask"))


def seeded(env, seed):
    env.reset(seed)
    for agent in env.possible_agents:
        env.action_space(agent).seed(seed)
    return env


@pytest.mark.filterwarnings("ignore::UserWarning")  # its advice, such as to give all agents one space
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("hanabi", {}),
        ("paint", {}),
        pytest.param("mpe_tag", {}, marks=pytest.mark.slow),
        (Sides, {}),
        pytest.param(ArrayArena, {"joins_at": 2}, marks=pytest.mark.slow),
        pytest.param(ArrayArena, {"returns_at": 4, "keep_dead": True}, marks=pytest.mark.slow),
    ],
)
def test_pettingzoo_accepts_it(device, env, options):
    api_test(AECEnv(env, device=device, **options), num_cycles=200)
    if "joins_at" not in options:  # this checker seeds only the spaces of the agents there at the start
        seed_test(lambda: AECEnv(env, device=device, **options), num_cycles=30)


def test_a_side_moves_together_and_rewards_add_up_between_its_turns():
    env, seen = AECEnv(Sides), []
    env.reset(seed=0)
    for agent in env.agent_iter():
        obs, reward, terminated, _, info = env.last()
        seen.append((agent, obs.item(), reward, info["shaped_reward"], terminated))
        env.step(None if terminated else 1 + (agent == "red_1"))
    assert seen == [
        ("red_0", 0, 0, 0, False),
        ("red_1", 0, 0, 0, False),
        ("blue_0", 1, 10, 0, False),
        ("red_0", 2, 1 + 10, 1 + 2, False),
        ("red_1", 2, 2 + 10, 1 + 2, False),
        ("red_0", 3, 1, 3, True),
        ("blue_0", 3, 1 + 10, 0, False),
        ("red_1", 4, 2 + 10, 3 + 4, False),
        ("red_1", 5, 2, 5, True),
        ("blue_0", 5, 1 + 10, 0, True),
    ]
    with pytest.raises(WarpenvError, match="call reset"):
        env.step(0)


@pytest.mark.parametrize("name", ["hanabi", "paint"])
def test_only_players_with_a_choice_are_asked_and_the_game_is_the_parallel_one(name):
    env, parallel = seeded(AECEnv(name), 1), ParallelEnv(name)
    obs, infos = parallel.reset(seed=1)
    for step in range(150):
        masks = {agent: infos[agent]["action_mask"] for agent in parallel.agents}
        actions = {agent: parallel.action_space(agent).sample(masks[agent]) for agent in masks}
        mover = parallel.sim.data["mover"].item()
        for agent in parallel.agents if (name, step) == ("paint", 0) else [f"players_{mover}"]:
            assert env.agent_selection == agent and not env.infos[agent]["illegal"]
            np.testing.assert_equal(
                (env.observe(agent), env.infos[agent]["action_mask"]), (obs[agent], masks[agent])
            )
            env.step(actions[agent])
        obs, rewards, terminations, _, infos = parallel.step(actions)
        assert (env.rewards, env.terminations) == (rewards, terminations)
        if not parallel.agents:
            break
    assert step >= 2


def test_an_illegal_move_is_still_reported_at_the_next_turn():
    env = seeded(AECEnv("hanabi"), 0)
    env.step(0)  # a discard, with every token in hand
    env.step(5)
    assert (env.agent_selection, env.last()[4]["illegal"]) == ("players_0", True)
    assert not env.infos["players_1"]["illegal"]


@pytest.mark.parametrize("seed", range(4))
def test_without_turns_it_converts_to_the_parallel_env(seed):
    converted, parallel = aec_to_parallel(AECEnv(Arena)), ParallelEnv(Arena)
    obs, infos = parallel.reset(seed)
    np.testing.assert_equal(converted.reset(seed), (obs, infos))
    while parallel.agents:
        actions = {
            each: parallel.action_space(each).sample(infos[each]["action_mask"]) for each in parallel.agents
        }
        *outcome, infos = parallel.step(actions)
        np.testing.assert_equal([dict(each) for each in converted.step(actions)], [*outcome, infos])
        assert converted.agents == parallel.agents


def test_a_bad_action_is_refused_at_once_and_may_be_tried_again():
    env = AECEnv(Arena)
    with pytest.raises(WarpenvError, match="reset"):
        env.step([0, 0])
    env.reset(seed=0)
    for bad in (None, 0, [3, 0], [0.5, 0], "no"):
        with pytest.raises(ValueError, match="the action of 'runners_0' must be in MultiDiscrete"):
            env.step(bad)
    reused = np.zeros(2, int)
    for second in (0, 1, 0):
        reused[1] = second
        env.step(reused)
    for bad in (0, {"discrete": 0}, {"discrete": 0, "continuous": [np.nan, 0]}):
        with pytest.raises(ValueError, match="the action of 'keepers_0'"):
            env.step(bad)
    for _ in range(2):
        env.step({"discrete": False, "continuous": [9, 9]})
    assert env.rewards["keepers_0"] == 3 and env.rewards["runners_1"] % 1 == 0.75


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("name", [Arena, "hanabi"])
def test_a_copy_goes_on_from_the_middle_of_a_round(clone, name):
    env = seeded(AECEnv(name), 3)
    env.step(legal(env))
    twin = clone(env)
    for agent in env.agent_iter():
        np.testing.assert_equal((twin.agent_selection, twin.last()), (agent, env.last()))
        action = legal(env)
        env.step(action), twin.step(action)
    assert not twin.agents


@pytest.mark.parametrize("field", [None, State(float), State(int, 2), State(bool), Parameter(int)])
def test_a_turn_must_name_a_field_that_can_hold_one(field):
    with pytest.raises(ValueError, match=r"turn must name a field.*got 'moving'"):
        dataclasses.replace(Sides().declare(), fields={"moving": field} if field else {})
