"""A squad whose members leave by choice and return on every fifth step. The rules write rewards for all."""

import warpenv
from warpenv import Group, Spec
from warpenv.schema import Continuous, Discrete

SIZE = 3
RULES = """
__device__ void reset(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) {
  team.each(env.squad, [&](auto member) {
    member.reward += 10 * env.t + member.index;
    member.shaped_reward -= env.t;
    member.alive = member.alive ? member.action == 0 : env.t % 5 == 0;
  });
  return false;
}
__device__ void observe(Env& env, Team& team) {
  team.each(env.squad, [&](auto member) { member.obs = env.t; });
}
"""


class Squad(warpenv.Environment):
    dead_earn: bool = True
    size: int = SIZE
    team_size: int = 1
    max_episode_steps: int | None = 7

    def declare(self):
        squad = Group(
            self.size, Continuous(1), Discrete(2), mortal=True, dead_earn=self.dead_earn, shaped=True
        )
        return Spec(code=RULES, groups={"squad": squad}, team_size=self.team_size)
