"""An assignment to an adapter, or an argument of it, takes effect or raises."""

import pkgutil
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

import warpenv
from warpenv.adapters.vector import VectorEnv

ADAPTERS = [
    "single:SingleEnv",
    "vector:VectorEnv",
    "group:GroupVectorEnv",
    "pettingzoo:ParallelEnv",
    "sb3:SB3VecEnv",
    "torchrl:TorchRLEnv",
]
LIBRARIES = {"pettingzoo": "pettingzoo", "sb3": "stable_baselines3", "torchrl": "torchrl"}


def adapter_class(name):
    pytest.importorskip(LIBRARIES.get(name.partition(":")[0], "gymnasium"))
    return pkgutil.resolve_name(f"warpenv.adapters.{name}")


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    return adapter_class(request.param)("cartpole", device="cpu")


def pushed(sim):
    sim.reset(seed=0)
    return sim.step(torch.ones(1, 1, dtype=torch.long)).obs["agent"]


def test_a_setting_is_read_and_changed(adapter):
    adapter.gravity *= 10
    assert adapter.gravity == adapter.sim.env.gravity == 98
    assert torch.equal(pushed(adapter.sim), pushed(warpenv.make("cartpole", device="cpu", gravity=98)))


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("length", AttributeError, "no setting 'length'.*pole_half_length"),
        ("angle", AttributeError, r"sim\.data"),
        ("sutton_barto_reward", AttributeError, "make a new one with sutton_barto_reward=-1"),
        ("np_random", AttributeError, r"np_random would have no effect.*reset\(seed="),
        ("sim", AttributeError, "fixed"),
        ("pole_mass", ValueError, "greater than 0"),
    ],
)
def test_what_would_be_ignored_is_refused(adapter, name, error, message):
    before = adapter.sim.env
    with pytest.raises(error, match=message):
        setattr(adapter, name, -1)
    assert adapter.sim.env == before and not hasattr(adapter, "length")


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_set_attr_changes_the_dynamics_as_gymnasiums_does(mode):
    ours = gymnasium.make_vec("warpenv/CartPole-v1", 2, mode, device="cpu")
    ours.set_attr("gravity", [100.0, 100.0])
    assert ours.get_attr("gravity") == (100, 100)
    theirs = gymnasium.make("CartPole-v1").unwrapped
    theirs.gravity, theirs.state = 100.0, ours.reset(seed=0)[0][1]
    np.testing.assert_allclose(ours.step(np.array([0, 1]))[0][1], theirs.step(1)[0], atol=1e-6)
    with pytest.raises(AttributeError, match="no setting 'masspole'"):
        ours.set_attr("masspole", 1.0)


def test_rows_cannot_have_settings_of_their_own():
    with pytest.raises(ValueError, match="share gravity"):
        VectorEnv("cartpole", 2, device="cpu").set_attr("gravity", [1, 2])
    envs = pytest.importorskip("warpenv.adapters.sb3").SB3VecEnv("cartpole", num_envs=2, device="cpu")
    with pytest.raises(AttributeError, match="share gravity"):
        envs.set_attr("gravity", 1, indices=0)
    envs.set_attr("gravity", 2)
    assert envs.get_attr("gravity") == [2, 2] and envs.sim.data["gravity"] == 2


@pytest.mark.parametrize("name", ["num_envs", "autoreset_mode", "tensors"])
def test_a_constructors_choice_cannot_be_assigned(name):
    with pytest.raises(AttributeError, match=f"{name} is fixed"):
        setattr(VectorEnv("cartpole", device="cpu"), name, 1)


def test_the_time_limit_of_gymnasiums_wrapper_is_not_ours_to_change():
    with pytest.raises(AttributeError, match="TimeLimit"):
        gymnasium.make("warpenv/CartPole-v1").unwrapped.max_episode_steps = 1000


def test_a_subclass_keeps_attributes_of_its_own():
    class Counting(VectorEnv):
        def step(self, actions):
            self.steps = getattr(self, "steps", 0) + 1
            return super().step(actions)

    envs = Counting("cartpole", device="cpu")
    envs.reset()
    envs.step([0])
    assert envs.steps == 1


@pytest.mark.parametrize(
    "name", ["vector:VectorEnv", "group:GroupVectorEnv", "sb3:SB3VecEnv", "torchrl:TorchRLEnv"]
)
def test_a_run_files_number_of_worlds_is_the_default(name, tmp_path):
    run_file = tmp_path / "run.yaml"
    run_file.write_text("env: cartpole\nnum_envs: 7\n")
    assert adapter_class(name)(run_file, device="cpu").sim.num_envs == 7
    assert adapter_class(name)(run_file, device="cpu", num_envs=1).sim.num_envs == 1


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("single:SingleEnv", "autoreset", "same_step"),
        ("single:SingleEnv", "num_envs", 2),
        ("pettingzoo:ParallelEnv", "autoreset", "same_step"),
        ("pettingzoo:ParallelEnv", "num_envs", 2),
        ("sb3:SB3VecEnv", "autoreset", "disabled"),
        ("sb3:SB3VecEnv", "autoreset_mode", "next_step"),
        ("sb3:SB3VecEnv", "tensors", True),
        ("torchrl:TorchRLEnv", "autoreset", "disabled"),
    ],
)
def test_what_an_adapter_chooses_itself_is_refused_in_words(name, option, value):
    with pytest.raises(ValueError, match=f"{option}={value!r} cannot be chosen: "):
        adapter_class(name)("cartpole", device="cpu", **{option: value})


@pytest.mark.parametrize("name", ["vector:VectorEnv", "group:GroupVectorEnv"])
def test_the_two_names_of_the_autoreset_mode_must_agree(name):
    make = partial(adapter_class(name), "cartpole", device="cpu")
    assert make().sim.autoreset == "next_step"
    assert make(autoreset="disabled").sim.autoreset == "disabled"
    assert make(autoreset="disabled", autoreset_mode=AutoresetMode.DISABLED).sim.autoreset == "disabled"
    with pytest.raises(ValueError, match="autoreset_mode='next_step' and autoreset='disabled' disagree"):
        make(autoreset="disabled", autoreset_mode="next_step")
