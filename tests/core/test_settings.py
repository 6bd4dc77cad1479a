"""Settings that change while a simulator runs."""

import gc
import inspect
import weakref
from functools import cached_property

import pydantic
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import warpenv
from tests.core.herd import Herd
from tests.core.steps import assert_same, play
from tests.schema.kernels import observing
from warpenv import Environment, Group, Spec
from warpenv.adapters.group import GroupVectorEnv
from warpenv.adapters.pettingzoo import ParallelEnv
from warpenv.adapters.single import SingleEnv
from warpenv.adapters.vector import VectorEnv
from warpenv.envs.covid.calibration import load_calibration
from warpenv.schema import Continuous, Ranges


def constants(sim):
    return {name: tensor.flatten().clone() for name, tensor in sim.data.of_kind("constant").items()}


@pytest.mark.parametrize(
    ("env", "name", "value"),
    [
        ("tag_gridworld", "grid_length", 4),  # moves the pool of starts
        ("tag_continuous", "max_turn", 0.25),  # redraws a table
        ("cartpole", "max_episode_steps", None),
        ("covid", "episode_length", 5),
    ],
)
def test_a_change_plays_as_if_made_with_it(device, env, name, value):
    changed, made = warpenv.make(env, 3, device), warpenv.make(env, 3, device, **{name: value})
    changed.data[name] = value
    assert changed.env == made.env
    assert_same(changed.reset(seed=0), made.reset(seed=0))
    for step, wanted in zip(play(changed, 8), play(made, 8), strict=True):
        assert_same(step, wanted)


@given(st.lists(st.tuples(st.sampled_from(["min_turn", "max_turn"]), st.integers(-3, 3)), max_size=5))
def test_a_table_follows_any_run_of_changes(changes):
    sim = warpenv.make("tag_continuous", device="cpu", min_turn=-1, max_turn=1)
    ends = {"min_turn": -1, "max_turn": 1}
    for name, value in changes:
        wanted = ends | {name: value}
        if wanted["min_turn"] > wanted["max_turn"]:
            with pytest.raises(ValueError, match="is above max_turn"):
                sim.data[name] += value - ends[name]
        else:
            sim.data[name] += value - ends[name]
            ends = wanted
    assert {name: sim.data[name].item() for name in ends} == ends
    torch.testing.assert_close(sim.data["turn_table"][1:], torch.linspace(*ends.values(), 10))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("subsidy_interval", 0, "subsidy_interval=0: Input should be greater"),
        ("max_episode_steps", 0, "max_episode_steps=0: Input should be"),
        ("risk_free_interest_rate", 3, "risk_free_interest_rate=3: Input should be"),
        ("subsidy_interval", torch.tensor(1.5), "valid integer"),
        ("subsidy_interval", [1, 2], "valid integer"),
        ("pop_between_age_18_65", 0.01, "never works"),
        ("episode_length", 900, "make a new simulator"),
    ],
)
def test_a_refused_change_changes_nothing(device, name, value, cause):
    sim = warpenv.make("covid", device=device)
    before, env = constants(sim), sim.env
    with pytest.raises(ValueError, match=cause):
        sim.data[name] = value
    assert_same(constants(sim), before)
    assert sim.env is env


class Scaled(Environment):
    width: int = 8
    reach: float = 1

    def declare(self):
        group = Group(1, Continuous(1, scale=self.width), Ranges(0, self.reach))
        return Spec(code=observing(""), groups={"agent": group})


@pytest.mark.parametrize("name", ["width", "reach"])
def test_a_scale_or_a_range_is_compiled_in(name):
    with pytest.raises(ValueError, match=f"{name}=3 changes the compiled kernel"):
        warpenv.make(Scaled, device="cpu").data[name] = 3


def test_other_constants_and_parameters_are_kept(device, tmp_path):
    fit, path = load_calibration(None, None), tmp_path / "fit.json"
    fit.save(path)
    sim = warpenv.make("covid", 2, device, calibration=path)
    sim.data["mortality"], sim.data["slope_multiplier"] = 0.5, [2, 3]
    before = constants(sim)
    fit.model_copy(update={"recovery_rate": 0.5}).save(path)
    sim.data["subsidy_interval"] = 7
    assert_same(constants(sim), before | {"subsidy_interval": torch.tensor([7], dtype=torch.int32)})
    assert sim.data["slope_multiplier"].tolist() == [2, 3]


