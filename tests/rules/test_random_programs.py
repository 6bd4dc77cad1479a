"""Generated programs give the same results compiled as in CPython.

WARPENV_PROGRAMS=FIRST:LAST, with `-m slow`, plays that range of seeds in place of the usual few.
"""

import os

import numpy as np
import pytest
import torch

import warpenv
from tests.rules import programs
from tests.rules.modules import module_of
from warpenv.errors import RulesError
from warpenv.rules.specs import compiled_spec

REPLICAS_PER_CASE = 5
MORE_SEEDS = range(*map(int, os.environ.get("WARPENV_PROGRAMS", "1:4").split(":")))


def is_translatable(folder, case):
    """A copy that stands in for a view may rightly be refused. Nothing else may."""
    try:
        compiled_spec(module_of(folder, programs.module([case], 1)).Program())
    except RulesError as error:
        if ".copy()" not in str(error):
            raise
        return False
    return True


def played(sim, seed, num_cases):
    """Every field, reward and flag after one step from a random state."""
    rng = np.random.default_rng(seed)
    for name, (kind, shape) in programs.FIELDS.items():
        whole = rng.integers(-9, 10, (sim.num_envs, *shape))
        sim.data[name] = {"int": whole, "float": whole / 4, "bool": whole > 0, "np.uint8": whole * 13 % 256}[
            kind
        ]
    sim.data["case"] = np.arange(sim.num_envs) % num_cases
    sim.reset(seed=seed)
    step = sim.step(rng.integers(0, 5, (sim.num_envs, programs.AGENTS)))
    sim.check_errors()
    results = {
        **sim.data.of_kind("state", "parameter"),
        "reward": step.reward["agents"],
        "end": step.terminated,
    }
    return {name: values.cpu().double() for name, values in results.items()}


def compare(folder, seed, num_cases, team_size, device):
    cases = [programs.case(1000 * seed + k) for k in range(num_cases)]
    cases = [case for case in cases if is_translatable(folder, case)]
    assert len(cases) > num_cases // 2
    program = module_of(folder, programs.module(cases, team_size)).Program
    replicas = REPLICAS_PER_CASE * len(cases)
    expected = played(warpenv.make(program, replicas, autoreset="disabled", interpret=True), seed, len(cases))
    found = played(warpenv.make(program, replicas, device, "disabled"), seed, len(cases))
    for name, values in expected.items():
        tolerance = 1e-5 if name == "rough" else 0  # a few roundings to 32 bits
        wrong = ~torch.isclose(found[name], values, rtol=tolerance, atol=tolerance).reshape(replicas, -1).all(
            1
        )
        for replica in wrong.nonzero()[:1, 0].tolist():
            shown = f"{name} is {found[name][replica]}, and in CPython {values[replica]}"
            pytest.fail(f"case {replica % len(cases)}: {shown}\n{cases[replica % len(cases)]}", pytrace=False)


@pytest.mark.parametrize("team_size", [1, 64])
def test_a_few_programs(tmp_path, team_size, back_end):
    compare(tmp_path, 0, 3, team_size, back_end)


@pytest.mark.slow
@pytest.mark.parametrize("seed", MORE_SEEDS)
@pytest.mark.parametrize("team_size", [1, 64])
def test_more_programs(tmp_path, seed, team_size, back_end):
    compare(tmp_path, seed, 8, team_size, back_end)
