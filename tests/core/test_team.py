"""The team primitives against numpy, for a thread, a warp and a block."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import warpenv
from tests.core import philox
from warpenv import Environment, Group, Parameter, Scratch, Size, Spec, State
from warpenv.schema import Continuous, Discrete

RULES = """
__device__ void reset(Env& env, Team& team) {
  team.each(n, [&](int i, Random& rng) {
    for (int draw = 0; draw < 6; ++draw) env.bits[i][draw] = rng.bits();
    env.uniform[i] = rng.uniform(-2, 3);
    env.normal[i] = rng.normal(1, 2);
    env.integer[i] = rng.integer(-3, 4);
  });
}

__device__ bool step(Env& env, Team& team) {
  auto value = [&](int i) { return env.values[i]; };
  float sum = team.sum(n, value), least = team.min(n, value), most = team.max(n, value);
  int where = team.argmin(n, value), nowhere = team.argmin(0, value);
  int ids = team.sum(env.everyone, [](auto a) { return a.id; });
  bool any = team.any(n, [&](int i) { return value(i) > 2; });
  team.each(4, [&](int bin) { env.bins[bin] = 0; });
  team.each(n, [&](int i) {
    atomic_add(env.bins[i % 2], i), atomic_min(env.bins[2], -i), atomic_max(env.bins[3], i);
    env.mirror[n - 1 - i] = value(i);
  });
  int shared_draw = team.random().bits();
  team.each(env.agents, [&](auto agent) {  // every member must have every result
    auto row = env.results[agent.index];
    row[0] = sum, row[1] = least, row[2] = most, row[3] = where, row[4] = nowhere, row[5] = any, row[6] = ids;
    row[7] = env.mirror[agent.index];
    env.bits[agent.index][0] = shared_draw;
  });
  return false;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.everyone, [&](auto agent) { agent.obs.set(agent.id, agent.index); });
}
"""


class Primitives(Environment):
    n: Size
    threads: int | None = None

    def declare(self):
        return Spec(
            code=RULES,
            groups={
                "agents": Group(self.n, Continuous(2), Discrete(2)),
                "last": Group(1, Continuous(2), Discrete(2)),
            },
            fields={
                "values": Parameter(float, "n"),
                "results": State(float, "n", 8),
                "bins": State(int, 4),
                "bits": State(int, "n", 6),
                "uniform": State(float, "n"),
                "normal": State(float, "n"),
                "integer": State(int, "n"),
                "mirror": Scratch(float, "n"),
            },
            team_size=self.threads,
        )


def test_the_reference_gives_the_published_philox_vectors():
    assert philox.philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox.philox([2**32 - 1] * 4, [2**32 - 1] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@pytest.mark.parametrize(("n", "team_size", "num_envs"), [(1, 1, 33), (33, 32, 5), (1025, 256, 2)])
def test_primitives(back_end, n, team_size, num_envs):
    sim = warpenv.make(Primitives(n=n), num_envs, back_end)
    assert sim.layout.tiling.team_size == team_size
    sim.reset(seed=7)
    step = sim.reset()
    assert_array_equal(step.obs["agents"].cpu(), np.tile(np.arange(n)[:, None], (num_envs, 1, 2)))
    assert_array_equal(step.obs["last"].cpu(), np.tile([n, 0], (num_envs, 1, 1)))
    last = num_envs - 1
    expected = [philox.bits(7, last, 1, 0, philox.RESETTING, 1, n - 1, draw) for draw in range(6)]
    assert_array_equal(sim.data["bits"][last, n - 1].cpu().numpy().view(np.uint32), expected)

    values = np.random.default_rng(n).normal(size=(num_envs, n)).round(1).astype(np.float32)  # with ties
    sim.data["values"] = values
    sim.step(sim.sample_actions())
    results = sim.data["results"].cpu().numpy()
    assert (results[:, :, :7] == results[:, :1, :7]).all()
    assert_allclose(results[:, 0, 0], values.sum(1, dtype=float), atol=1e-4)  # float32 sums
    exact = [values.min(1), values.max(1), values.argmin(1), -1, (values > 2).any(1), n * (n + 1) // 2]
    assert_array_equal(results[:, 0, 1:7].T, np.broadcast_arrays(*exact))
    assert_array_equal(results[:, :, 7], values[:, ::-1])
    assert sim.data["bins"].tolist() == [[sum(range(0, n, 2)), sum(range(1, n, 2)), 1 - n, n - 1]] * num_envs
    shared_draw = philox.bits(7, last, 1, 1, philox.STEPPING, 10, 0)
    assert (sim.data["bits"][last, :, 0].cpu().numpy().view(np.uint32) == shared_draw).all()


def test_draws_have_their_distributions(device):
    sim = warpenv.make(Primitives(n=1025), 40, device)
    sim.reset(seed=0)
    uniform, normal, integer = (
        sim.data[name].cpu().numpy().ravel() for name in ("uniform", "normal", "integer")
    )
    assert stats.kstest(uniform, stats.uniform(-2, 5).cdf).pvalue > 1e-3
    assert stats.kstest(normal, stats.norm(1, 2).cdf).pvalue > 1e-3
    assert set(integer) == set(range(-3, 4)) and stats.chisquare(np.bincount(integer + 3)).pvalue > 1e-3
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 0.02