def test_a_snapshot_brings_its_settings(device):
    small = warpenv.make("tag_gridworld", 1, device, grid_length=4, wall_hit_penalty=0.3)
    sim = warpenv.make("tag_gridworld", 1, device, max_episode_steps=9)
    small.reset(seed=0)
    sim.restore(small.snapshot())
    assert sim.env == small.env
    sim.data["grid_length"] = 10
    sim.reset()
    assert sim.data["x"][0, 0] == 5


def test_a_cached_number_is_no_setting():
    class Cached(Herd):
        @cached_property
        def twice(self):
            return 2 * self.cliff

    env = Cached()
    assert env.twice and "twice" not in env.full_spec().fields


def test_a_cached_array_takes_no_part_in_comparisons():
    class Cached(Herd):
        @cached_property
        def table(self):
            return torch.arange(3)

    first, second = Cached(), Cached()
    assert first.table is not second.table and first == second and hash(first) == hash(second)
    assert first != Cached(cliff=first.cliff + 1) and first != Herd()


def test_a_dropped_simulator_frees_its_memory_at_once(device):
    sim = warpenv.make(Herd, 2, device)
    data = weakref.ref(sim.data)
    gc.disable()
    try:
        del sim
        assert data() is None
    finally:
        gc.enable()


def test_a_write_through_a_view_takes_effect_whole(device):
    sim = warpenv.make("tag_continuous", 2, device)
    made = warpenv.make("tag_continuous", 2, device, min_turn=2.1, max_turn=3)
    low, high = sim.data["min_turn"], sim.data["max_turn"]
    low.fill_(2.1)  # above the old maximum, so only the pair is valid
    high.fill_(3)
    assert_same(sim.reset(seed=0), made.reset(seed=0))
    assert sim.env == made.env
    assert_same(constants(sim), constants(made))


@pytest.mark.parametrize(
    "call", [lambda sim: sim.observe(), lambda sim: sim.reset(), lambda sim: sim.snapshot()]
)
def test_a_bad_write_through_a_view_is_undone(device, call):
    sim = warpenv.make("covid", device=device)
    before = sim.reset(seed=0)
    sim.data["subsidy_interval"].fill_(0)
    with pytest.raises(ValueError, match="subsidy_interval=0: Input should be greater"):
        call(sim)
    assert sim.data["subsidy_interval"] == sim.env.subsidy_interval == 90
    assert_same(sim.observe(), before)


def saved_snapshot(sim, path):
    sim.reset(seed=0)
    sim.snapshot().save(path)
    return warpenv.Snapshot.load(path)


def test_a_snapshot_brings_the_settings_that_are_not_numbers(device, tmp_path):
    early = warpenv.make("covid", 1, device, vaccine_delivery_start_date="2020-06-01", episode_length=99)
    sim = warpenv.make("covid", 1, device)
    sim.restore(saved_snapshot(early, tmp_path / "early"))
    assert sim.env == early.env
    for each in sim, early:
        each.data["delivery_interval"] = 7
    assert_same(constants(sim), constants(early))


def test_a_snapshot_restores_after_its_calibration_has_moved(tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    load_calibration(None, None).model_copy(update={"recovery_rate": 0.5}).save(old)
    source = warpenv.make("covid", device="cpu", calibration=old)
    source.data["mortality"] = 0.25
    snapshot = saved_snapshot(source, tmp_path / "state")
    old.rename(new)
    sim = warpenv.make("covid", device="cpu", calibration=new)
    sim.restore(snapshot)
    assert sim.env.calibration == new and sim.data["mortality"] == 0.25

    other = warpenv.make("covid", device="cpu")
    before, env = constants(other), other.env
    with pytest.raises(ValueError, match=r"the snapshot's calibration cannot be restored.*old\.json"):
        other.restore(snapshot)
    assert_same(constants(other), before)
    assert other.env is env


@pytest.mark.parametrize("function", [warpenv.make, VectorEnv, SingleEnv, GroupVectorEnv, ParallelEnv])
def test_a_setting_cannot_be_named_like_an_argument(function):
    _, *named = (
        name for name, each in inspect.signature(function).parameters.items() if each.kind != each.VAR_KEYWORD
    )
    for name in named:
        with pytest.raises(ValueError, match=f"a setting cannot be called {name!r}"):
            pydantic.create_model("Poker", __base__=Herd, **{name: (int, 5)})


def test_a_setting_is_no_attribute_of_the_simulator():
    sim = warpenv.make("cartpole", device="cpu")
    with pytest.raises(AttributeError, match=r"sim.data\['gravity'\]"):
        sim.gravity = 100
