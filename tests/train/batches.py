"""Batches of seeds on small problems, and the same runs alone."""

import torch

import warpenv
from tests.train.sacrifice import Sacrifice
from tests.train.test_memory import EVENTFUL
from tests.train.toys import Dial, Game
from warpenv.runtime import seeding
from warpenv.train import TrainConfig, Trainer
from warpenv.train.draws import CountedDraws
from warpenv.train.runs.batches.batch import Batch, Start
from warpenv.train.runs.fingerprint import Fingerprint
from warpenv.train.runs.state import RunState

ENVS = 4
RANGES = warpenv.registry.resolve("mpe_spread", continuous_actions=True, max_episode_steps=7)
RIVALS = Game(dies_at=3, period=2, match=1, stake=1)
SMALL = {"hidden": [8], "rollout_length": 6, "total_steps": 240, "speed": {"precision": "float32"}}
PPO = {"epochs": 2, "minibatches": 2}
PQN = {"algorithm": "pqn", "epochs": 1, "minibatches": 2}
SAC = {"algorithm": "sac", "updates_per_step": 0.5, "batch_size": 12, "buffer_size": 150, "warmup_size": 100}
GRU = {"memory": "gru", "memory_width": 4}
# What the second seed of a batch changes.
OTHER = {
    "ppo": {"learning_rate": [0.01, 0], "entropy_weight": 0.1, "clip": 0.01, "gamma": 0.8, "gae_lambda": 0.5},
    "pqn": {"learning_rate": 0.01, "gamma": 0.8, "q_lambda": 0.3, "epsilon": [0.7, 0], "epsilon_decay": 0.2},
    "sac": {"learning_rate": 0.003, "gamma": 0.8, "initial_temperature": 0.5, "target_entropy": -3.0},
}
OTHER["a2c"] = OTHER["ppo"] | {"value_weight": 2.0}
QUICK_CASES = {"ppo": (EVENTFUL, PPO), "qmix": (EVENTFUL, PQN | {"mixer": "qmix"}), "sac": (RANGES, SAC)}
SLOW_CASES = {
    "a2c": (Dial(), {"algorithm": "a2c"}),
    "mappo": (Dial(), PPO | {"central_critic": True}),
    "ppo, gru": (EVENTFUL, PPO | GRU | {"agent_embedding": 2}),
    "mappo, lstm, own": (
        EVENTFUL,
        PPO | GRU | {"memory": "lstm", "central_critic": True, "share_weights": False},
    ),
    "ppo, frozen": (RIVALS, PPO | {"groups": {"rival": {"mode": "frozen", "memory": "mingru"}}}),
    "ppo and pqn": (RIVALS, PPO | {"groups": {"rival": {"algorithm": "pqn", "minibatches": 2}}}),
    "ppo, shaped": (Sacrifice(bribe=1, max_episode_steps=4), PPO | {"shaping": 0.5}),
    "pqn, own": (EVENTFUL, PQN | {"share_weights": False}),
    "vdn, gru, own": (EVENTFUL, PQN | GRU | {"mixer": "vdn", "share_weights": False}),
    "sac, gru": (RANGES, SAC | GRU),
    "sac, central, own": (RANGES, SAC | {"central_critic": True, "share_weights": False}),
}


def config_of(settings, other=False):
    settings = settings | ({"total_steps": 120, "shaping": [2, 0]} if other and "shaping" in settings else {})
    return TrainConfig.checked(SMALL | settings | (OTHER[settings.get("algorithm", "ppo")] if other else {}))


def batch_of(env, configs, seeds, device="cpu", resumed=None, envs=ENVS, wrap=lambda sim: sim):
    fingerprint = Fingerprint.of(env)
    states = [
        RunState(config, seed, envs, env, fingerprint) for config, seed in zip(configs, seeds, strict=True)
    ]
    starts = map(Start, states, resumed or [None] * len(seeds))
    return Batch(wrap(warpenv.make(env, envs * len(seeds), device)), list(starts))


def iterated(batch, times):
    """The outcomes of the last of so many iterations."""
    return [batch.iterate(range(len(batch.runs))) for _ in range(times)][-1]


def trained_alone(env, config, seed, device, iterations, monkeypatch):
    """An ordinary trainer that is given the random numbers of a batch, and its last metrics."""
    streams = []

    def counted_draws(_):
        streams.append(CountedDraws(torch.zeros((), dtype=torch.int64, device=device)))
        return streams[-1]

    speed = config.speed.model_copy(update={"skip_forced": False})
    with monkeypatch.context() as patch:
        patch.setattr("warpenv.train.seeds.Seeds.draws", counted_draws)
        trainer = Trainer(warpenv.make(env, ENVS, device), config.model_copy(update={"speed": speed}), seed)
    for iteration in range(iterations):
        for number, draws in enumerate(streams):
            draws.state.fill_(seeding.states([seed], iteration, number).item())
        metrics = trainer.iterate()
    return trainer, metrics


def untimed(metrics):
    return {
        key: value for key, value in metrics.items() if not key.startswith(("time/", "speed/", "seconds"))
    }


def same_tensors(first, second):
    """Whether two checkpoints hold the same bits."""
    return first.tensors.keys() == second.tensors.keys() and all(
        part.equal(second.tensors[name]) for name, part in first.tensors.items()
    )
