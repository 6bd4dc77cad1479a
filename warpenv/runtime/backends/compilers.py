"""Finding and running the host's C++ compiler and nvcc."""

import functools
import os
import platform
import re
import shlex
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from warpenv.errors import CompileError
from warpenv.runtime.backends import cache
from warpenv.runtime.backends.caps import Caps, ToolError
from warpenv.runtime.codegen.guards import without_guards

Built = TypeVar("Built")

HOST_FLAGS = (
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-fopenmp",
    "-march=native",
    "-Werror=return-type",
    "-Wno-subobject-linkage",
    "-ffp-contract=off",  # fusing left to the compiler would differ between a vector loop and its scalar tail
    "-fno-math-errno",
    "-fno-trapping-math",
    *(["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else []),
)
HOST_OPTIMISED = (
    "-O3",
    "-fwhole-program",
    "-fno-tree-slp-vectorize",
    "-fno-split-loops",
    "-fstack-reuse=named_vars",  # the mark at the end of a temporary's life can keep a loop scalar
    "-fno-partial-inlining",  # it would move a helper's checks out of line, and so `Env` into memory
    # Branches stay as they were written, so that they turn into vector selects.
    "-fno-thread-jumps",
    "-fno-tree-sink",
    "-fno-tree-pre",
    "--param=max-completely-peeled-insns=4000",
    "--param=sra-max-scalarization-size-Ospeed=8192",
    # `flatten` misses a helper that is called inside a phase, and one call left there keeps a loop scalar.
    "--param=max-inline-insns-auto=9999",
    "--param=max-inline-insns-single=9999",
    "--param=inline-unit-growth=9999",
    "--param=large-function-insns=999999",
    "--param=large-stack-frame=999999",
)
# What a local variable holds until it is set. g++ 11 has neither option, and `host_library` leaves them out.
LOCALS_AS_ZEROS = "-ftrivial-auto-var-init=zero"
LOCALS_AS_PATTERN = "-ftrivial-auto-var-init=pattern"  # bytes of 0xFE, but a bool is false
HOST_DEBUG = (
    LOCALS_AS_PATTERN,
    "-O0",  # with -Og, gdb cannot stop inside a body that takes `auto`
    "-gdwarf-4",  # with version 5, addr2line 2.40 can give a line of the rules the wrong file
)
NVCC_FLAGS = (
    "-std=c++17",
    "-O3",
    "-ftz=true",
    "-lineinfo",
    "-diag-suppress=177,550",  # variables that are never used
    "-diag-error=940",  # a missing return
)
MOST_LINES_QUOTED, MOST_COLUMNS_QUOTED = 60, 300


def host_compiler() -> list[str]:
    """The command in CXX, or g++. Raises ToolError if there is no such program."""
    command = shlex.split(os.environ.get("CXX", "")) or ["g++"]
    if not shutil.which(command[0]):
        raise ToolError(
            f"the C++ compiler {command[0]!r} was not found. Install g++ 11 or newer (`apt install g++`, "
            "`dnf install gcc-c++`), or name one in CXX."
        )
    return command


def nvcc() -> str:
    """The path of nvcc, from PATH or CUDA_HOME. Raises ToolError if neither has it."""
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    found = shutil.which("nvcc", path=os.pathsep.join([os.environ.get("PATH", ""), str(toolkit / "bin")]))
    if not found:
        raise ToolError(
            "nvcc was not found. Install the CUDA toolkit, and put nvcc on PATH or set CUDA_HOME."
        )
    return found


def run(command: Sequence[str], folder: str | None = None) -> str:
    """Run a compiler under the caps, and return what it printed.

    Raises ToolError if it hits a cap, and CompileError if it fails otherwise.
    """
    done = Caps.in_force().run(command, folder)
    if done.returncode:
        raise rejection(command[0], done.stdout or f"error: it ended with status {done.returncode}")
    return done.stdout


def describe(compiler: str, *arguments: str) -> str:
    """What a compiler says of itself. It is asked again only if its file has changed."""
    path = shutil.which(compiler) or compiler
    return _describe(path, arguments, Path(path).stat().st_mtime_ns)


@functools.cache
def _describe(path: str, arguments: tuple[str, ...], modified: int) -> str:
    return run([path, *arguments])


def rejection(compiler: str, output: str) -> CompileError:
    """The error for a compiler's `output`. Its first error leads, since the lines before that can be many."""
    first = re.search(r"^(?!\s).*\b(error|fatal)\b *[:#].*$", output, re.MULTILINE)
    summary = f"{Path(compiler).name} rejected the kernel: {first[0] if first else ''}"
    quoted = [line[:MOST_COLUMNS_QUOTED] for line in output.splitlines()[:MOST_LINES_QUOTED]]
    return CompileError("\n".join([summary, "", *quoted]))


def can_fill_locals() -> bool:
    """Whether the host's compiler has `LOCALS_AS_ZEROS` and `LOCALS_AS_PATTERN`, which came with g++ 12."""
    version = re.search(r"^#define __GNUC__ (\d+)$", "\n".join(_host_macros()), re.MULTILINE)
    return version is not None and int(version[1]) >= 12


def host_library(source: str, flags: Sequence[str] = HOST_OPTIMISED) -> Path:
    """A shared library for this machine, from the cache. Raises CompileError."""
    if not can_fill_locals():
        flags = [flag for flag in flags if flag not in (LOCALS_AS_ZEROS, LOCALS_AS_PATTERN)]
    command = [*host_compiler(), *HOST_FLAGS, *flags]
    inputs = [source, *command, *_host_macros()]
    return cache.fetch(inputs, ".so", lambda: _compile(command, source, ".cpp")[0])


def host_report(source: str, flags: Sequence[str]) -> str:
    """What the host's compiler prints as it compiles `source`, from the cache. Raises CompileError."""
    command = [*host_compiler(), *HOST_FLAGS, *flags, "-S"]
    inputs = [source, *command, *_host_macros()]
    return cache.fetch_text(inputs, lambda: _compile(command, source, ".cpp")[1])


def nvcc_report(source: str, arch: str) -> str:
    """Compile for a GPU such as sm_90, with none present, and return each kernel's registers and spills.

    nvcc's warnings are in the text too, which is cached. Raises CompileError.
    """
    command = [nvcc(), *NVCC_FLAGS, "--cubin", f"-arch={arch}", "-Xptxas=-v"]
    inputs = [source, *command, describe(command[0], "--version")]
    return cache.fetch_text(inputs, lambda: _compile(command, source, ".cu")[1])


def build_guarded_if_possible(build: Callable[[str], Built], source: str) -> Built:
    """`build(source)`, or if the compiler rejects that, the build of the rules just as they were written.

    So an error is always about the author's own text. And a few correct divisions cannot take a guard: one
    that assigns to a bit-field, say.
    """
    try:
        return build(source)
    except ToolError:
        raise
    except CompileError as error:
        reason = str(error).partition("\n")[0]
    built = build(without_guards(source))
    warnings.warn(f"a division in these rules cannot be checked, so none is. {reason}", stacklevel=1)
    return built


def _host_macros() -> list[str]:
    """The predefined macros, which give the compiler's version and every feature of the CPU."""
    printed = describe(*host_compiler(), "-march=native", "-dM", "-E", "-x", "c++", os.devnull)
    return sorted(printed.splitlines())


def _compile(command: Sequence[str], source: str, suffix: str) -> tuple[bytes, str]:
    """The binary, and what the compiler printed."""
    return build_guarded_if_possible(lambda text: _compile_once(command, text, suffix), source)


def _compile_once(command: Sequence[str], source: str, suffix: str) -> tuple[bytes, str]:
    with tempfile.TemporaryDirectory(prefix="warpenv-") as folder:
        Path(folder, f"kernel{suffix}").write_text(source, encoding="utf-8")
        printed = run([*command, f"kernel{suffix}", "-o", "kernel.out"], folder)
        return Path(folder, "kernel.out").read_bytes(), printed
