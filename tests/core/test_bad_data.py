"""No value given through `sim.data` crashes or hangs a built-in environment."""

import multiprocessing
import os

import numpy as np
import pytest
import torch

import warpenv
from warpenv.envs import BUILT_IN
from warpenv.errors import KernelError
from warpenv.registry import resolve

SECONDS = 120  # far above the second or two that an environment takes


def awkward_values(tensor, rng):
    if tensor.dtype == torch.bool:
        return [False, True]
    if tensor.is_floating_point():
        special = [0.0, -1.0, 1e30, -1e30, np.inf, np.nan]
    else:
        limits = torch.iinfo(tensor.dtype)
        special = [max(limits.min, min(limits.max, x)) for x in (0, -1, 33, 1000, 10**6, -(2**31), 2**31 - 1)]
    return [*special, rng.choice(special, tuple(tensor.shape))]


def play_with_bad_data(sim, progress, indices_must_fit):
    rng = np.random.default_rng(0)
    start = sim.snapshot()
    for name in sim.data:
        for value in awkward_values(sim.data.tensors[name], rng):
            progress.value = f"{name} = {value}"[:200].encode()
            sim.restore(start)
            sim.data.tensors[name].copy_(torch.as_tensor(value))  # past the validation of settings too
            for call in (sim.observe, *[lambda: sim.step(sim.sample_actions())] * 4, sim.reset):
                try:
                    call()
                except KernelError as error:
                    if indices_must_fit and "index" in str(error):
                        os._exit(3)


def quick_or_slow(name):
    """The translator checks every index of rules in Python, and each is a build of its own."""
    return pytest.param(name, marks=pytest.mark.slow) if resolve(name).full_spec().has_python_rules else name


@pytest.mark.parametrize("name", [quick_or_slow(name) for name in BUILT_IN])
def test_every_field_takes_any_value(name):
    # An environment that gives up the checks is run with them, and must never need one.
    unchecked = not resolve(name).full_spec().check_indices
    sim = warpenv.make(name, 2, "cpu", debug=unchecked)
    sim.reset(seed=0)
    for _ in range(7):
        sim.step(sim.sample_actions())
    forking = multiprocessing.get_context("fork")
    progress = forking.Array("c", 256)
    child = forking.Process(target=play_with_bad_data, args=(sim, progress, unchecked))
    child.start()
    child.join(SECONDS)
    status = child.exitcode
    child.kill()
    assert status == 0, progress.value.decode()
