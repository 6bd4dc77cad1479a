"""A game in which leaving pays the team more than staying, but only some steps later."""

import warpenv
from warpenv import Environment, Group, Spec, State
from warpenv.schema import Continuous, Discrete

RULES = """
__device__ void reset(Env& env, Team& team) { team.once([&] { env.sacrificed = 0; }); }

__device__ bool step(Env& env, Team& team) {
  const bool opening = env.t == 1;
  if (opening) team.once([&] { env.sacrificed = env.always_leaves || env.pair[0].action == 1; });
  const bool sacrificed = env.sacrificed;
  team.each(env.pair, [&](auto agent) {
    agent.reward = env.wage + (sacrificed ? env.prize * (env.t == env.length) : env.safety * opening);
    agent.shaped_reward = env.bribe * (opening && !sacrificed);
    if (agent.index == 0 && sacrificed) agent.alive = env.t >= env.returns_at;
  });
  return env.t >= env.length;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.pair, [&](auto agent) {
    const float time = agent.alive ? min(env.t, 4) / 4.f : NAN;
    agent.obs.set(time, 1.f * env.sacrificed, agent.index ? -1.f : 1.f);
  });
}
"""


class Sacrifice(Environment):
    """In the first step, agent 0 leaves by playing 1. Its team-mate's actions change nothing."""

    dead_earn: bool = True
    length: int = 5
    prize: float = 10.0  # for both, in the last step, after a sacrifice
    safety: float = 1.0  # for both, at once, for staying
    bribe: float = 0.0  # a shaped reward for staying
    wage: float = 0.0  # for both, in every step
    always_leaves: bool = False
    returns_at: int = 10**6  # the step in which agent 0 spawns again

    def declare(self):
        pair = Group(2, Continuous(3), Discrete(2), mortal=True, dead_earn=self.dead_earn, shaped=True)
        return Spec(code=RULES, groups={"pair": pair}, fields={"sacrificed": State(int)})


def share_that_leaves(trainer):
    """How often the trained agent 0 makes the sacrifice, when it samples."""
    with warpenv.make(trainer.sim.env, 200, trainer.sim.device) as sim:
        return trainer.policies["pair"].play(sim.reset(seed=0))[:, 0].float().mean().item()
