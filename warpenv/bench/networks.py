"""Training speed with each kind of memory, with a central critic, with a network for each agent, and PQN.

`python -m warpenv.bench.networks [--device cuda] [CASE…]` prints a JSON line for each case.
"""

import json
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

import click
import torch

import warpenv
from warpenv import Environment, Group, Spec
from warpenv.schema import Continuous, Discrete
from warpenv.train import Trainer
from warpenv.train.runs.plan import changed_config

NUM_ENVS = 128
WORK = {
    "rollout_length": 128,
    "epochs": 4,
    "minibatches": 4,
    "hidden": [128],
    "head_hidden": [128],
    "activation": "relu",
    "shared_trunk": True,
    "entropy_weight": 0.01,
    "normalise_observations": False,
}
GRU = {"memory": "gru", "memory_width": 128}
CASES: dict[str, dict[str, Any]] = {
    "no memory": {},
    "gru": GRU,
    "gru, not packed": GRU | {"speed.skip_forced": False},
    "mingru": GRU | {"memory": "mingru"},
    "lstm": GRU | {"memory": "lstm"},
    "separate critic": {"shared_trunk": False},
    "central critic": {"shared_trunk": False, "central_critic": True},
    "a network for each agent": {"share_weights": False},
    "pqn, vdn": {"algorithm": "pqn", "mixer": "vdn"},
    "pqn, qmix": {"algorithm": "pqn", "mixer": "qmix"},
    "pqn, vdn, gru": GRU | {"algorithm": "pqn", "mixer": "vdn"},
}
WARM_UP_ITERATIONS = {"cpu": 1, "cuda": 4}  # after which every CUDA graph is captured
MEASURED_ITERATIONS = 3

SKIRMISH = """
__device__ void reset(Env& env, Team& team) {}

__device__ bool step(Env& env, Team& team) {
  team.each(env.unit, [&](auto unit, Random& rng) {
    unit.reward = unit.action == 1;
    if (rng.uniform() < 0.014f) unit.alive = false;
  });
  return env.t >= 35 && team.random().uniform() < 0.075f;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.unit, [&](auto unit, Random& rng) {
    const float seen = rng.uniform();
    for (int i = 0; i < 127; i++) unit.obs[i] = seen * i / 127;
    if (seen < 0.5f) unit.mask.forbid(7);
  });
}
"""


class Skirmish(Environment):
    """A small battle's shapes, with next to no rules: five mortal agents, and episodes of about 47 steps."""

    def declare(self) -> Spec:
        units = Group(5, Continuous(127), Discrete(10), masked=True, mortal=True)
        return Spec(code=SKIRMISH, groups={"unit": units})


def run(device: str | torch.device, cases: Iterable[str] = CASES) -> Iterator[dict[str, Any]]:
    """A row for each case, from its median iteration."""
    for name in cases:
        config = changed_config(WORK, CASES[name])
        with warpenv.make(Skirmish(), NUM_ENVS, device) as sim, Trainer(sim, config) as trainer:
            for _ in range(WARM_UP_ITERATIONS[sim.device.type]):
                trainer.iterate()
            records = [trainer.iterate() for _ in range(MEASURED_ITERATIONS)]
        speed = statistics.median(record["speed/agent_steps_per_s"] for record in records)
        decisions = statistics.mean(record["decision_share/unit"] for record in records)
        yield {"case": name, "device": str(sim.device), "agent_steps_per_s": speed, "alive_share": decisions}


@click.command(help=__doc__)
@click.option("--device", default="auto")
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
def main(device: str, cases: tuple[str, ...]) -> None:
    for row in run(device, cases or CASES):
        click.echo(json.dumps(row))


if __name__ == "__main__":
    main()
