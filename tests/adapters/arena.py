"""A small environment with all that an adapter must carry, and rules simple enough to check by eye."""

import numpy as np

from warpenv import Environment, Group, Spec, State
from warpenv.schema import Continuous, Discrete, DiscreteExclusive, Image, Ranges

RULES = """
__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) { env.last_step = rng.integer(4, 9); });
  team.each(env.runners, [&](auto runner, Random& rng) {
    env.target[runner.index] = rng.integer(3);
    if (runner.index == 2 && env.joins_at > 0) runner.alive = false;
  });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.runners, [&](auto runner, Random& rng) {
    runner.reward = (runner.action[0] == env.target[runner.index]) - 0.25f * runner.action[1];
    env.target[runner.index] = rng.integer(3);
    if (runner.index == 0 && env.t == env.dies_at) runner.alive = false;
    if (runner.index == 0 && env.t == env.returns_at) runner.alive = true;
    if (runner.index == 2 && env.t == env.joins_at) runner.alive = true;
  });
  team.each(env.keepers, [&](auto keeper) {
    keeper.reward = keeper.action.gate + keeper.action.push[0] + keeper.action.push[1];
  });
  team.once([&] { env.metrics.steps += 1; });
  return env.t == env.last_step;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.runners, [&](auto runner) {
    runner.obs.target = env.target[runner.index];
    runner.obs.clock.set(env.t + 1, runner.index);
    runner.mask[0].forbid((env.target[runner.index] + 1) % 3);
  });
  team.each(env.keepers, [&](auto keeper) {
    keeper.obs[0][1][0] = env.t;
    keeper.mask.gate.forbid(1);
  });
  team.once([&] { env.global_state.set(env.t, env.last_step); });
}
"""


class Arena(Environment):
    """Runners earn 1 for naming their target. An episode terminates at a step from 4 to 8, or is cut at 6."""

    max_episode_steps: int = 6
    dies_at: int = 3  # runner 0
    returns_at: int = 0  # runner 0; 0 for never
    joins_at: int = 0  # runner 2; 0 for from the start

    def declare(self):
        sees = {"target": DiscreteExclusive(3), "clock": Continuous(2)}
        keeps = {"gate": Discrete(3), "push": Ranges(-1, [1, 2])}
        return Spec(
            code=RULES,
            groups={
                "runners": Group(3, sees, Discrete(3, 2), masked=True, mortal=True),
                "keepers": Group(2, Image(2, 2, 1), keeps, masked=True),
            },
            fields={"target": State(int, "runners"), "last_step": State(int)},
            team_size=32,
            metrics=["steps"],
            global_state=Continuous(2),
        )

    def render(self, data):
        return np.full((4, 4, 3), data["last_step"], np.uint8)
