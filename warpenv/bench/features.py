"""What each kind of network and algorithm costs, beside plain PPO on the same rollouts of MPE spread."""

import time
from collections.abc import Iterator
from typing import Any

import torch

import warpenv
from warpenv.train import Trainer
from warpenv.train.cpu_graphs import CAPTURED_AT_CALL

SIZES = (16, 1024)  # replicas
MEASURED_SECONDS = 0.5
LONGEST_WARM_UP = 1.0  # seconds; where iterations are that slow, graphs make no difference
COMMON = {"rollout_length": 25, "total_steps": 10**7}
ONE_PASS = {"epochs": 1, "minibatches": 4}
FEATURES: dict[str, dict[str, Any]] = {
    "ppo": ONE_PASS,
    "central critic": ONE_PASS | {"central_critic": True},
    "a network for each agent": ONE_PASS | {"share_weights": False},
    **{kind: ONE_PASS | {"memory": kind} for kind in ("mingru", "gru", "lstm")},
    "pqn": ONE_PASS | {"algorithm": "pqn"},
    "pqn with qmix": ONE_PASS | {"algorithm": "pqn", "mixer": "qmix"},
    "sac": {"algorithm": "sac", "updates_per_step": 1},
}


def run(device: str | torch.device) -> Iterator[dict[str, Any]]:
    """The throughput of each feature at each size."""
    for num_envs in SIZES:
        for name, settings in FEATURES.items():
            continuous = settings.get("algorithm") == "sac"
            with warpenv.make("mpe_spread", num_envs, device, continuous_actions=continuous) as sim:
                trainer = Trainer(sim, COMMON | settings)
                while trainer.iteration < CAPTURED_AT_CALL and trainer.seconds < LONGEST_WARM_UP:
                    trainer.iterate()
                first, start = trainer.steps, time.perf_counter()
                while (seconds := time.perf_counter() - start) < MEASURED_SECONDS:
                    trainer.iterate()
                rate = (trainer.steps - first) * sim.spec.num_agents / seconds
            yield {"case": f"feature: {name}", "num_envs": num_envs, "agent_steps_per_s": rate}
