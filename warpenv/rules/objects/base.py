"""What the objects of Python rules stand on: a machine that is either the interpreter or the translator."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Literal, NoReturn, Protocol, TypeVar

from warpenv.declare.description import ActuatorDescription, GroupDescription

Stage = Literal["reset", "step", "observe"]
STAGES: tuple[Stage, ...] = ("reset", "step", "observe")
Cells = Any  # a numpy array, or the translator's stand-in for one
_F = TypeVar("_F", bound=Callable[..., Any])


class Machine(Protocol):
    """One replica during one call of `reset`, `step` or `observe`."""

    stage: Stage
    random: Any  # a Draws

    def run(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a function that is itself written in the language of the rules."""

    def get(self, cells: Cells, key: Any, name: str) -> Any:
        """`cells[key]`, where messages call the cells `name`."""

    def put(self, cells: Cells, key: Any, value: Any, name: str) -> None:
        """`cells[key] = value`."""

    def reshape(self, cells: Cells, shape: tuple[int, ...]) -> Cells:
        """A view, in which the last axis is split."""

    def plain(self, number: Any) -> Any:
        """An integer or a bool as Python's own. Floats stay numpy's, so that they have 32 bits."""

    def index(self, given: Any, size: int, name: str) -> Any:
        """An index that is in range, counted from the start."""

    def rounds(self, items: Iterable[Any]) -> Iterator[Any]:
        """The items, each with a random stream of its own."""

    def time(self) -> Any: ...

    def field(self, name: str) -> Cells: ...

    def assign_field(self, name: str, value: Any) -> None: ...

    def metric(self, name: str) -> Cells: ...

    def column(self, group: GroupDescription, member: str) -> Cells:
        """`reward`, `shaped_reward` or `alive`: (agents,)."""

    def action(self, group: GroupDescription, actuator: ActuatorDescription) -> Cells:
        """(agents, count)."""

    def mask(self, group: GroupDescription) -> Cells:
        """(agents, choices) bools, which start true."""

    def observation(self, group: GroupDescription | None, key: str | None) -> Cells:
        """(agents, size), or without a group the global state's (size,). They start at zero."""

    def counts(self, path: str, shape: tuple[int, ...]) -> Cells:
        """Integers in which the Sets at `path` keep their lengths."""


def native(function: _F) -> _F:
    """Marks a method that the translator calls as it stands, and does not translate."""
    function.is_native = True  # type: ignore[attr-defined]
    return function


def is_native(function: object) -> bool:
    return getattr(function, "is_native", False) is True


class Exposed:
    """The base of these objects. Their own attributes start with `_`, and all others are the author's."""

    _path: str  # what messages call it

    def __repr__(self) -> str:
        return self._path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_path":
            raise AttributeError(name)
        return self._get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._set(name, value)

    def __dir__(self) -> Iterable[str]:
        return self._names()

    def __getitem__(self, key: Any) -> Any:
        raise TypeError(f"{self._path} takes no index")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(f"an item of {self._path} cannot be assigned")

    def _keep(self, **own: Any) -> None:
        vars(self).update({f"_{name}": value for name, value in own.items()})

    def _names(self) -> Collection[str]:
        return ()

    def _get(self, name: str) -> Any:
        self._lacks(name)

    def _set(self, name: str, value: Any) -> None:
        if name in self._names():
            raise AttributeError(f"{self._path}.{name} cannot be assigned")
        self._lacks(name)

    def _lacks(self, name: str, advice: str = "") -> NoReturn:
        names = list(self._names())
        close = difflib.get_close_matches(name, names, 1)
        hint = f"Did you mean {close[0]}?" if close else advice or f"It has {', '.join(names) or 'no parts'}"
        raise AttributeError(f"{self._path} has no {name!r}. {hint}")


class Record(Exposed):
    """Named parts, as attributes or by `["name"]`."""

    _parts: Collection[str]
    _getter: Callable[[str], Any]
    _setter: Callable[[str, Any], None] | None

    def __init__(
        self,
        path: str,
        parts: Collection[str],
        getter: Callable[[str], Any],
        setter: Callable[[str, Any], None] | None = None,
    ) -> None:
        self._keep(path=path, parts=parts, getter=getter, setter=setter)

    def __getitem__(self, name: Any) -> Any:
        return self._get(self._named(name))

    def __setitem__(self, name: Any, value: Any) -> None:
        self._set(self._named(name), value)

    def _named(self, key: Any) -> str:
        if not isinstance(key, str):
            raise TypeError(f"{self._path} has named parts, and takes no index: {', '.join(self._parts)}")
        return key

    def _names(self) -> Collection[str]:
        return self._parts

    def _get(self, name: str) -> Any:
        return self._getter(name) if name in self._parts else self._lacks(name)

    def _set(self, name: str, value: Any) -> None:
        if name not in self._parts or self._setter is None:
            super()._set(name, value)
        else:
            self._setter(name, value)


def require_stage(machine: Machine, stage: Stage, what: str, advice: str) -> None:
    if machine.stage != stage:
        raise TypeError(f"{what} exists only in {stage}, and this is {machine.stage}: {advice}")


def one_result(result: Any) -> Any:
    """What `step` returned. Raises TypeError for several values, which would always count as true."""
    if isinstance(result, tuple | list):
        raise TypeError("step returns one bool, whether the episode terminates: give rewards as agent.reward")
    return result
