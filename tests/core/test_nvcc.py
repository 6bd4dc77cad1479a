"""Every built-in kernel compiles for the GPU, with none present."""

import re

import pytest

from warpenv.envs import BUILT_IN
from warpenv.errors import CompileError
from warpenv.registry import resolve
from warpenv.rules.specs import compiled_spec
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import source
from warpenv.runtime.plan.layout import Layout

QUICK = "covid", "cartpole", "tag_continuous", "overcooked"  # narrow and wide, in C++ and in Python


@pytest.mark.parametrize("arch", [pytest.param("sm_80", marks=pytest.mark.slow), "sm_90"])
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in BUILT_IN]
)
def test_compiles_without_spills(name, arch):
    try:
        compilers.nvcc()
    except CompileError as error:
        pytest.skip(str(error))
    report = compilers.nvcc_report(source.assemble(Layout(compiled_spec(resolve(name)), "cuda")), arch)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
