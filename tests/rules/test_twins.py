"""The Python twins play as the C++ environments do, which have references of their own."""

import pytest
import torch

import warpenv
from tests.rules import twins
from warpenv.check import check
from warpenv.check.values import Difference, values_of

PAIRS = [
    (twins.PythonCartPole, "cartpole", {}),
    (twins.PythonTag, "tag_gridworld", {}),
    (twins.PythonSpread, "mpe_spread", {}),
    (twins.Climate, twins.CppClimate, {}),
    (twins.PythonTag, "tag_gridworld", {"use_full_observation": False}),
    (twins.PythonSpread, "mpe_spread", {"num_agents": 12}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("python", "cpp", "settings"), PAIRS)
def test_each_step_agrees_from_the_same_state(python, cpp, settings, device):
    ours, theirs = (warpenv.make(env, 67, device, "disabled", **settings) for env in (python, cpp))
    for sim in (ours, theirs):
        sim.reset(seed=0)
    for _ in range(40):
        for name, values in theirs.data.of_kind("state").items():
            ours.data.tensors[name].copy_(values)
        actions = theirs.sample_actions()
        found, expected = (values_of(sim, sim.step(actions)) for sim in (ours, theirs))
        shared = {name: values for name, values in expected.items() if not name.startswith("data._")}
        assert not Difference.between(found, shared).describe(2e-4)
        theirs.reset(mask=theirs.ended)
        assert torch.isfinite(found[f"reward.{next(iter(ours.groups))}"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("env", [twins.PythonTag, twins.PythonSpread, twins.Climate])
def test_the_checker_and_nvcc_pass(env):
    report = check(env, steps=25, skip=["vectorising"])
    assert [finding for finding in report.advice if finding.check == "nvcc"] == []
