"""Finding and running the host's C++ compiler and nvcc."""

import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from warpenv.errors import CompileError
from warpenv.runtime.backends import cache

HOST_FLAGS = (
    *(
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-fopenmp",
        "-march=native",
        "-Werror=return-type",
        "-Wno-subobject-linkage",
    ),
    # Fusing left to the compiler would differ between a loop's vector body and its scalar tail.
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *(["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else []),
)
HOST_OPTIMISED = (
    *("-O3", "-fwhole-program", "-fno-tree-slp-vectorize", "-fno-split-loops"),
    # Branches stay as they were written, so that they turn into vector selects.
    *("-fno-thread-jumps", "-fno-tree-sink", "-fno-tree-pre"),
    *("--param=max-completely-peeled-insns=4000", "--param=sra-max-scalarization-size-Ospeed=8192"),
    # `flatten` misses a helper that is called inside a phase, and one call left there keeps a loop scalar.
    *(
        f"--param={limit}=9999"
        for limit in ("max-inline-insns-auto", "max-inline-insns-single", "inline-unit-growth")
    ),
    *(f"--param={limit}=999999" for limit in ("large-function-insns", "large-stack-frame")),
)
HOST_DEBUG = ("-O0", "-g")  # with -Og, gdb cannot stop inside a body that takes `auto`
NVCC_FLAGS = ("-std=c++17", "-O3", "-ftz=true", "-lineinfo", "-diag-suppress=177,550", "-diag-error=940")


def host_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "g++")
    if not shutil.which(command[0]):
        raise CompileError(
            f"the C++ compiler {command[0]!r} was not found. Install g++ 11 or newer (`apt install g++`, "
            "`dnf install gcc-c++`), or name one in CXX."
        )
    return command


def nvcc() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    found = shutil.which("nvcc", path=os.pathsep.join([os.environ.get("PATH", ""), str(toolkit / "bin")]))
    if not found:
        raise CompileError(
            "nvcc was not found. Install the CUDA toolkit, and put nvcc on PATH or set CUDA_HOME."
        )
    return found


def run(command: Sequence[str], folder: str | None = None) -> str:
    """What the compiler printed."""
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        text=True, errors="replace", check=False,
    )  # fmt: skip
    if done.returncode:
        raise rejection(command[0], done.stdout)
    return done.stdout


def describe(compiler: str, *arguments: str) -> str:
    """What a compiler says of itself. It is asked again only if its file has changed."""
    path = shutil.which(compiler) or compiler
    return _describe(path, arguments, Path(path).stat().st_mtime_ns)


@functools.cache
def _describe(path: str, arguments: tuple[str, ...], modified: int) -> str:
    return run([path, *arguments])


def rejection(compiler: str, output: str) -> CompileError:
    """The first error comes first, since the lines that lead to it can be many."""
    first = re.search(r"^.*\berror\b.*$", output, re.MULTILINE)
    summary = f"{Path(compiler).name} rejected the kernel: {first[0] if first else ''}"
    return CompileError("\n".join([summary, "", *(line[:300] for line in output.splitlines()[:60])]))


def compile_text(command: Sequence[str], source: str, suffix: str) -> tuple[bytes, str]:
    """The binary, and what the compiler printed."""
    with tempfile.TemporaryDirectory(prefix="warpenv-") as folder:
        Path(folder, f"kernel{suffix}").write_text(source, encoding="utf-8")
        printed = run([*command, f"kernel{suffix}", "-o", "kernel.out"], folder)
        return Path(folder, "kernel.out").read_bytes(), printed


def host_library(source: str, flags: Sequence[str] = HOST_OPTIMISED) -> Path:
    """A shared library for this machine, from the cache."""
    command = [*host_compiler(), *HOST_FLAGS, *flags]
    # The predefined macros give the compiler's version and every feature of the CPU.
    machine = describe(*host_compiler(), "-march=native", "-dM", "-E", "-x", "c++", os.devnull)
    inputs = [source, *command, *sorted(machine.splitlines())]
    return cache.fetch(inputs, ".so", lambda: compile_text(command, source, ".cpp")[0])


def nvcc_report(source: str, arch: str) -> str:
    """Compile for a GPU such as sm_90, with none present, and return each kernel's registers and spills."""
    return compile_text([nvcc(), *NVCC_FLAGS, "--cubin", f"-arch={arch}", "-Xptxas=-v"], source, ".cu")[1]
