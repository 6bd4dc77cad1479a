"""printf and gdb in a kernel on the CPU."""

import ctypes
import shutil
import subprocess
import sys

import pytest

import warpenv
from tests.check import broken
from warpenv import Environment, Group, Spec
from warpenv.schema import Continuous, Discrete


class Talker(Environment):
    def declare(self):
        return Spec(
            code="""
            __device__ void reset(Env& env, Team& team) {}
            __device__ bool step(Env& env, Team& team) {
              team.each(env.pair, [&](auto agent) {
                printf("t=%d agent %d plays %d\\n", env.t, agent.index, agent.action);
              });
              return false;
            }
            __device__ void observe(Env& env, Team& team) {}""",
            groups={"pair": Group(2, Continuous(1), Discrete(5))},
        )


def test_printf(capfd):
    sim = warpenv.make(Talker, device="cpu")
    sim.reset()
    sim.step([[4, 2]])
    ctypes.CDLL(None).fflush(None)  # C buffers what does not go to a terminal
    assert capfd.readouterr().out == "t=1 agent 0 plays 4\nt=1 agent 1 plays 2\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_on_the_authors_line_and_shows_its_variables():
    script = (
        f"import warpenv; sim = warpenv.make({broken.__file__!r}, device='cpu', debug=True); "
        "sim.reset(); sim.data['place'] = 7; sim.step(sim.sample_actions())"
    )
    place = broken.line_of("moves").rstrip(":")
    commands = ["set breakpoint pending on", f"break {place} if i == 3", "run"]
    shown = ["from", "env.t", "herder.index", "env.place._at.first[3 * env.place._at.stride]"]
    commands += [f"print {expression}" for expression in shown]
    options = [word for command in commands for word in ("-ex", command)]
    done = subprocess.run(
        ["gdb", "-batch", "-nx", *options, "--args", sys.executable, "-c", script],
        capture_output=True, text=True, timeout=300,
    )  # fmt: skip
    if "ptrace" in done.stderr:
        pytest.skip("gdb may not trace processes here")
    assert place in done.stdout, done.stderr
    assert "$1 = 7\n$2 = 1\n$3 = 3\n$4 = 7\n" in done.stdout, done.stdout + done.stderr
