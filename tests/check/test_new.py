"""What `warpenv new` writes works as it stands."""

import json
import re
import runpy

import pytest
from click.testing import CliRunner

import warpenv
from warpenv.cli import main


def run(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a home")
    run("new", "my_walk", "--out", str(folder / "my_walk"))
    run("new", "cuda_walk", "--cuda", "--out", str(folder / "cuda_walk"))
    return folder


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


@pytest.mark.slow
def test_its_own_tests_pass():
    tests = runpy.run_path("my_walk/test_my_walk.py")
    tests["test_the_rules_are_sound"]()
    for interpret in (False, True):
        tests["test_the_last_walker_to_arrive_ends_the_episode"](interpret)


@pytest.mark.slow
def test_the_cuda_template_passes_its_own_test():
    runpy.run_path("cuda_walk/test_cuda_walk.py")["test_the_kernel_is_sound_and_agrees_with_the_reference"]()


def test_its_rules_can_be_printed_as_cpp():
    printed = run("translate", "my_walk").stdout
    assert "__device__ bool step(Env& env, Team& team)" in printed and "#line" not in printed
    assert re.search(r"// \d+: self.position \+= MOVES", printed)
    assert "in C++ already" in run("translate", "cuda_walk", status=1).output


@pytest.mark.parametrize(
    "path", ["my_walk", "my_walk.my_walk:MyWalkEnv", "my_walk/my_walk.py", "my_walk/my_walk.yaml"]
)
def test_make_takes_it_by_path(path, device):
    assert warpenv.make(path, 3, device).reset().obs["walkers"].shape == (3, 4, 4)


def test_it_benchmarks():
    printed = run("bench", "my_walk", "--num-envs", "8", "--interface", "out", "--seconds", "0.01").stdout
    assert "steps/s" in printed


def test_it_learns():
    result = json.loads(run("train", "my_walk/my_walk.yaml", "--steps", "15000", "--json").stdout)
    assert result["mean_return"]["walkers"] > 3  # random play earns about −3, and the best about 4.8


def test_nothing_is_overwritten(home):
    run("new", "twice")
    (home / "twice" / "twice.py").write_text("mine")
    assert "already exists" in run("new", "twice", status=1).output
    assert (home / "twice" / "twice.py").read_text() == "mine"
    assert not list(home.glob(".partial*"))


@pytest.mark.parametrize("name", ["my-walk", "../up", "2d", "cartpole", "random", "numpy", "a\nb", "x" * 300])
def test_a_name_that_would_not_work_is_refused(name, home):
    before = set(home.iterdir())
    assert "Invalid value for 'NAME'" in run("new", name, status=2).output
    assert set(home.iterdir()) == before
