import numpy as np
import pytest
import torch

import warpenv
from tests.adapters.arena import Arena
from warpenv.bench.interfaces import INTERFACES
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
