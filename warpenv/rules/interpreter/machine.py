"""One call of `reset`, `step` or `observe` on one replica."""

import functools
import operator
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from warpenv.declare.description import ActuatorDescription, EnvDescription, GroupDescription
from warpenv.declare.environment import Environment
from warpenv.errors import KernelError
from warpenv.rules.interpreter.cells import as_cells
from warpenv.rules.interpreter.stream import InterpretedDraws, Moment, Stream
from warpenv.rules.objects.base import Stage
from warpenv.rules.objects.draws import interpreting
from warpenv.rules.objects.world import World

_NOT_THE_AUTHORS = Path(__file__).resolve().parents[1], Path(np.__file__).parent
# Compiled rules have these as faults.
_FAULTS = AssertionError, IndexError, OverflowError, UnboundLocalError, ValueError, ZeroDivisionError


@dataclass
class Memory:
    """What the rules can reach of one replica. Arrays of a group are under (group's name, what they are)."""

    replica: int
    fields: Mapping[str, np.ndarray]
    metrics: Mapping[str, np.ndarray]
    arrays: dict[tuple[str | None, str | None], np.ndarray] = field(default_factory=dict)
    observations: dict[tuple[str | None, str | None], np.ndarray] = field(default_factory=dict)


class _DivisionGuard:
    """numpy tells it of each division by zero. Those of `//` and `%` are errors, as they are in Python."""

    def write(self, message: str) -> None:
        if any(name in message for name in ("floor_divide", "remainder", "divmod")):
            raise ZeroDivisionError("integer division or modulo by zero")


class InterpretingMachine:
    """A `Machine` on numpy arrays."""

    def __init__(self, description: EnvDescription, memory: Memory, stage: Stage, now: Moment) -> None:
        self.stage, self.random = stage, InterpretedDraws(now)
        self._description, self._memory = description, memory
        self._kinds = {each.name: each.kind for each in description.fields}
        self._counts: dict[str, np.ndarray] = {}

    def play(self, env: Environment) -> Any:
        """Call the stage's method. A fault is a KernelError, and still of the type that Python raised."""
        token = interpreting.set(self)
        try:
            with np.errstate(all="ignore", divide="log", call=_DivisionGuard()):
                return getattr(type(env), self.stage)(World(self, env, self._description))
        except _FAULTS as error:
            raise _as_kernel_error(error, self._memory.replica) from None
        finally:
            interpreting.reset(token)

    def run(self, function: Callable[..., Any], /, *args: Any) -> Any:
        return function(*args)

    def get(self, cells: np.ndarray, key: Any, name: str) -> Any:
        return cells[key]

    def put(self, cells: np.ndarray, key: Any, value: Any, name: str) -> None:
        cells[key] = value

    def reshape(self, cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return cells.reshape(shape)

    def plain(self, number: Any) -> Any:
        return number.item() if isinstance(number, np.integer | np.bool_) else number

    def index(self, given: Any, size: int, name: str) -> int:
        index = operator.index(given)
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of range for {name}, whose axis has {size} entries")
        return index % size

    def rounds(self, items: Iterable[Any]) -> Iterator[Any]:
        draws = self.random
        if draws.stream is not draws.own:
            yield from items
            return
        draws.latest += 1
        number = draws.latest
        draws.stream = Stream(
            draws.now, number, 0
        )  # so that agents among the items start no stream of theirs
        try:
            for place, item in enumerate(items):
                draws.stream = Stream(draws.now, number, place)
                yield item
        finally:
            draws.stream = draws.own

    def time(self) -> int:
        return self.random.now.t

    def field(self, name: str) -> np.ndarray:
        kind = self._kinds[name]
        is_writable = kind == "scratch" or (kind != "constant" and self.stage != "observe")
        return as_cells(self._memory.fields[name], is_writable)

    def assign_field(self, name: str, value: Any) -> None:
        self.field(name)[...] = value

    def metric(self, name: str) -> np.ndarray:
        return as_cells(self._memory.metrics[name], self.stage != "observe")

    def column(self, group: GroupDescription, member: str) -> np.ndarray:
        return as_cells(self._memory.arrays[group.name, member], self.stage != "observe")

    def action(self, group: GroupDescription, actuator: ActuatorDescription) -> np.ndarray:
        every = self._memory.arrays[group.name, "choices" if actuator.discrete else "values"]
        return as_cells(every[:, actuator.first : actuator.first + actuator.count], is_writable=False)

    def mask(self, group: GroupDescription) -> np.ndarray:
        return as_cells(self._memory.arrays[group.name, "mask"])

    def observation(self, group: GroupDescription | None, key: str | None) -> np.ndarray:
        return as_cells(self._memory.observations[group.name if group else None, key])

    def counts(self, path: str, shape: tuple[int, ...]) -> np.ndarray:
        return self._counts.setdefault(path, np.zeros(shape, np.int32))


def _as_kernel_error(error: Exception, replica: int) -> BaseException:
    """With the same traceback, so that a debugger lands in the rules."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not any(map(Path(each.filename).is_relative_to, _NOT_THE_AUTHORS))]
    frame = (own or frames)[-1]
    message = f"{frame.filename}:{frame.lineno}: {str(error) or frame.line} (replica {replica})"
    kind = next(each for each in _FAULTS if isinstance(error, each))
    return _also_kernel_error(kind)(message).with_traceback(error.__traceback__)


@functools.cache
def _also_kernel_error(kind: type[Exception]) -> type[Exception]:
    return type(kind.__name__, (KernelError, kind), {"__module__": "builtins"})
