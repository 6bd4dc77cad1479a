"""Sorts, prefix sums, argmax and shuffles of C++ rules, against numpy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from tests.schema.kernels import simulator
from warpenv import Group, Parameter, Spec, State
from warpenv.schema import Discrete, Null

RULES = """
// An author's own function of that name is still the one that is called.
template <class Values, class More> __device__ int sort(Team&, Values, More) { return 7; }

template <class Keys, class Floats, class Ints>
__device__ void arrange(Team& team, Keys keys, Floats floats, Ints ints) {
  warpenv::sort(team, keys, floats);
  warpenv::argsort(team, keys, ints[0]);
  team.each(keys.size, [&](int i) { ints[1][i] = keys[i] > 0; });
  warpenv::prefix_sum(team, ints[1]);
}

__device__ void reset(Env& env, Team& team) {
  arrange(team, env.few, env.few_sorted, env.of_few);
  arrange(team, env.many, env.many_sorted, env.of_many);
  const int greatest = team.argmax(env.many.size, [&](int i) { return env.many[i]; });
  const int own = sort(team, env.few, env.few);
  team.once([&](Random& rng) {
    env.greatest = greatest, env.own = own;
    rng.permutation(env.order);
    int local[3] = {5, 6, 7}, sorted[3];
    rng.shuffle(local);
    warpenv::sort(local, sorted);
    warpenv::prefix_sum(sorted);
    env.first = local[0], env.total = 100 * sorted[0] + sorted[2];
  });
}
__device__ bool step(Env& env, Team& team) { return false; }
__device__ void observe(Env& env, Team& team) {}
"""
SIZES = {"few": 37, "many": 300}  # either side of where each method changes


def arranged(num_envs, device):
    fields = {name: State(int) for name in ("greatest", "own", "first", "total")} | {"order": State(int, 4)}
    for name, size in SIZES.items():
        fields |= {
            name: Parameter(float, size),
            f"{name}_sorted": State(float, size),
            f"of_{name}": State(int, 2, size),
        }
    sim = simulator(
        Spec(code=RULES, groups={"agent": Group(1, Null(), Discrete(1))}, fields=fields), num_envs, device
    )
    rng = np.random.default_rng(0)
    for name, size in SIZES.items():
        keys = rng.integers(-9, 9, (num_envs, size)).astype(float)
        sim.data[name] = np.where(keys == 3, np.nan, keys)
    sim.reset(seed=0)
    return {name: values.cpu().numpy() for name, values in sim.data.items()}


def test_they_give_what_numpy_gives(back_end):
    data = arranged(3, back_end)
    for name in SIZES:
        assert_array_equal(data[f"{name}_sorted"], np.sort(data[name]))
        assert_array_equal(data[f"of_{name}"][:, 0], np.argsort(data[name], kind="stable"))
        assert_array_equal(data[f"of_{name}"][:, 1], np.cumsum(data[name] > 0, 1))
    assert_array_equal(data["greatest"], np.nanargmax(data["many"], 1))
    assert (data["own"] == 7).all() and (data["total"] == 518).all()


@pytest.mark.parametrize(("name", "outcomes"), [("order", 24), ("first", 3)])
def test_every_order_is_as_likely(name, outcomes):
    _, counts = np.unique(arranged(2400, "cpu")[name], axis=0, return_counts=True)
    assert len(counts) == outcomes and stats.chisquare(counts).pvalue > 1e-3
