"""`warpenv train` compiles ahead, which only helps if that is the very kernel that the run then asks for."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, threading
from warpenv.cli import _start
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import source

asked = []
compilers.host_library = lambda text, *flags: asked.append(text)
_start.compile_ahead("no such environment", {}, None, "cpu")
_start.compile_ahead("cartpole", {"no_such_setting": 1}, None, "cpu")
_start.compile_ahead(name, settings, 3, "cpu")
for thread in threading.enumerate():
    if thread.name == "compile ahead":
        thread.join()
assert "torch" not in sys.modules

from warpenv.rules.specs import compiled_spec
from warpenv.runtime.plan.layout import Layout
from warpenv.train.runs.plan import plan

planned = plan(name, {"stack": 3}, settings)
assert asked == [source.assemble(Layout(compiled_spec(planned.env), "cpu", planned.config.stack))]
"""


@pytest.mark.slow
@pytest.mark.parametrize("env", [("mpe_spread", {"num_agents": 2}), ("foraging", {})], ids=["C++", "Python"])
def test_the_runs_own_kernel_is_compiled_before_torch_is_imported(env):
    subprocess.run([sys.executable, "-c", f"name, settings = {env}{PROGRAM}"], check=True, timeout=120)
