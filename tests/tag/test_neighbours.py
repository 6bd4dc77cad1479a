import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpenv
from tests.tag.reference import nearest
from warpenv import Environment, Group, Parameter, Size, Spec
from warpenv.errors import CompileError
from warpenv.neighbours import neighbour_fields
from warpenv.schema import Continuous, Discrete

RULES = """
#include "warpenv/neighbours.cuh"
__device__ void reset(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) { return false; }
__device__ void observe(Env& env, Team& team) {
  find_nearest(env, team, env.found, env.x, env.y, [&](int i) { return env.seeks[i]; },
               [&](int i) { return env.is_target[i]; }, env.within);
  team.each(env.points, [&](auto point) {
    for (int j = 0; j < k; ++j) point.obs[j] = env.found[j][point.id];
  });
}
"""


class Points(Environment):
    n: Size
    k: Size
    declared: Size | None = None

    def declare(self):
        return Spec(
            code=RULES,
            groups={"points": Group(self.n, Continuous(self.k), Discrete(1))},
            fields={
                **{name: Parameter(float, "n") for name in ("x", "y")},
                **{name: Parameter(bool, "n") for name in ("seeks", "is_target")},
                "within": Parameter(float),
                **neighbour_fields(self.n, found=self.k),
                **neighbour_fields(self.declared or self.n),
            },
        )


def crowds(n, rng):
    """Layouts of shape (2, n) that are hard in different ways."""
    uniform = rng.uniform(-10, 10, (2, n))
    yield uniform
    yield np.clip(uniform, -3, 3)  # piles in the corners and lines along the walls
    yield np.round(uniform / 2)  # a lattice, full of equal distances
    yield np.full((2, n), 7.0)
    yield uniform * [[1], [0]]
    yield uniform * 10 ** rng.uniform(-6, 6, n)
    yield np.where(rng.random((2, n)) < 0.1, rng.choice([np.nan, -np.nan, np.inf, -np.inf], (2, n)), uniform)


@pytest.mark.parametrize(("n", "k", "debug"), [(5, 6, False), (257, 1, True), (600, 10, False)], ids=str)
def test_agrees_with_brute_force(device, n, k, debug):
    rng = np.random.default_rng(n)
    # The shares of points that seek and that are targets, and the reach.
    roles = [(1, 1, np.inf), (0.5, 0.6, 2), (1, 0.02, np.inf), (0, 1, np.inf), (0.1, 0, 1), (0.1, 1, 0)]
    cases = [
        (*crowd.astype(np.float32), rng.random(n) < seek, rng.random(n) < target, within)
        for crowd in crowds(n, rng)
        for seek, target, within in roles
    ]
    sim = warpenv.make(Points, len(cases), device, debug=debug, n=n, k=k)
    for name, values in zip(
        ("x", "y", "seeks", "is_target", "within"), zip(*cases, strict=True), strict=True
    ):
        sim.data[name] = np.array(values)
    found = sim.reset(seed=0).obs["points"].cpu().numpy()
    sim.check_errors()
    for (*case, within), ids in zip(cases, found, strict=True):
        assert_array_equal(ids.T, nearest(*case, k, within))


def test_a_large_crowd_piled_into_corners(device):
    n, k, rng = 50_000, 3, np.random.default_rng(0)
    x, y = np.clip(rng.uniform(-10, 10, (2, n)), -1, 1).astype(np.float32)
    sim = warpenv.make(Points, 1, device, n=n, k=k)
    for name, value in {"x": x, "y": y, "seeks": True, "is_target": True, "within": np.inf}.items():
        sim.data[name] = value
    found = sim.reset(seed=0).obs["points"][0].cpu().numpy().T
    checked = np.isin(np.arange(n), [*rng.choice(n, 10), *np.flatnonzero(abs(x) < 1)[:10]])
    assert_array_equal(found[:, checked], nearest(x, y, checked, np.ones(n, bool), k)[:, checked])


def test_too_little_space_is_refused():
    with pytest.raises(CompileError, match="too few points"):
        warpenv.make(Points, n=100, k=1, declared=10)
