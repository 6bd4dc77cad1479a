import numpy as np
import pytest
import torch
from click.testing import CliRunner

import warpenv
from tests.adapters.arena import Arena
from warpenv.bench.interfaces import INTERFACES
from warpenv.bench.runner import measure
from warpenv.cli import main
from warpenv.registry import resolve

LIBRARIES = {"pettingzoo": "pettingzoo", "sb3": "stable_baselines3", "torchrl": "torchrl"}


@pytest.mark.parametrize(("env", "field"), [(Arena, "target"), ("cartpole", "angle")])
@pytest.mark.parametrize("name", ["group", "group-tensors", "single", "pettingzoo", "sb3", "torchrl"])
def test_an_interface_plays_the_whole_tape(device, name, env, field):
    pytest.importorskip(LIBRARIES.get(name, "gymnasium"))
    seeds = np.arange(1 if name in ("single", "pettingzoo") else 5, dtype=np.uint64)
    driver = INTERFACES[name](resolve(env), len(seeds), torch.device(device), seeds)
    twin = warpenv.make(env, len(seeds), device, driver.autoreset or driver.sim.autoreset)
    twin.reset(seeds)
    tape = []
    for _ in range(60):
        tape.append(twin.sample_actions())
        twin.step(tape[-1])
    driver.load(tape)()
    assert torch.equal(driver.sim.data[field], twin.data[field])
    assert torch.equal(driver.sim.data["t"], twin.data["t"])


@pytest.mark.parametrize(("name", "share"), [("out", 1), ("sb3", 1), ("vector", 3 / 4), ("group", 3 / 4)])
def test_a_call_that_only_resets_is_not_a_step(name, share):
    pytest.importorskip(LIBRARIES.get(name, "gymnasium"))
    row = measure(resolve("cartpole", max_episode_steps=3), name, 5, torch.device("cpu"), seconds=1e-9)
    assert row["env_steps_per_s"] * row["us_per_call"] / 1e6 == pytest.approx(5 * share)


@pytest.mark.parametrize("seconds", ["nan", "inf", "0"])
def test_a_time_that_cannot_pass_is_refused(seconds):
    result = CliRunner().invoke(main, ["bench", "cartpole", "--seconds", seconds])
    assert result.exit_code == 2 and "positive, finite" in result.output
