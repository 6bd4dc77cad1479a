"""The network of a Grid, and training on one."""

import numpy as np
import pytest
import torch

from tests.schema.kernels import simulator
from warpenv import Group, Spec, State
from warpenv.schema import Continuous, Discrete, Grid
from warpenv.train import Trainer
from warpenv.train.encoders import build_encoder

# One cell of one channel is lit, and naming its column pays.
RULES = """
__device__ void reset(Env& env, Team& team) { team.once([&](Random& rng) { env.cell = rng.integer(12); }); }
__device__ bool step(Env& env, Team& team) {
  team.each(env.agents, [&](auto agent) { agent.reward = agent.action == env.cell % 4; });
  return true;
}
__device__ void observe(Env& env, Team& team) {
  team.each(env.agents, [&](auto agent) { agent.obs.map[env.cell / 4][env.cell % 4][1] = 20; });
}
"""


def test_the_default_is_the_scaled_cells_in_order():
    cells = torch.arange(2 * 3 * 24, dtype=torch.uint8).view(2, 3, 2, 3, 4)
    encoder = build_encoder(Grid(2, 3, 4, np.uint8, scale=8))
    assert torch.equal(encoder(cells), torch.arange(144).view(2, 3, 24) / 8)


def test_a_filter_reads_the_eight_cells_around_its_own():
    grid = Grid(4, 5, 3, filters=32)
    cells = torch.zeros(2, *grid.shape)
    cells[1, 0, 3, 2] = 1
    dark, lit = build_encoder(grid)(cells).view(2, 4, 5, 32)
    assert (lit != dark).any(-1).nonzero().tolist() == [
        [row, column] for row in (0, 1) for column in (2, 3, 4)
    ]


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"central_critic": True, "speed": {"precision": "bfloat16"}}, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("filters", [0, 4])
def test_ppo_finds_the_lit_column(device, filters, options):
    sees = {"map": Grid(3, 4, 2, np.uint8, scale=20, filters=filters), "nothing": Continuous(1)}
    spec = Spec(code=RULES, groups={"agents": Group(2, sees, Discrete(4))}, fields={"cell": State(int)})
    config = {"total_steps": 8000, "rollout_length": 4, "hidden": [16], "epochs": 1, "learning_rate": 0.02}
    *_, last = Trainer(simulator(spec, 64, device), config | options)
    assert last["return/agents"] > 0.95
