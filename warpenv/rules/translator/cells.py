"""Variables whose value depends on the path taken: those that a branch or a loop assigns, and results."""

from dataclasses import replace

import numpy as np

from warpenv.rules.objects.agents import Agent, group_of, with_index
from warpenv.rules.translator import ir
from warpenv.rules.translator.arrays import (
    Array,
    as_array,
    as_scalar,
    copy_of,
    empty,
    fill,
    joined_type,
    note_shared,
    stand_in,
    what_is,
)
from warpenv.rules.translator.ir import Expr, Origin, Var
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, coming_from, common_type, const, is_number, require
from warpenv.rules.translator.stores import overlaps
from warpenv.rules.translator.tracing import Value, emit, frozen, inside, reserve, trace, variable

NOTHING = object()  # the content of a cell that has not been assigned


def like(sequence: tuple | list, items: list[Value]) -> Value:
    """`items` in the type of `sequence`, which may be a named tuple."""
    return getattr(sequence, "_make", type(sequence))(items)


def settled(value: Value, hint: str = "value") -> Value:
    """`value` in a form that later statements cannot change, unless they could in Python."""
    if isinstance(value, Expr):
        return frozen(value, hint)
    if isinstance(value, Array) and value.buffer is None:
        return copy_of(value, hint)
    if isinstance(value, Agent):
        return with_index(value, settled(value.index, hint))
    if isinstance(value, tuple | list):
        items = [settled(item, hint) for item in value]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else like(value, items)
    return value


def detached(value: Value) -> Value:
    """`value`, with a copy in place of each view of a variable that may yet be given another array."""
    changing = trace().aliases.changing
    if isinstance(value, Array) and value.buffer in changing:
        return stand_in(value)
    if isinstance(value, tuple | list) and changing:
        return like(value, [detached(item) for item in value])
    return value


def check_readable(value: Value, name: str) -> None:
    """Raises Unsupported if `value` holds a copy that may no longer be what Python's view would be."""
    if isinstance(value, Array) and value.buffer is not None:
        trace().aliases.check_read(value.buffer, value.generation, name)
    elif isinstance(value, tuple | list) and value and not is_number(value[-1]):
        for item in value:
            check_readable(item, name)


class Cell:
    """A variable that is declared where the cell is made, and takes its form from the first value put in.

    A later value may need a wider type. That is noted under `key`, and the function is translated again.
    """

    def __init__(self, name: str, key: object, may_be_unset: bool = False) -> None:
        now = trace()
        now.cells_opened[key] += 1
        self.name, self._key = name, (key, now.cells_opened[key])
        self._number, self._declarations = now.statements, reserve()
        self.content: Value = NOTHING
        self.is_set: Var | None = variable(const(False), f"has_{name}") if may_be_unset else None
        self._buffers: set[ir.Buffer] = set()
        self._was_read = False

    def put(self, value: Value) -> None:
        """Raises Unsupported if `value` is another kind of thing than the cell has held."""
        if self.content is NOTHING:
            with inside(self._declarations):
                self.content = self._declared(value, ())
        if isinstance(value, tuple | list):
            value = detached(settled(value))  # one part may read what another replaces
        self.content = self._assigned(self.content, value, ())
        if self.is_set is not None:
            emit(ir.Assign(self.is_set, const(True)))

    def get(self, is_surely_set: bool = True) -> Value:
        if self.content is NOTHING:
            raise UnboundLocalError(f"{self.name} is used before it is assigned: give it a value further up")
        if self.is_set is not None and not is_surely_set:
            require(self.is_set, f"{self.name} is used before it is assigned")
        self._was_read = True
        return self.content

    def close(self) -> None:
        """Nothing more will be put in."""
        trace().aliases.changing -= self._buffers

    def _declared(self, value: Value, path: tuple[int, ...]) -> Value:
        known = trace().shared.cell_types.get((self._key, path))
        if isinstance(value, Array | np.ndarray) and value.ndim:
            array = value if isinstance(value, Array) else as_array(value)
            memory = empty(array.shape, known[0] if known else array.dtype, self.name)
            assert memory.buffer is not None
            memory.buffer.number = self._number
            self._buffers.add(memory.buffer)
            trace().aliases.changing.add(memory.buffer)
            return replace(memory, sequence=array.sequence)
        if isinstance(value, Expr | Array | np.ndarray) or is_number(value):
            first = as_scalar(value)
            dtype, origin = known or (first.dtype, first.origin)
            return variable(coming_from(const(0, dtype), origin), self.name)
        if isinstance(value, Agent):
            return with_index(value, variable(const(0), self.name, (0, group_of(value).size - 1)))
        if isinstance(value, tuple | list):
            return like(value, [self._declared(item, (*path, k)) for k, item in enumerate(value)])
        return value

    def _assigned(self, content: Value, value: Value, path: tuple[int, ...]) -> Value:
        if isinstance(content, Var) and (isinstance(value, Expr) or is_number(value) or _is_0d(value)):
            number = as_scalar(value)
            content = self._wide_enough(content, number, path)
            emit(ir.Assign(content, cast(number, content.dtype)))
        elif isinstance(content, Array) and getattr(value, "shape", None) == content.shape:
            content = self._copied_in(content, as_array(value), path)
        elif isinstance(content, Agent) and isinstance(value, Agent) and group_of(content) is group_of(value):
            emit(ir.Assign(content.index, as_scalar(value.index)))
        elif (
            isinstance(content, tuple | list) and type(value) is type(content) and len(value) == len(content)
        ):
            pairs = enumerate(zip(content, value, strict=True))
            content = like(content, [self._assigned(old, new, (*path, k)) for k, (old, new) in pairs])
        elif content is not value and not (isinstance(content, str) and content == value):
            raise Unsupported(self._why_not(content, value))
        return content

    def _wide_enough(self, var: Var, number: Expr, path: tuple[int, ...]) -> Var:
        dtype = common_type([var, number])
        origin = var.origin if var.origin == number.origin else Origin.EITHER
        if (dtype, origin) == (var.dtype, var.origin):
            return var
        now = trace()
        now.shared.cell_types[self._key, path] = dtype, origin
        now.types_changed |= dtype != var.dtype or self._was_read
        return replace(var, dtype=dtype, origin=origin, bounds=ir.bounds_of(dtype))

    def _copied_in(self, memory: Array, array: Array, path: tuple[int, ...]) -> Array:
        now, dtype = trace(), joined_type([memory, array])
        if dtype != memory.dtype:
            now.shared.cell_types[self._key, path] = dtype, Origin.ELEMENT
            now.types_changed = True
            memory = empty(memory.shape, dtype, self.name)
        note_shared(memory, array)
        fill(memory, copy_of(array) if overlaps(memory, array) else array)
        return memory

    def _why_not(self, old: Value, new: Value) -> str:
        advice = "give it the same kind of value, and the same shape, on every path"
        if old is None or new is None:
            advice = "use a number such as -1 for `nothing`, or a bool beside it"
        elif isinstance(old, str) or isinstance(new, str):
            advice = "use numbers, or an IntEnum, for the choices"
        return f"depending on a branch or a loop, {self.name} is {what_is(old)} or {what_is(new)}: {advice}"


def _is_0d(value: Value) -> bool:
    return isinstance(value, Array | np.ndarray) and not value.ndim
