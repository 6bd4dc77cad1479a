"""Tiny problems with known answers. Their variants are run-time settings, so each compiles once."""

import torch

import warpenv
from warpenv import Environment, Group, Spec, State
from warpenv.schema import And, Continuous, Discrete, Image, Ranges, Set
from warpenv.train import TrainConfig, Trainer

GAME = """
__device__ void reset(Env& env, Team& team) {
  team.each(env.pair.size, [&](int i, Random& rng) { env.cue[i] = rng.integer(2); env.opening[i] = 0; });
}

__device__ bool step(Env& env, Team& team) {
  const int t = env.t;
  const float score = env.stake * ((env.pair[0].action == 1) - (env.rival[0].action == 2));
  team.each(env.pair, [&](auto agent, Random& rng) {
    const int i = agent.index;
    if (t == 1) env.opening[i] = agent.action;
    float opening = t == 1 && agent.action == 0 ? env.bribe : 0.f;
    float ending = t == env.length && env.opening[i] == 1 ? env.prize : 0.f;
    agent.reward = env.wage + score + opening + ending + env.match * (agent.action == env.cue[i])
                   + env.own_index * (agent.action == i);
    env.cue[i] = rng.integer(2);
    if (i == 1 && t == env.dies_at) agent.alive = false;
  });
  team.each(env.rival, [&](auto rival) { rival.reward = -score; });
  return t >= env.length;
}

__device__ void observe(Env& env, Team& team) {
  const int t = env.t;
  team.each(env.pair, [&](auto agent) {
    agent.obs.set(env.clock * t, 1.f * env.cue[agent.index], 1.f * (env.opening[agent.index] == 1));
    if (env.forbid_two) agent.mask.forbid(2);
    if (t % env.period != 0) agent.mask.allow_only(0);
  });
  team.each(env.rival, [&](auto rival) { rival.obs = 1.f; });
}
"""


class Game(Environment):
    length: int = 4
    period: int = 1  # the pair chooses on one step in so many
    dies_at: int = 0  # the step at which the second of the pair dies
    forbid_two: bool = False
    clock: float = 1.0  # 0 hides the time
    wage: float = 0.0  # for every step alive
    match: float = 0.0  # for playing one's own cue
    own_index: float = 0.0  # for playing one's own index, which is not observed
    bribe: float = 0.0  # at once, for opening with 0
    prize: float = 0.0  # at the end, for opening with 1
    stake: float = 0.0  # the pair wins it from the rival by playing 1; the rival wins it back by playing 2

    def declare(self):
        return Spec(
            code=GAME,
            groups={
                "pair": Group(2, Continuous(3), Discrete(3), masked=True, mortal=True),
                "rival": Group(1, Continuous(1), Discrete(3)),
            },
            fields={"cue": State(int, "pair"), "opening": State(int, "pair")},
        )


DIAL = """
__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) { env.cue = rng.integer(2); env.luck = rng.uniform(); });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    float miss = agent.action.dial - (env.cue ? 17.f : 13.f);
    int hits = (agent.action.keys[0] == env.cue) + (agent.action.keys[1] == 2);
    agent.reward = hits - miss * miss / 8 + env.jackpot * env.luck;
  });
  return true;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    agent.obs.vector.cue = 100.f + env.cue;
    agent.obs.vector.things.push() = 1.f;
    agent.obs.picture[0][0][0] = 255;
    agent.mask.keys[1].forbid(0);
  });
  team.once([&] { env.global_state = env.luck; });
}
"""


class Dial(Environment):
    """One step, two masked branches and a range, and a dict of observations. The best return is 2."""

    jackpot: float = 0.0  # times a draw that only the global state shows

    def declare(self):
        things = Set(Continuous(1), 2, heads=1, attention_size=2, value_size=2)
        sees = {
            "vector": And({"cue": Continuous(1), "things": things}),
            "picture": Image(1, 1, 1, encoding_size=2),
        }
        return Spec(
            code=DIAL,
            groups={"agent": Group(1, sees, {"keys": Discrete(2, 3), "dial": Ranges(10, 20)}, masked=True)},
            fields={"cue": State(int), "luck": State(float)},
            global_state=Continuous(1),
        )


QUICK = {"hidden": [16], "rollout_length": 8, "epochs": 2, "minibatches": 2, "learning_rate": [0.03, 0.003]}
ALONE = {"rival": {"mode": "constant"}}


def trainer_for(
    env, device="cpu", iterations=25, num_envs=32, seed=0, models=None, players=None, resume=None, **config
):
    config = QUICK | ({"groups": ALONE} if isinstance(env, Game) else {}) | config
    config = TrainConfig(**config, total_steps=iterations * num_envs * config["rollout_length"])
    return Trainer(warpenv.make(env, num_envs, device), config, seed, models, players, resume)


def trained(env, device="cpu", **options):
    trainer = trainer_for(env, device, **options)
    list(trainer)
    return trainer


def greedy_returns(trainer):
    """Each group's returns, (envs, agents), in one episode of greedy play."""
    sim = warpenv.make(trainer.sim.env, 64, trainer.sim.device)
    step = sim.reset(seed=99)
    while True:
        actions = {
            name: torch.zeros_like(action) for name, action in sim.sample_actions().items() if name == "rival"
        }
        step = sim.step(
            actions | {name: policy.play(step, greedy=True) for name, policy in trainer.policies.items()}
        )
        assert not any(illegal.any() for illegal in step.illegal.values())
        if (step.terminated | step.truncated).all():
            return step.episode["return"]


def weights_of(trainer):
    return torch.cat([learner.optimiser.weights.cpu() for learner in trainer.learners.values()])
