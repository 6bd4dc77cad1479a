"""A small environment with every kind of ending, mask and action, and its twin in plain Python."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.core import philox
from warpenv import Environment, Group, Parameter, Size, Spec, State
from warpenv.schema import And, Array, Continuous, Discrete, DiscreteExclusive, Ranges


class Herd(Environment):
    num_walkers: Size = 3
    cliff: int = 7
    max_episode_steps: int | None = 5

    def declare(self):
        sees = And({"place": Continuous(1, scale=2), "parity": DiscreteExclusive(2)})
        does = {"lean": Ranges([-1, 0], [1, 2]), "call": Discrete(8)}
        return Spec(
            source="herd.cu",
            groups={
                "walkers": Group(self.num_walkers, sees, Discrete(3, 40), masked=True, mortal=True),
                "shepherd": Group(1, Array(Continuous(2), self.num_walkers), does),
            },
            fields={"place": State(int, "walkers"), "bonus": Parameter(float, value=0.25)},
            metrics=["strides"],
            global_state=Continuous(1),
        )


def _group(agents, size, choices):
    observation, mask = (
        spaces.Box(-np.inf, np.inf, (agents, size)),
        spaces.Box(0, 1, (agents, choices), np.int8),
    )
    return spaces.Dict([("observation", observation), ("action_mask", mask)])


class HerdTwin(gym.Env):
    def __init__(self, n):
        self.n = n
        self.observation_space = spaces.Dict(
            [("walkers", _group(n, 3, 43)), ("shepherd", _group(1, 2 * n, 8))]
        )
        lean = spaces.Box(np.float32([[-1, 0]]), np.float32([[1, 2]]))
        shepherd = spaces.Dict([("discrete", spaces.MultiDiscrete([8])), ("continuous", lean)])
        self.action_space = spaces.Dict(
            [("walkers", spaces.MultiDiscrete([[3, 40]] * n)), ("shepherd", shepherd)]
        )

    def reset(self, *, seed=None, options=None):
        self.seed, self.episode = (self.seed, self.episode + 1) if seed is None else (seed, 0)
        draws = [philox.bits(self.seed, 0, self.episode, 0, philox.RESETTING, 1, i) for i in range(self.n)]
        self.place, self.alive, self.t = np.array([5 * x >> 32 for x in draws]), np.ones(self.n, bool), 0
        return self.observe(), {}

    def masks(self):
        first, second = np.ones((self.n, 3), bool), np.ones((self.n, 40), bool)
        first[self.place % 2 == 1, 0] = False
        second[self.place % 3 == 0, :35] = False
        for mask in (first, second):
            mask[~self.alive] = np.arange(mask.shape[1]) == 0
        return first, second

    def observe(self):
        walkers = np.stack([self.place / 2, self.place % 2 == 0, self.place % 2], 1)
        shepherd = np.stack([self.place, np.full(self.n, self.t)], 1).reshape(1, -1)
        return {
            "walkers": {"observation": np.float32(walkers), "action_mask": np.int8(np.hstack(self.masks()))},
            "shepherd": {"observation": np.float32(shepherd), "action_mask": np.ones((1, 8), np.int8)},
        }

    def step(self, action):
        stride, extra = (
            np.where(mask[np.arange(self.n), wanted], wanted, mask.argmax(1))
            for mask, wanted in zip(self.masks(), action["walkers"].T, strict=True)
        )
        was_alive, self.t = self.alive, self.t + 1
        self.place = self.place + stride
        self.alive = self.place < 7
        lean = np.clip(action["shepherd"]["continuous"][0], [-1, 0], [1, 2])
        rewards = {"walkers": was_alive * (self.place + 0.25 * extra), "shepherd": lean[:1] - lean[1:]}
        terminated = bool(not self.alive.any() or action["shepherd"]["discrete"][0] == 7)
        info = {
            "rewards": rewards,
            "illegal": {"walkers": (np.stack([stride, extra], 1) != action["walkers"]).any(1)},
            "agent_terminated": {
                "walkers": was_alive & (~self.alive | terminated),
                "shepherd": np.array([terminated]),
            },
        }
        return self.observe(), sum(x.sum() for x in rewards.values()), terminated, self.t >= 5, info
