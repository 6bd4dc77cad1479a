"""Compilers run under caps on memory and time, and leave nothing behind."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest

from warpenv.errors import CompileError
from warpenv.runtime.backends import compilers
from warpenv.runtime.backends.caps import Caps, ToolError

# Each level doubles the text, to 2²⁴ tokens in all.
HUGE = "#define A0 1,\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(23)) + "int x[] = {A23};"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPENV_CACHE_DIR", str(tmp_path / "cache"))


def has_ended(pid):
    """Wait for a process that was killed. One that has no parent to collect it stays a zombie."""
    try:
        process = psutil.Process(pid)
        for _ in range(100):
            if process.status() == psutil.STATUS_ZOMBIE or psutil.wait_procs([process], 0.05)[0]:
                return True
    except psutil.NoSuchProcess:
        return True
    return False


def test_a_compiler_gets_the_caps_and_its_parent_does_not():
    own = resource.getrlimit(resource.RLIMIT_AS)
    printed = Caps(gib=1, seconds=50).run(["sh", "-c", "ulimit -v; ulimit -t"]).stdout
    assert printed.split() == [str(2**20), "51"]
    assert resource.getrlimit(resource.RLIMIT_AS) == own


def test_the_host_compiler_runs_out_of_memory_with_a_clear_error(monkeypatch):
    monkeypatch.setenv("WARPENV_COMPILER_GIB", "0.2")
    with pytest.raises(ToolError, match=r"ran out of memory under its cap of 0.2 GiB.*WARPENV_COMPILER_GIB"):
        compilers.host_library(HUGE)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_runs_out_of_memory_with_a_clear_error(monkeypatch):
    monkeypatch.setenv("WARPENV_COMPILER_GIB", "0.2")
    with pytest.raises(ToolError, match="nvcc ran out of memory"):
        compilers.nvcc_report(HUGE, "sm_80")


def test_a_slow_compiler_is_stopped_with_its_helpers(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPENV_COMPILER_SECONDS", "1")
    with pytest.raises(ToolError, match=r"stopped at its cap of 1 s.*WARPENV_COMPILER_SECONDS"):
        compilers.run(["sh", "-c", "sleep 600 & echo $! > helper; wait"], str(tmp_path))
    assert has_ended(int((tmp_path / "helper").read_text()))


def test_ctrl_c_stops_a_compiler_and_its_helpers(tmp_path):
    compiler = f"sleep 600 & echo $! > helper; sleep 0.1; kill -INT {os.getpid()}; wait"
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            compilers.run(["sh", "-c", compiler], str(tmp_path))
    finally:
        signal.signal(signal.SIGINT, usual)
    assert has_ended(int((tmp_path / "helper").read_text()))


@pytest.mark.parametrize(
    ("seconds", "program", "message"),
    [(0.2, "while True: pass", "cap of 0.2 s"), (60, "import mmap; mmap.mmap(-1, 2**29)", "out of memory")],
)
def test_the_launcher_that_pycuda_starts_has_both_caps(seconds, program, message):
    caps = Caps(gib=0.25, seconds=seconds)
    with tempfile.TemporaryDirectory(prefix="a $folder") as folder:
        command = [caps.write_launcher(sys.executable, folder), "-c", program]
        done = subprocess.run(command, capture_output=True, text=True)
    with pytest.raises(ToolError, match=message):
        caps.raise_if_hit("nvcc", done.stderr)


def test_a_kernel_that_speaks_of_memory_is_still_to_blame():
    with pytest.raises(CompileError, match=r"rejected the kernel.*nonsense") as raised:
        compilers.host_library('int x = nonsense("out of memory");')
    assert not isinstance(raised.value, ToolError)


@pytest.mark.parametrize("text", ["much", "0", "nan", "inf"])
def test_a_bad_cap_is_refused(text, monkeypatch):
    monkeypatch.setenv("WARPENV_COMPILER_GIB", text)
    with pytest.raises(ValueError, match="WARPENV_COMPILER_GIB must be a number above 0"):
        compilers.host_library("int x;")
