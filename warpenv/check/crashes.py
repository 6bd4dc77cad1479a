"""A build of the rules whose calls have a time limit, and the words for how a process died in one."""

import ctypes
import re
import signal
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from warpenv.check.isolation import ChildDied, Parent, run_isolated
from warpenv.check.places import Place, locate
from warpenv.declare.spec import Spec
from warpenv.errors import CompileError, KernelError, option
from warpenv.runtime.backends import compilers
from warpenv.runtime.backends.caps import ToolError
from warpenv.runtime.plan.geometry import Target

DEBUG_FLAGS = (
    *compilers.HOST_DEBUG,
    compilers.LOCALS_AS_ZEROS,  # unlike a simulator's own debug build, so that the two can be compared
    # An index outside a C array stops at its own line, before it can damage the stack that leads there.
    "-fsanitize=bounds",
    "-fsanitize-undefined-trap-on-error",
)
MOST_LINES_QUOTED = 4
SECONDS_BETWEEN_TRACES = 0.001
DEEP_RECURSION = 20  # calls in progress from one place

_BAD_ADDRESS = "a bad memory access: a stray pointer, or a local array too large for the stack"
_TRAP = "an index outside a C array"
_CAUSES: dict[int, str] = {
    signal.SIGSEGV: _BAD_ADDRESS,
    signal.SIGBUS: _BAD_ADDRESS,
    signal.SIGFPE: "an integer division by zero, or of the least integer by −1",
    signal.SIGILL: _TRAP,  # on x86
    signal.SIGTRAP: _TRAP,  # on ARM
    signal.SIGABRT: "a failed assert, an exception or a call of abort",
}


class _SymbolInfo(ctypes.Structure):
    """Dl_info of dlfcn.h."""

    _fields_ = [(name, ctypes.c_void_p) for name in ("file", "base", "symbol", "address")]


class TimedKernel:
    """A build for one CPU thread. A call that takes `seconds` of CPU time ends the process with SIGPROF.

    Raises CompileError if the source cannot be compiled or loaded.
    """

    target: Target = "cpu"

    def __init__(self, source: str, flags: Sequence[str], seconds: float) -> None:
        self.path: Path = compilers.host_library(source, flags)
        self.seconds = seconds
        try:
            run_isolated(self._try_loading, seconds)
        except ChildDied as death:
            raise CompileError(f"in the initialiser of a global variable, {_cause(death, seconds)}") from None
        self.library = ctypes.CDLL(str(self.path))

    def _try_loading(self, parent: Parent) -> None:
        """Loading runs the initialisers of the author's global variables."""
        signal.setitimer(signal.ITIMER_PROF, self.seconds, SECONDS_BETWEEN_TRACES)
        try:
            ctypes.CDLL(str(self.path))
        except OSError as error:  # such as a function that is declared and never defined
            raise CompileError(f"the compiled kernel cannot be loaded: {error}") from None
        signal.setitimer(signal.ITIMER_PROF, 0)

    def run(self, data: bytes, outputs: bytes, call: bytes) -> None:
        """Launch the kernel. Only a child process may."""
        signal.setitimer(signal.ITIMER_PROF, self.seconds, SECONDS_BETWEEN_TRACES)
        self.library.warpenv_run(data, outputs, call, 1)
        signal.setitimer(signal.ITIMER_PROF, 0)

    sample = run  # the call's flags tell them apart

    def offsets(self, addresses: Sequence[int]) -> list[int]:
        """Those of the `addresses` that are in this library, counted from its start."""
        start = _start_of_library(ctypes.cast(self.library.warpenv_run, ctypes.c_void_p).value or 0)
        return [address - start for address in addresses if _start_of_library(address) == start]


def error_for(death: ChildDied, kernel: TimedKernel, spec: Spec) -> KernelError | ToolError:
    """What ended a process that played `kernel`, with the author's lines that were running."""
    if death.signal in (signal.SIGKILL, signal.SIGTERM):
        name = signal.Signals(death.signal).name
        return ToolError(f"the process that played the rules got {name}, perhaps for want of memory")
    lines = [f"{death.moment or 'at the start'}, {_cause(death, kernel.seconds)}"]
    try:
        places = _loop_or_crash(_authors_calls(kernel, death.traces), spec)
    except ToolError as error:
        return KernelError(f"{lines[0]}\n  the line is unknown: {error}")
    for depth, place in enumerate(places[::-1][:MOST_LINES_QUOTED]):
        lines.append(f"  {'called from' if depth else 'at'} {place.quoted(spec)}")
    if not places:
        lines.append(
            "  the line is unknown: the build is optimised, or a stray write has damaged the process"
        )
    return KernelError("\n".join(lines))


def _cause(death: ChildDied, seconds: float) -> str:
    if death.signal == 0:
        return f"the rules ended the process, with status {death.exit_status}"
    if death.signal in (signal.SIGPROF, signal.SIGALRM):
        return (
            f"the rules had not returned after {seconds:g} s: an endless loop? "
            f"If they are only slow, raise {option('call_timeout', '--call-timeout')}"
        )
    cause = _CAUSES.get(death.signal, signal.strsignal(death.signal))
    calls_from = Counter(address for trace in death.traces for address in trace)
    if death.signal == signal.SIGSEGV and max(calls_from.values(), default=0) >= DEEP_RECURSION:
        cause = "recursion overflowed the stack"
    return f"the rules crashed with {signal.Signals(death.signal).name}: {cause}"


def _authors_calls(kernel: TimedKernel, traces: list[list[int]]) -> list[list[Place]]:
    """The author's lines in each trace that has any, outermost first and each only once."""
    in_kernel = [kernel.offsets(trace) for trace in traces]
    frames_at = locate(kernel.path, [offset for offsets in in_kernel for offset in offsets])
    chains = []
    for offsets in in_kernel:
        places = [frame.place for offset in offsets for frame in frames_at[offset] if frame.place.is_authors]
        if places:
            chains.append(list(dict.fromkeys(reversed(places))))
    return chains


def _loop_or_crash(chains: list[list[Place]], spec: Spec) -> list[Place]:
    """The calls that all chains share. If they then part, that function has the loop: add its best line."""
    at_each_depth = map(set, zip(*chains, strict=False))
    shared = [places.pop() for places in takewhile(lambda places: len(places) == 1, at_each_depth)]
    depth = len(shared)
    if not chains or any(len(chain) == depth for chain in chains):  # all deeper calls have returned at times
        return shared

    def likelihood(place: Place) -> tuple[bool, bool, int]:
        # Later is safer: g++ gives every load of a captured variable the line of its first use.
        words = re.findall(r"\w+", place.text(spec))
        return "while" in words, "for" in words, place.line

    return [*shared, max((chain[depth] for chain in chains), key=likelihood)]


def _start_of_library(address: int) -> int:
    """0 for an address that is in none."""
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    return info.base or 0
