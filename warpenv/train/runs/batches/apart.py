"""Runs that share no batch: ordinary runs, in this process or in worker processes.

A worker reports each moment of its run and waits for the answer, so callbacks run in the calling process.
It is a new interpreter, which imports nothing of the caller's main program: cloudpickle sends the classes
and functions that this defines.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from warpenv.errors import WarpenvError
from warpenv.runtime.backends import devices
from warpenv.train.algorithms import ALGORITHMS
from warpenv.train.runs.batches.jobs import Job, Options
from warpenv.train.runs.batches.member import Member, Position
from warpenv.train.runs.callbacks import Callback
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.run import deferred_interrupts, train
from warpenv.train.runs.trainer import Trainer

Task = tuple[Job, Member]
# Tells a moment, the position and the moment's arguments. Returns whether to stop, and those arguments.
Tell = Callable[[str, Position, tuple], tuple[bool, tuple]]

WORKERS_ON_A_GPU = 4  # they take turns on it, and each has a CUDA context of its own
WORKER = "import sys; sys.path[:0] = sys.argv[3:]; from {module} import serve; serve(*sys.argv[1:3])"


def train_apart(tasks: Sequence[Task], options: Options, workers: int | None) -> None:
    """Train each run alone, in up to so many processes. Those that cannot be sent to one train here.

    By default there is a worker for each of torch's threads, but none for a single run.
    """
    left = list(tasks)
    if workers is None and len(tasks) > 1:
        workers = torch.get_num_threads()
        if devices.resolve(options.device).type == "cuda":
            workers = min(workers, WORKERS_ON_A_GPU)
    if workers and left:
        left = _Pool(tasks, options, min(workers, len(tasks))).train()
    for job, member in left:
        try:
            train(**_arguments(job, options), callbacks=[_LocalRelay(member)])
        except Exception as error:
            member.end(error)
        member.end()


def _arguments(job: Job, options: Options) -> dict[str, Any]:
    """Those of `train` for this run."""
    resumes = job.resumed is not None
    own = {"resume": resumes, "allow_changes": resumes and options.allow_changes, "progress": False}
    return vars(options) | vars(job.run) | own


def _answer(member: Member, moment: str, position: Position, arguments: tuple) -> tuple[bool, tuple]:
    member.tell(moment, position, *arguments)
    return member.stopped, arguments


class _Relay(Callback):
    """Passes an ordinary run's moments on to its member, and does what the member's callbacks ask."""

    def __init__(self, tell: Tell) -> None:
        self.tell = tell

    def on_start(self, trainer: Trainer) -> None:
        trainer.stopped, _ = self.tell("on_start", Position.of(trainer), ())

    def on_iteration(self, trainer: Trainer, metrics: Metrics) -> None:
        trainer.stopped, (changed,) = self.tell("on_iteration", Position.of(trainer), (dict(metrics),))
        metrics.clear()
        metrics.update(changed)

    def on_checkpoint(self, trainer: Trainer, path: Path) -> None:
        trainer.stopped, _ = self.tell("on_checkpoint", Position.of(trainer), (path,))


class _LocalRelay(_Relay):
    """The relay of a run in the calling process, whose simulator and policies the callbacks can reach."""

    def __init__(self, member: Member) -> None:
        super().__init__(partial(_answer, member))
        self.member = member

    def on_start(self, trainer: Trainer) -> None:
        self.member.attach(trainer)
        super().on_start(trainer)


class _Pool:
    def __init__(self, tasks: Sequence[Task], options: Options, size: int) -> None:
        self.waiting, self.options, self.size = deque(tasks), options, size
        self.processes: dict[Connection, subprocess.Popen] = {}
        self.busy: dict[Connection, Task] = {}
        self.unsent: list[Task] = []

    def train(self) -> list[Task]:
        """Train the runs, and return those that no worker could be given."""
        try:
            with deferred_interrupts() as interrupt:
                while self.busy or (self.waiting and not interrupt.is_set()):
                    while self.waiting and len(self.busy) < self.size and not interrupt.is_set():
                        self._send(self.waiting.popleft())
                    for connection in wait(list(self.busy)) if self.busy else ():
                        self._receive(connection, interrupt.is_set())
                if interrupt.is_set():
                    raise KeyboardInterrupt("saved every run that had begun")
        finally:
            for connection in list(self.processes):
                self._dismiss(connection)
        return self.unsent

    def _send(self, task: Task) -> None:
        job, _ = task
        try:
            payload = cloudpickle.dumps((ALGORITHMS, _arguments(job, self.options)))
        except (pickle.PicklingError, TypeError, RuntimeError):  # it holds a lock, a simulator or the like
            payload = None
        if payload is None or type(job.plan.env).__module__ == "__main__":  # rules are read from their source
            self.unsent.append(task)
            return
        connection = next((each for each in self.processes if each not in self.busy), None) or self._hire()
        self.busy[connection] = task
        with suppress(OSError):  # the worker has died, which `_receive` will find
            connection.send_bytes(payload)

    def _hire(self) -> Connection:
        ours, theirs = Pipe()
        main_file = getattr(sys.modules["__main__"], "__file__", None) or ""
        program = WORKER.format(module=__name__)
        command = [sys.executable, "-c", program, str(theirs.fileno()), main_file, *map(str, sys.path)]
        threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // self.size))}
        with theirs:  # in a session of its own, Ctrl-C reaches it only through us
            self.processes[ours] = subprocess.Popen(
                command, env=os.environ | threads, pass_fds=[theirs.fileno()], start_new_session=True
            )
        return ours

    def _receive(self, connection: Any, interrupted: bool) -> None:
        _, member = self.busy[connection]
        try:
            moment, *details = connection.recv()
            if moment not in ("ended", "not loaded"):
                connection.send((_answer(member, moment, *details), interrupted))
                return
        except (EOFError, OSError):
            status = self._dismiss(connection)
            moment, details = "ended", [WarpenvError(f"its worker process ended with the status {status}")]
        task = self.busy.pop(connection)
        if moment == "ended":
            member.end(*details)
        else:
            self.unsent.append(task)

    def _dismiss(self, connection: Connection) -> int:
        connection.close()  # which ends the worker at its next message
        return self.processes.pop(connection).wait()


def serve(descriptor: str, main_file: str) -> None:
    """A worker's life: train the runs that arrive through this connection, until it is closed."""
    if main_file:  # where the source of the caller's own classes is, by which a checkpoint knows them
        sys.modules["__main__"].__file__ = main_file
    with Connection(int(descriptor)) as connection, suppress(EOFError, ConnectionError):
        while True:
            connection.send(_train_one(connection.recv_bytes(), connection))


def _train_one(payload: bytes, connection: Connection) -> tuple:
    asked_to_end = False

    def tell(moment: str, position: Position, arguments: tuple) -> tuple[bool, tuple]:
        nonlocal asked_to_end
        connection.send((moment, position, arguments))
        answer, interrupted = connection.recv()
        if interrupted and not asked_to_end:
            asked_to_end = True
            signal.raise_signal(signal.SIGINT)  # the run saves a checkpoint, as it would alone
        return answer

    try:
        algorithms, arguments = pickle.loads(payload)
    except Exception:  # it names a module that only the caller can import
        return ("not loaded",)
    ALGORITHMS.update(algorithms)
    try:
        train(**arguments, callbacks=[_Relay(tell)])
    except KeyboardInterrupt:
        return "ended", None
    except Exception as error:
        return "ended", _sendable(error)
    return "ended", None


def _sendable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return WarpenvError(f"{type(error).__name__}: {error}")
