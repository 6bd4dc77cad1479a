"""Running a compiler under a cap on its memory and its time, so that no kernel can take over the machine."""

import math
import os
import re
import resource
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from warpenv.errors import CompileError

GIB_VARIABLE, SECONDS_VARIABLE = "WARPENV_COMPILER_GIB", "WARPENV_COMPILER_SECONDS"
DEFAULT_GIB, DEFAULT_SECONDS = 4, 300
LARGEST_CAP = 10**6

# What g++, nvcc, their helper programs, the loader and `timeout` print as they hit a cap.
_OUT_OF_MEMORY = re.compile(
    r"^(?!\s).*(out of memory|memory exhausted|memory allocation fail|cannot allocate memory"
    r"|instance of 'std::bad_alloc|failed to map segment)",
    re.IGNORECASE | re.MULTILINE,
)
_OUT_OF_TIME = re.compile(r"CPU time limit exceeded|^timeout: .*KILL", re.MULTILINE)


class ToolError(CompileError):
    """A compiler or another tool is missing, or could not finish. The kernel itself may be sound."""


@dataclass(frozen=True)
class Caps:
    """The most that one run of a compiler may take."""

    gib: float  # of address space, for each of its processes
    seconds: float

    @classmethod
    def in_force(cls) -> Self:
        """The caps that the environment variables set. Raises ValueError if one is no positive number."""
        return cls(_positive(GIB_VARIABLE, DEFAULT_GIB), _positive(SECONDS_VARIABLE, DEFAULT_SECONDS))

    def run(self, command: Sequence[str], folder: str | None = None) -> subprocess.CompletedProcess[str]:
        """Run `command` in `folder`. The result's `stdout` has all that it printed.

        Raises ToolError if it hits a cap. Then, and on Ctrl-C, none of its processes is left.
        """
        # A killed compiler cannot remove its temporary files, so they go where the caller will.
        variables = {**os.environ, "TMPDIR": folder} if folder else None
        with subprocess.Popen(
            [*self._limiting_shell(), *command],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                printed, _ = process.communicate(timeout=self.seconds)
            except subprocess.TimeoutExpired:
                raise self._out_of_time(command[0]) from None
            finally:
                if process.poll() is None:
                    _kill_with_descendants(process.pid)
                    process.wait()
        if process.returncode:
            self.raise_if_hit(command[0], printed)
        return subprocess.CompletedProcess(command, process.returncode, printed)

    def write_launcher(self, tool: str, folder: str) -> str:
        """The path of a new script that stands for `tool` under these caps, for a library to start."""
        timeout = ["timeout", "--foreground", "--verbose", "--signal=KILL", str(self.seconds)]
        script = Path(folder, Path(tool).name)
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*self._limiting_shell(), *timeout, tool])} "$@"\n')
        script.chmod(0o700)
        return str(script)

    def raise_if_hit(self, tool: str, printed: str) -> None:
        """Raise ToolError if what a failed `tool` printed shows that it hit a cap."""
        if _OUT_OF_TIME.search(printed):
            raise self._out_of_time(tool)
        if _OUT_OF_MEMORY.search(printed):
            raise ToolError(
                f"{Path(tool).name} ran out of memory under its cap of {self.gib:g} GiB. "
                f"Make the kernel smaller, or raise {GIB_VARIABLE}."
            )

    def _out_of_time(self, tool: str) -> ToolError:
        return ToolError(
            f"{Path(tool).name} was stopped at its cap of {self.seconds:g} s. "
            f"Make the kernel smaller, or raise {SECONDS_VARIABLE}."
        )

    def _limiting_shell(self) -> list[str]:
        """The words to put before a command. A shell sets the limits: `preexec_fn` is unsafe in threads."""
        kib = _within_own_limit(resource.RLIMIT_AS, int(self.gib * 2**30)) // 1024
        # The limit on CPU time ends a compiler whose parent was killed, and so no longer watches the clock.
        cpu_seconds = _within_own_limit(resource.RLIMIT_CPU, math.ceil(self.seconds) + 1)
        limits = f"ulimit -S -c 0; ulimit -S -v {kib}; ulimit -S -t {cpu_seconds}"
        return ["/bin/sh", "-c", f'{limits}; exec "$@"', "sh"]


def _positive(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if 0 < float(text) <= LARGEST_CAP:
            return float(text)
    raise ValueError(f"{variable} must be a number above 0 and at most {LARGEST_CAP:,}, got {text!r}")


def _within_own_limit(kind: int, wanted: int) -> int:
    own, _ = resource.getrlimit(kind)
    return wanted if own == resource.RLIM_INFINITY else min(wanted, own)


def _kill_with_descendants(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.suspend()  # so that it starts no other
        for child in process.children():
            _kill_with_descendants(child.pid)
        process.kill()
