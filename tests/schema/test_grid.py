"""The Grid element: declared, written by a kernel, stacked and stored."""

import numpy as np
import pytest
import torch

from tests.schema.kernels import observing, poisoned, simulator
from warpenv import Group, Spec
from warpenv.adapters.spaces import observation_space
from warpenv.errors import KernelError
from warpenv.schema import And, Discrete, Grid, Image, compatible, from_json, stacked, to_json

# Eight agents with at most 32 floats each are staged transposed by a wide team on a CPU.
AGENTS = 8
PARTS = {"small": Grid(2, 3, 5, scale=4), "wide": Grid(3, 2, 7), "bytes": Grid(4, 5, 26, np.uint8)}
RULES = observing("""
  team.each(env.agents, [&](auto agent) {
    auto draw = [&](auto grid, auto value) {
      for (int row = 0; row < grid.size; ++row)
        for (int column = 0; column < grid[0].size; ++column)
          grid[row][column][(row + 2 * column + agent.index) % grid[0][0].size] += value;
    };
    draw(agent.obs.small, env.t - .5f), draw(agent.obs.wide, env.t - .5f), draw(agent.obs.bytes, env.t + 1);
  });
""")


def drawn(grid, t):
    """What the rules draw at time t, and zeros before the episode: (agents, height, width, channels)."""
    frame = np.zeros((AGENTS, *grid.shape), grid.dtype)
    if t >= 0:
        for agent, row, column in np.ndindex(frame.shape[:3]):
            value = t + 1 if grid.dtype == np.uint8 else t - 0.5
            frame[agent, row, column, (row + 2 * column + agent) % grid.channels] = value
    return frame


@pytest.mark.parametrize(("team_size", "stack"), [(32, 2), pytest.param(1, 1, marks=pytest.mark.slow)])
def test_a_kernel_writes_cells_on_zeroed_memory(device, team_size, stack):
    spec = Spec(code=RULES, groups={"agents": Group(AGENTS, PARTS, Discrete(2))}, team_size=team_size)
    sim = simulator(spec, 3, device, stack=stack)
    step = sim.reset()
    for t in range(1, 4):
        sim.step(sim.sample_actions(), out=poisoned(step))
        for name, grid in PARTS.items():
            frames = np.concatenate([drawn(grid, t - age) for age in reversed(range(stack))], -1)
            seen = step.obs["agents"][name].cpu()
            assert seen.dtype == torch.from_numpy(frames).dtype
            assert (seen.numpy() == frames).all()
            assert observation_space(sim.groups["agents"].observation)[name].contains(frames[0])


def test_a_channel_out_of_range_is_a_fault(device):
    rules = observing("team.each(env.agents, [&](auto agent) { agent.obs[0][0][env.t + 1] = 1; });")
    sim = simulator(Spec(code=rules, groups={"agents": Group(1, Grid(3, 3, 2), Discrete(2))}), 1, device)
    assert sim.reset().obs["agents"].nonzero().tolist() == [[0, 0, 0, 0, 1]]
    with pytest.raises(KernelError, match=r"obs\.agents"):
        sim.step(sim.sample_actions())
        sim.check_errors()


def test_json_values_and_compatibility():
    grid = Grid(1, 2, 2, np.uint8, scale=20, filters=8)
    assert from_json(to_json({"map": grid, **PARTS})) == {"map": grid, **PARTS}
    assert stacked(grid, 3) == Grid(1, 2, 6, "uint8", scale=20, filters=8)
    assert grid.decode(grid.encode([[[0, 40], [255, 1]]])).tolist() == [[[0, 40], [255, 1]]]
    assert Grid(1, 1, 2, scale=4).encode([[[-1.5, 300]]]).tolist() == [[[-1.5, 300]]]
    assert compatible(grid, Grid(1, 2, 2, np.uint8))
    assert not compatible(grid, Grid(1, 2, 2)) and not compatible(grid, Image(1, 2, 2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Grid(5, 5, 0), "Grid: channels"),
        (lambda: Grid(5, 5, 2, int), "dtype must be float or np.uint8"),
        (lambda: Grid(5, 5, 2, 3.0), "dtype must be float or np.uint8"),
        (lambda: Grid(5, 5, 2, scale=-1), "Grid: scale"),
        (lambda: Grid(5, 5, 2, filters=-1), "Grid: filters"),
        (lambda: And({"map": Grid(5, 5, 2)}), "plain dict of observations"),
        (lambda: Grid(1, 1, 1, np.uint8).encode([[[0.5]]]), "whole numbers from 0 to 255"),
        (lambda: Grid(1, 1, 1).encode([[[1e39]]]), "overflows float32"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
