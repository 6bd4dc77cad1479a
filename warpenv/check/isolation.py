"""Running a job in a child process, so that rules which crash or never return cannot take the checker along.

The child is a fork, so a job may use any object of the parent's, and what it changes is lost with it.
"""

import ctypes
import faulthandler
import gc
import mmap
import os
import pickle
import resource
import signal
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, TypeVar

import psutil
import torch

from warpenv.files import CUDA_SRC
from warpenv.runtime.backends import compilers

_T = TypeVar("_T")

MOST_TRACES, MOST_FRAMES = 48, 128
MOST_STACK_BYTES = 64 * 2**20  # without a limit, endless recursion would take all the memory
POLL_SECONDS = 0.1
_LIBC = ctypes.CDLL(None)


@dataclass
class ChildDied(Exception):
    """The child ended before its job had."""

    signal: int  # 0 if it called exit
    exit_status: int
    moment: str  # the last that it announced
    # A trace has the address that each call in progress had reached, innermost first. SIGPROF gives several.
    traces: list[list[int]]


class _LastWords(ctypes.Structure):
    """LastWords of cuda_src/warpenv/debug/last_words.cpp."""

    _fields_ = [
        ("signal", ctypes.c_int64),
        ("num_traces", ctypes.c_int64),
        ("traces", ctypes.c_uint64 * MOST_FRAMES * MOST_TRACES),
    ]


class Parent:
    """What a job can say to the process that waits for it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def announce(self, moment: str) -> None:
        """Say how far the job has got."""
        _send(self._connection, ("moment", moment))

    def ask(self, *arguments: Any) -> Any:
        """Have the parent call its `answer`, for work that a fork cannot do, such as using a GPU."""
        _send(self._connection, ("question", arguments))
        return _receive(self._connection)


def run_isolated(
    job: Callable[[Parent], _T],
    blocked_seconds: float,
    on_moment: Callable[[str], None] = lambda moment: None,
    answer: Callable[..., Any] | None = None,
) -> _T:
    """What `job` returns or raises in a child process, which is gone by the time this ends in any way.

    Raises ChildDied on a signal or a call of `exit`. A child that waits for `blocked_seconds` gets SIGALRM.
    `on_moment` gets what the job announces, and `answer` what it asks.
    """
    handlers = _signal_handlers()
    last_words = _LastWords.from_buffer(mmap.mmap(-1, ctypes.sizeof(_LastWords)))  # shared with the child
    to_child, to_parent = Pipe()
    _LIBC.fflush(None)  # or the child would print what C has buffered again
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forks beside threads
        pid = os.fork()
    if pid == 0:
        _be_the_child(job, to_parent, handlers, last_words)

    moment = ""
    try:
        to_parent.close()
        while message := _next_message(to_child, pid, blocked_seconds):
            match message:
                case "moment", moment:
                    on_moment(moment)
                case "question", arguments if answer:
                    _send(to_child, answer(*arguments))
                case "returned", result:
                    return result
                case "raised", error:
                    raise error
    finally:
        os.kill(pid, signal.SIGKILL)  # a child that has begun to end keeps its own status
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        to_child.close()

    traces = [_addresses(trace) for trace in last_words.traces[: last_words.num_traces]]
    raise ChildDied(last_words.signal or max(-status, 0), status, moment, traces)


def _signal_handlers() -> ctypes.CDLL:
    source = (CUDA_SRC / "warpenv/debug/last_words.cpp").read_text("utf-8")
    flags = (*compilers.HOST_DEBUG, f"-DMOST_TRACES={MOST_TRACES}", f"-DMOST_FRAMES={MOST_FRAMES}")
    return ctypes.CDLL(str(compilers.host_library(source, flags)))


def _addresses(trace: Sequence[int]) -> list[int]:
    """Without the handler's own frames. A return address is that of the instruction after the call."""
    _handler, _signal_return, interrupted, *return_addresses = trace
    return [interrupted, *(address - 1 for address in return_addresses if address)]


def _next_message(child: Connection, pid: int, blocked_seconds: float) -> tuple[str, Any] | None:
    """None once the child has ended. Polls are counted, so time spent suspended or queueing is no waiting."""
    blocked_polls = 0
    while not child.poll(POLL_SECONDS):
        is_blocked = psutil.Process(pid).status() == psutil.STATUS_SLEEPING
        blocked_polls = blocked_polls + 1 if is_blocked else 0
        if blocked_polls * POLL_SECONDS > blocked_seconds:
            os.kill(pid, signal.SIGALRM)
    try:
        return _receive(child)
    except (EOFError, ConnectionResetError):
        return None


def _be_the_child(
    job: Callable[[Parent], Any], parent: Connection, handlers: ctypes.CDLL, last_words: _LastWords
) -> NoReturn:
    try:
        faulthandler.disable()
        handlers.warpenv_arm(ctypes.byref(last_words))
        gc.freeze()  # the parent's garbage may hold GPU memory, which a fork must not free
        torch.set_num_threads(1)  # the pool's threads are not in the child
        stack, most_allowed = resource.getrlimit(resource.RLIMIT_STACK)
        if stack == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_STACK, (MOST_STACK_BYTES, most_allowed))
        try:
            outcome = "returned", job(Parent(parent))
        except Exception as error:
            error.add_note(f"In the process that played the rules:\n{traceback.format_exc()}")
            outcome = "raised", error
        _LIBC.fflush(None)  # what the rules printed
        _send(parent, outcome)
    finally:
        os._exit(1)  # never return into the parent's code


# Plain pickles: `Connection.send` would have torch move each tensor into shared memory.
def _send(connection: Connection, message: Any) -> None:
    connection.send_bytes(pickle.dumps(message))


def _receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())
