"""A tiny problem that needs memory, with forced steps, deaths and spawns."""

from warpenv import Environment, Group, Spec, State
from warpenv.schema import Continuous, Discrete

RECALL = """
__device__ void reset(Env& env, Team& team) {
  team.each(env.pair.size, [&](int i, Random& rng) { env.cue[i] = rng.integer(2); });
}

__device__ bool step(Env& env, Team& team) {
  const int t = env.t;
  team.each(env.pair, [&](auto agent, Random& rng) {
    agent.reward = env.wage + (t == env.length && agent.action == env.cue[agent.index]);
    if (agent.index == 1 && rng.uniform() < env.turnover) agent.alive = !agent.alive;
  });
  return t >= env.length;
}

__device__ void observe(Env& env, Team& team) {
  const int t = env.t;
  team.each(env.pair, [&](auto agent) {
    agent.obs.set(t == 0 ? 2.f * env.cue[agent.index] - 1.f : 0.f, 1.f * t);
    if (t == env.forced_at) agent.mask.allow_only(0);
  });
}
"""


class Recall(Environment):
    """Each agent sees its cue at first, and earns 1 for playing it at the end. A guess earns 0.5."""

    length: int = 5
    forced_at: int = 0  # so the cue is shown only at a forced step
    turnover: float = 0.0  # the chance, at each step, that the second agent dies or spawns
    wage: float = 0.0
    dead_earn: bool = False
    watched: bool = False  # adds a group that does nothing

    def declare(self):
        pair = Group(2, Continuous(2), Discrete(2), masked=True, mortal=True, dead_earn=self.dead_earn)
        watcher = {"watcher": Group(1, Continuous(1), Discrete(2))} if self.watched else {}
        return Spec(code=RECALL, groups={"pair": pair} | watcher, fields={"cue": State(int, "pair")})
