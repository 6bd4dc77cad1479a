"""The variables of one call of one function."""

import builtins
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from warpenv.rules.translator import ir
from warpenv.rules.translator.arrays import Array
from warpenv.rules.translator.cells import NOTHING, Cell, check_readable, detached, settled
from warpenv.rules.translator.iteration import Generator
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.tracing import Value, emit, trace


class Held(NamedTuple):
    """A variable that is in a cell."""

    cell: Cell
    is_surely_set: bool


class Scope:
    """Names and their values. `outer` is the scope around an inner function, or a function's globals."""

    def __init__(self, own_names: Iterable[str], outer: "Scope | Mapping[str, Value]") -> None:
        self.own_names, self.outer = frozenset(own_names), outer
        self.values: dict[str, Value] = {}
        self._open: dict[str, Cell] = {}  # the cells that assignments go to

    def __getitem__(self, name: str) -> Value:
        if name not in self.own_names:
            try:
                return self.outer[name]
            except KeyError:
                if hasattr(builtins, name):
                    return getattr(builtins, name)
                raise NameError(f"name {name!r} is not defined") from None
        if name not in self.values:
            raise UnboundLocalError(f"{name} is used before it is assigned: give it a value further up")
        value = self.values[name]
        if isinstance(value, Held):
            value = value.cell.get(value.is_surely_set)
        check_readable(value, name)
        return value

    def __setitem__(self, name: str, value: Value) -> None:
        if isinstance(value, Generator):
            raise Unsupported(
                "a generator cannot be kept: write it inside sum(…) or the like, or make an array"
            )
        if cell := self._open.get(name):
            cell.put(value)
            self.values[name] = Held(cell, True)
        else:
            self.values[name] = settled(detached(value), name)

    def saved(self, names: Iterable[str]) -> dict[str, Value]:
        return {name: self.values.get(name, NOTHING) for name in names}

    def restore(self, saved: Mapping[str, Value]) -> None:
        for name, value in saved.items():
            if value is NOTHING:
                self.values.pop(name, None)
            else:
                self.values[name] = value

    def join(self, other_path: Mapping[str, Value]) -> None:
        """Where two paths meet, a variable is surely set only if it is on both."""
        for name, there in other_path.items():
            if cell := self._open.get(name):
                here = self.values[name]
                self.values[name] = Held(cell, here.is_surely_set and there.is_surely_set)

    @contextmanager
    def varying(
        self, assigned: frozenset[str], rebound: frozenset[str], needed: frozenset[str]
    ) -> Iterator[None]:
        """Around a branch or a loop. What it assigns goes to a cell if it is still needed, or is dropped."""
        # `+=` changes an array in place, and leaves its name as it was.
        moving = sorted(name for name in assigned if name in rebound or not self._is_array(name))
        opened = [name for name in moving if name in needed and name not in self._open]
        for name in opened:
            self._open[name] = self._cell_for(name)
        yield
        for name in opened:
            self._open.pop(name).close()
        for name in moving:
            if name in opened and self.values[name].is_surely_set:
                self.values[name] = settled(self.values[name].cell.get(), name)
            elif name not in needed and name not in self._open:
                self.values.pop(name, None)

    def check_still_readable(self, names: Iterable[str]) -> None:
        """At the end of a round: the next one may read these."""
        for name in sorted(names):
            value = self.values.get(name)
            check_readable(value.cell.content if isinstance(value, Held) else value, name)

    def _is_array(self, name: str) -> bool:
        value = self.values.get(name)
        return isinstance(value.cell.content if isinstance(value, Held) else value, Array)

    def _cell_for(self, name: str) -> Cell:
        old = self.values.get(name, NOTHING)
        is_set = old.is_surely_set if isinstance(old, Held) else old is not NOTHING
        cell = Cell(name, (trace().position, name), may_be_unset=not is_set)
        if isinstance(old, Held) and old.cell.content is not NOTHING:
            cell.put(old.cell.get())
            if cell.is_set is not None and old.cell.is_set is not None:
                emit(ir.Assign(cell.is_set, old.cell.is_set))
        elif is_set:
            cell.put(old)
        self.values[name] = Held(cell, is_set)
        return cell
