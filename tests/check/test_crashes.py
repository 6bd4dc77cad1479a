"""Rules that crash, hang or do not repeat are findings, and the checker outlives them."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch

from tests.check import deadly
from tests.check.broken import line_of
from tests.check.deadly import FAULTS, SOURCE, Deadly
from tests.core.test_compiler_caps import has_ended
from warpenv.check import examine
from warpenv.check.examination import Examination, Options
from warpenv.errors import KernelError

QUICK = {"num_envs": 2, "steps": 6, "call_timeout": 0.3, "skip": ("nvcc", "gpu", "vectorising")}


def examined(fault, **options):
    return examine(Deadly, fault=FAULTS.index(fault), **QUICK | options)


def test_the_sound_version_passes_though_it_changes_a_parameter():
    assert examined("NONE").passed


@pytest.mark.parametrize(
    ("fault", "comment", "words"),
    [
        ("DIVISION", "division", "division by zero"),
        ("NULL_POINTER", "pointer", "in step 3, the rules crashed with SIGSEGV: a bad memory access"),
        ("RECURSION", "recursion", "recursion overflowed the stack"),
        ("LOCAL_ARRAY", "array", "an index outside a C array"),
        ("ASSERTION", "assertion", "SIGABRT: a failed assert"),
        ("EXIT", "exit", "ended the process, with status 0"),
        ("ENDLESS_STEP", "endless step", "in step 3, the rules had not returned after 0.3 s"),
        ("ENDLESS_RESET", "endless reset", "at reset, the rules had not returned"),
        ("BLOCKED", "blocked", "had not returned"),
    ],
)
def test_a_deadly_mistake_is_a_finding_with_its_line(fault, comment, words):
    children = psutil.Process().children()
    report = examined(fault)
    (mistake,) = report.mistakes
    assert mistake.check == "faults"
    assert words in mistake.message
    assert line_of(comment, SOURCE) in mistake.message
    assert "numbers" in report.skipped and "not checked: repeats, numbers" in report.verdict
    assert psutil.Process().children() == children


def test_a_crash_in_a_later_check_does_not_stop_the_rest():
    report = examined("CRASH_ON_OLD_STATE")
    (mistake,) = report.mistakes
    assert mistake.check == "resets"
    assert "state of all 1s" in mistake.message and line_of("old state", SOURCE) in mistake.message
    assert "observing" not in report.skipped


def test_a_kill_from_outside_is_neither_a_mistake_nor_a_pass():
    report = examined("KILLED")
    assert not report.mistakes and not report.passed
    assert "SIGKILL" in report.unfinished[0].message


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("STATIC_COUNTER", "one seed gave two trajectories: in step 3, data.x of replica 0"),
        ("C_RAND", "one seed gave two trajectories: in step 3, data.x"),
        ("SHARED_GLOBAL", "depends on the rest of its batch: in step 3, data.x of replica 0"),
    ],
)
def test_rules_that_one_seed_does_not_repeat(fault, words):
    (mistake,) = examined(fault).mistakes
    assert mistake.check == "repeats"
    assert words in mistake.message


def test_it_works_from_a_thread_of_a_process_that_has_used_threads():
    torch.ones(2**20).sum()
    with ThreadPoolExecutor(2) as pool:
        crash, sound = pool.map(examined, ["RECURSION", "NONE"])
    assert "recursion" in crash.mistakes[0].message
    assert sound.passed


def test_the_reference_runs_in_the_callers_process():
    seen = []

    def reference(env, data, actions):
        seen.append(int(data["t"]))
        if len(seen) == 6:
            raise LookupError("my own")
        return {"zero": 0}

    with pytest.raises(LookupError, match="my own") as raised:
        examined("NONE", reference=reference)
    assert seen == [0, 0, 1, 1, 2, 2]
    assert raised.traceback[-1].name == "reference"


def test_the_comparison_with_a_device_is_isolated_too():
    def compared(fault):
        env = Deadly(fault=FAULTS.index(fault))
        return Examination(env, Options(steps=4)).compare_with("cpu")

    assert compared("NONE") == "335 replica-steps agree to 0, but for 0 on a threshold"
    with pytest.raises(KernelError, match="in step 3, the rules crashed with SIGABRT"):
        compared("ASSERTION")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_command_in_an_endless_loop_leaves_no_child(stop):
    options = ["--set", f"fault={FAULTS.index('ENDLESS_RESET')}", "--call-timeout", "600"]
    with subprocess.Popen(
        [sys.executable, "-m", "warpenv", "check", deadly.__file__, *options],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as command:
        try:
            assert command.stdout.readline() == "looping\n"
            (child,) = psutil.Process(command.pid).children()
            command.send_signal(stop)
            assert command.wait(60) == (1 if stop == signal.SIGINT else -stop)
        finally:
            command.kill()
    assert has_ended(child.pid)
