"""A check that did not run never counts as a pass: not in the text, the exit status or the Python API."""

import json
import shutil

import pytest
from click.testing import CliRunner

from tests.check import deadly
from tests.check.deadly import Deadly
from warpenv.check import CheckError, check, examine
from warpenv.check.findings import CHECKS, PYTHON_CHECKS
from warpenv.cli import main
from warpenv.runtime.backends import devices


def all_but(*names):
    return [name for name in CHECKS if name not in (*names, *PYTHON_CHECKS)]


def command(*options, only):
    skips = [word for name in all_but(*only) for word in ("--skip", name)]
    return CliRunner().invoke(main, ["check", deadly.__file__, "--steps", "2", *skips, *options])


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "missing_for_gpu", lambda: ["torch sees no GPU"])


def test_a_machine_without_a_gpu_gets_an_answer_that_says_so(no_gpu):
    report = check(Deadly, steps=6, skip=["nvcc", "vectorising"])
    assert report.skipped == ["order", "races", "reference", "nvcc", "gpu", "vectorising"]
    assert report.verdict == f"Deadly: no mistakes found; not checked: {', '.join(report.skipped)}"
    assert report.to_dict()["skipped"] == report.skipped


def test_a_required_check_fails_where_it_cannot_run(no_gpu):
    assert command(only=["faults", "gpu"]).exit_code == 0
    result = command("--require", "gpu", only=["faults", "gpu"])
    assert result.exit_code == 3
    assert "unfinished gpu          torch sees no GPU" in result.output
    assert "no mistakes" not in result.output


def test_a_compiler_that_hits_its_cap_fails_the_check(monkeypatch):
    monkeypatch.setenv("WARPENV_COMPILER_GIB", "0.08")
    with pytest.raises(CheckError, match=r"(?s)could not finish: vectorising.*ran out of memory"):
        check(Deadly, skip=all_but("vectorising"))
    result = command("--json", only=["vectorising"])
    assert (result.exit_code, json.loads(result.output)["passed"]) == (3, False)


def test_a_missing_compiler_is_no_mistake_of_the_rules(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    report = examine(Deadly)
    assert not report.passed and not report.mistakes
    assert "'no-such-compiler' was not found" in report.unfinished[0].message
    assert report.skipped == all_but("faults")


def test_a_crash_is_still_a_mistake_without_addr2line(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **kw: None if name == "addr2line" else which(name, **kw)
    )
    (mistake,) = examine(Deadly, fault=deadly.FAULTS.index("NULL_POINTER"), skip=all_but("faults")).mistakes
    assert "SIGSEGV" in mistake.message and "Install binutils" in mistake.message


def test_an_environment_that_declares_nothing_is_refused_in_words(tmp_path):
    (tmp_path / "bare.py").write_text("from warpenv import Environment\nclass Bare(Environment): pass\n")
    result = CliRunner().invoke(main, ["check", str(tmp_path / "bare.py")], catch_exceptions=False)
    assert result.exit_code == 1
    assert "Bare must define declare()" in result.output


def test_a_setting_named_like_an_option_is_never_taken_for_it_in_silence():
    class Maze(Deadly):
        seed: int = 5

    with pytest.raises(ValueError, match="'seed' is both an option of the check and a setting of Maze"):
        examine(Maze, seed=0)
    assert examine(Maze(seed=1), seed=0, skip=CHECKS).skipped == all_but()
