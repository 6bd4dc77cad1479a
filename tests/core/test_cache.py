"""The compile cache."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import warpenv
from warpenv import Environment, Group, Spec
from warpenv.errors import CompileError
from warpenv.runtime.backends import cache, compilers
from warpenv.schema import Continuous, Discrete

RULES = """\ufeff#include "answer.cuh"
__device__ void reset(Env&, Team&) {}
__device__ bool step(Env&, Team&) { return false; }
__device__ void observe(Env& env, Team& team) { team.once([&] { env.agent[0].obs = ANSWER; }); }
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / 'a "spaced", ünusual $folder'
    folder.mkdir()
    monkeypatch.setenv("WARPENV_CACHE_DIR", str(folder / "cache"))
    return folder


def test_a_changed_header_rebuilds_and_errors_name_it(device, folder):
    class Answer(Environment):
        def declare(self):
            return Spec(source=folder / "rules.cu", groups={"agent": Group(1, Continuous(1), Discrete(1))})

    (folder / "rules.cu").write_text(RULES, newline="\r\n")
    for answer in (41, 42, 41):
        (folder / "answer.cuh").write_text(f"#pragma once\nconstexpr int ANSWER = {answer};")
        assert warpenv.make(Answer, device=device).reset().obs["agent"].item() == answer
    assert len([path for path in cache.folder().iterdir() if path.suffix != ".lock"]) == 2
    (folder / "answer.cuh").write_text("#pragma once\n\nconstexpr int ANSWER = nonsense;")
    with pytest.raises(CompileError, match=r"answer\.cuh.3\b.*nonsense"):
        warpenv.make(Answer, device=device)


def test_another_compiler_or_cpu_rebuilds(folder, monkeypatch):
    compiler, libraries = folder.parent / "compiler", set()
    monkeypatch.setenv("CXX", str(compiler))
    for feature in ("OLD", "NEW", "OLD"):  # the same command, which reports another machine
        compiler.write_text(f'#!/bin/sh\nexec {shutil.which("g++")} -D__{feature}__ "$@"\n')
        compiler.chmod(0o755)
        libraries.add(compilers.host_library("int x;"))
    assert len(libraries) == 2


@pytest.mark.parametrize("kept", [0, 10, 100])
def test_a_truncated_entry_is_rebuilt(folder, kept):
    path = cache.fetch(["key"], ".bin", lambda: b"x" * 100)
    path.write_bytes(path.read_bytes()[:kept])
    assert cache.fetch(["key"], ".bin", lambda: b"y" * 100).read_bytes().startswith(b"y" * 100)


def test_eight_processes_build_once(folder):
    script = """
import sys, time
from warpenv.runtime.backends import cache
def build():
    print("built")
    time.sleep(0.5)
    return b"x" * 10**6
print(len(cache.fetch(["key"], ".bin", build).read_bytes()))"""
    with ThreadPoolExecutor(8) as pool:
        printed = pool.map(
            lambda _: subprocess.check_output([sys.executable, "-c", script], text=True), range(8)
        )
    assert sorted("".join(printed).split()) == ["1000032"] * 8 + ["built"]


def test_missing_tools_and_folders_are_one_message(folder, monkeypatch):
    cache.folder().touch()
    with pytest.raises(CompileError, match="WARPENV_CACHE_DIR"):
        warpenv.make("cartpole", device="cpu")
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", ""), monkeypatch.setenv("CUDA_HOME", str(folder))
    with pytest.raises(CompileError, match=r"C\+\+ compiler 'g\+\+' was not found"):
        warpenv.make("cartpole", device="cpu")
    with pytest.raises(CompileError, match="nvcc was not found"):
        compilers.nvcc()
