"""Tiny problems for the value-based algorithms, and a trainer for them."""

import warpenv
from warpenv import Environment, Group, Spec, State
from warpenv.evaluation import evaluate
from warpenv.schema import And, Continuous, Discrete, Image, Ranges, Set
from warpenv.train import Trainer

TABLES = """
__device__ void reset(Env& env, Team& team) { team.once([&] { env.table = 0; }); }

__device__ bool step(Env& env, Team& team) {
  const int table = env.table, ones = env.pair[0].action + env.pair[1].action;
  const float payoff = table == 0 ? 0 : table == 1 ? 7 : ones == 2 ? 8 : ones;
  team.each(env.pair, [&](auto agent) {
    agent.reward = env.gifts ? 3.f * (ones - agent.action) - agent.action : payoff;
  });
  team.once([&] { env.table = 1 + env.pair[0].action; });
  return env.gifts || table != 0;
}

__device__ void observe(Env& env, Team& team) {
  const int table = env.table;
  team.each(env.pair, [&](auto agent) {
    agent.obs.set(1.f * (table == 0), 1.f * (table == 1), 1.f * (table == 2), 1.f * agent.index);
  });
}
"""


class Tables(Environment):
    """The two-step game of the QMIX paper: agent 0 picks a table that pays 7, or [[0, 1], [1, 8]].

    With `gifts` it is one step instead, in which playing 1 costs an agent 1 and gives the other 3.
    """

    gifts: bool = False

    def declare(self):
        return Spec(
            code=TABLES, groups={"pair": Group(2, Continuous(4), Discrete(2))}, fields={"table": State(int)}
        )


SLIDERS = """
__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) { env.cue = rng.integer(2) - 0.5f; env.sacrificed = 0; });
}

__device__ bool step(Env& env, Team& team) {
  const bool opening = env.t == 1, ending = env.t == env.length;
  if (opening) team.once([&] { env.sacrificed = env.prize > 0 && env.pair[0].action > 0; });
  const bool sacrificed = env.sacrificed;
  const float product = env.pair[0].action * env.pair[1].action;
  team.each(env.pair, [&](auto agent) {
    const float miss = agent.action - env.cue;
    agent.reward = (sacrificed ? env.prize * ending : env.safety * opening)
                   + ending * (env.together * (product + env.cue) - env.recall * miss * miss);
    agent.shaped_reward = env.bribe * (opening && !sacrificed);
    if (agent.index == 0 && sacrificed) agent.alive = false;
  });
  return ending;
}

__device__ void observe(Env& env, Team& team) {
  const bool shown = env.recall > 0 && env.t == 0;
  team.each(env.pair, [&](auto agent) {
    agent.obs.set(agent.alive ? 1.f * env.t : NAN, shown ? env.cue : 0.f, 1.f * agent.index);
  });
  team.once([&] { env.global_state = env.cue; });
}
"""


class Sliders(Environment):
    """Several problems for a pair with a continuous action in [-1, 1], and a cue of ±0.5."""

    dead_earn: bool = True
    length: int = 3
    prize: float = 0.0  # for both at the end, if agent 0 leaves by opening with an action above 0
    safety: float = 0.0  # for both at once, if it stays
    bribe: float = 0.0  # a shaped reward for staying
    recall: float = (
        0.0  # the cost of the last action's squared distance from the cue, which is shown at first
    )
    together: float = 0.0  # times the product of the last actions plus the cue, which only the state shows

    def declare(self):
        pair = Group(2, Continuous(3), Ranges(-1, 1), mortal=True, dead_earn=self.dead_earn, shaped=True)
        fields = {"cue": State(float), "sacrificed": State(int)}
        return Spec(code=SLIDERS, groups={"pair": pair}, fields=fields, global_state=Continuous(1))


CHURN = """
__device__ void reset(Env& env, Team& team) {}

__device__ bool step(Env& env, Team& team) {
  team.each(env.trio, [&](auto agent, Random& rng) {
    agent.reward = rng.uniform();
    agent.shaped_reward = rng.uniform();
    if (rng.uniform() < 0.3f) agent.alive = !agent.alive;
  });
  team.once([&](Random& rng) { env.luck = rng.uniform(); });
  return env.luck < 0.1f;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.trio, [&](auto agent, Random& rng) {
    agent.obs.set(agent.alive ? rng.uniform() : NAN, 1.f * env.t);
    MASKS
  });
}
"""
MASKS = """
    const bool forced = env.luck > env.freedom;
    if (forced || rng.uniform() < 0.3f) agent.mask[0].allow_only(rng.integer(2));
    if (forced) agent.mask[1].allow_only(rng.integer(3)); else agent.mask[1].forbid(rng.integer(3));
"""


class Churn(Environment):
    """Everything at random: rewards, masks on two branches, forced steps, deaths, spawns and ends."""

    max_episode_steps: int = 4
    continuous: bool = False
    dead_earn: bool = False
    freedom: float = 0.7  # the share of steps that are not forced

    def declare(self):
        action = Ranges([-1, 2], [1, 5]) if self.continuous else Discrete(2, 3)
        options = {"masked": not self.continuous, "mortal": True, "dead_earn": self.dead_earn, "shaped": True}
        return Spec(
            code=CHURN.replace("MASKS", "" if self.continuous else MASKS),
            groups={"trio": Group(3, Continuous(2), action, **options)},
            fields={"luck": State(float)},
        )


PICTURES = """
__device__ void reset(Env& env, Team& team) {
  team.each(env.pair.size, [&](int i, Random& rng) { env.cue[i] = rng.integer(2); });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.pair, [&](auto agent) { agent.reward = (agent.action > 0) == env.cue[agent.index]; });
  return true;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.pair, [&](auto agent) {
    agent.obs.vector.things.push() = 1.f;
    agent.obs.picture[0][0][0] = 255 * env.cue[agent.index];
  });
}
"""


class Pictures(Environment):
    """One step, in which each agent earns 1 for an action above 0 exactly when its picture is lit."""

    continuous: bool = False

    def declare(self):
        things = Set(Continuous(1), 2, heads=1, attention_size=2, value_size=2)
        sees = {"vector": And({"things": things}), "picture": Image(1, 1, 1, encoding_size=8)}
        pair = Group(2, sees, Ranges(-1, 1) if self.continuous else Discrete(2))
        return Spec(code=PICTURES, groups={"pair": pair}, fields={"cue": State(int, "pair")})


def make_trainer(
    env, device="cpu", seed=0, num_envs=32, iterations=20, rollout_length=8, resume=None, **config
):
    steps = {"rollout_length": rollout_length, "total_steps": iterations * num_envs * rollout_length}
    return Trainer(warpenv.make(env, num_envs, device), config | steps, seed, resume=resume)


def train_fully(*arguments, **options):
    trainer = make_trainer(*arguments, **options)
    list(trainer)
    return trainer


def greedy_return(trainer, episodes=64):
    """The mean return of an agent of the first trained group."""
    name, policy = next(iter(trainer.policies.items()))
    with warpenv.make(trainer.sim.env, episodes, trainer.sim.device, "next_step") as sim:
        return evaluate(sim, lambda step: {name: policy.play(step, greedy=True)}, 99).returns[name].mean()
