from functools import partial

import pytest
import torch

import warpenv
from warpenv import Environment, Group, Spec, State
from warpenv.check.backends import Mismatch, advance, compare, compare_backends
from warpenv.envs import BUILT_IN
from warpenv.schema import Continuous, Discrete


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", BUILT_IN)
def test_the_gpu_agrees_with_the_cpu(name):
    agreement = compare_backends(name, num_envs=67, steps=40)
    print(name, agreement)
    assert agreement.compared == 67 * 41


class Drift(Environment):
    def declare(self):
        return Spec(
            code="""
            __device__ void reset(Env& env, Team& team) {
              team.once([&](Random& rng) { env.x = rng.uniform(), env.high = 0; });
            }
            __device__ bool step(Env& env, Team& team) {
              team.once([&](Random& rng) { env.x = env.x * 0.5f + rng.uniform(), env.high = env.x > 1; });
              return false;
            }
            __device__ void observe(Env& env, Team& team) {
              team.each(env.agent, [&](auto agent) { agent.obs = env.x; });
            }""",
            groups={"agent": Group(1, Continuous(1), Discrete(5))},
            fields={"x": State(float), "high": State(int)},
        )


@pytest.fixture(scope="module")
def sims():
    return [warpenv.make(Drift, 67, "cpu", debug=True) for _ in range(2)]


def altered(sim, change):
    def side(start, resetting):
        values = advance(sim, start, resetting)
        change(values, start)
        return values

    return side


def test_equal_sides_agree_exactly_and_pass_through_a_reset(sims):
    agreement = compare(sims[0], partial(advance, sims[1]), steps=16, tolerance=0)
    assert (agreement.compared, agreement.on_threshold, agreement.largest_error) == (67 * 17, 0, 0)
    assert sims[1].data["t"].tolist() == [2] * 67


def test_rounding_is_tolerated_and_measured(sims):
    side = altered(sims[1], lambda values, start: values["data.x"].mul_(1 + 1e-5))
    assert compare(sims[0], side, steps=8).largest_error == pytest.approx(1e-5, rel=0.02)


def test_a_replica_on_a_threshold_is_excused(sims):
    def threshold_a_little_higher(values, start):
        values["data.high"][values["data.x"] < 1.01] = 0

    assert 0 < compare(sims[0], altered(sims[1], threshold_a_little_higher), steps=16).on_threshold < 20


def wrong_float(values, start):
    values["obs.agent"] *= 1.001


def wrong_in_last_replica(values, start):
    values["data.high"][-1] += 1


def wrong_at_episode_end(values, start):
    values["final_obs.agent"].zero_()


def wrong_random_bits(values, start):
    if "actions.agent" in values:
        values["actions.agent"][3] ^= 1


def nan_in_one_step(values, start):
    if start.tensors["t"][0] == 4:
        values["reward.agent"][5] = torch.nan


def wrong_by_chance(values, start):
    values["data.high"] += values["data.x"] * 1000 % 1 < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (wrong_float, r"at reset, obs.agent\[0, 0\] of replica"),
        (wrong_in_last_replica, "data.high of replica 66 is 0 against 1"),
        (wrong_at_episode_end, "in step 14, final_obs.agent"),
        (wrong_random_bits, r"in step 1, actions.agent\[0\] of replica 3"),
        (nan_in_one_step, r"in step 5, reward.agent\[0\] of replica 5 is 0 against nan"),
        (wrong_by_chance, "data.high"),
    ],
)
def test_a_real_difference_is_named(sims, change, message):
    with pytest.raises(Mismatch, match=message):
        compare(sims[0], altered(sims[1], change), steps=16)


def test_compare_backends_takes_the_options_of_make():
    assert compare_backends(Drift, 3, steps=4, device="cpu", debug=True, autoreset="next_step").compared == 15


@pytest.mark.parametrize("name", ["steps", "seed", "tolerance"])
def test_compare_backends_never_takes_a_setting_for_its_own_argument(name):
    class Clash(Drift):
        steps: int = 1
        seed: int = 1
        tolerance: float = 1

    options = {"num_envs": 1, "device": "cpu", "debug": True}
    with pytest.raises(ValueError, match=f"'{name}' is both an option of the check and a setting of Clash"):
        compare_backends(Clash, **options, **{name: 2})
    assert compare_backends(Clash(**{name: 5}), steps=2, **options).compared == 3
