"""Arrays whose shapes are known. Each is a rule that gives the element at an index, so expressions fuse."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from warpenv.rules.objects.agents import Agent
from warpenv.rules.translator import ir
from warpenv.rules.translator.ir import BOOL, FLOAT, INT, LONG, Buffer, Const, Expr, Load, Origin, Var
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, coming_from, common_type, const, fits, is_number
from warpenv.rules.translator.tracing import (
    Value,
    emit,
    fresh_name,
    frozen,
    index_below,
    loop,
    temporary,
    trace,
)

MOST_TABLE_VALUES = 2**18  # they are written into the kernel's source

Shape = tuple[int, ...]
Index = tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Array:
    """A view of `buffer` or, without one, values that are worked out where they are used."""

    shape: Shape
    dtype: np.dtype
    at: Callable[[Index], Expr]  # it adds no statement
    buffer: Buffer | None = None
    generation: int = 0  # the buffer's, when the view was taken
    is_cheap: bool = False  # working an element out costs no more than loading it
    sequence: type | None = None  # tuple or list, where it is one in Python and lacks numpy's operators
    table: np.ndarray | None = None  # its values, where they are known

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def view_of(buffer: Buffer) -> Array:
    """All of a buffer."""
    bounds = buffer.bounds or ir.bounds_of(buffer.dtype)

    def at(index: Index) -> Expr:
        if buffer.values is not None and all(isinstance(i, Const) for i in index):
            known = buffer.values[tuple(int(i.bounds[0]) for i in index)]
            return coming_from(const(known, buffer.dtype), Origin.ELEMENT)
        return Load(buffer=buffer, indices=index, dtype=buffer.dtype, bounds=bounds, origin=Origin.ELEMENT)

    return Array(buffer.shape, buffer.dtype, at, buffer, buffer.generation, is_cheap=True)


def empty(shape: Shape, dtype: np.dtype, hint: str = "array") -> Array:
    return view_of(temporary(shape, dtype, hint))


def computed(shape: Shape, dtype: np.dtype, at: Callable[[Index], Expr], is_cheap: bool = False) -> Array:
    return Array(shape, dtype, lambda index: coming_from(at(index), Origin.ELEMENT), is_cheap=is_cheap)


def filled(shape: Shape, value: Expr) -> Array:
    value = frozen(value)
    return computed(shape, value.dtype, lambda _: value, is_cheap=True)


def table_of(values: np.ndarray, dtype: np.dtype | None = None) -> Array:
    """Constant values. By default they have 32 bits at most, but for integers that need more."""
    if values.dtype.kind not in "biuf":
        raise Unsupported(f"an array in the rules holds numbers, and this one holds {values.dtype}")
    if values.size > MOST_TABLE_VALUES:
        raise Unsupported(
            f"a constant array may have {MOST_TABLE_VALUES:,} values, and this has {values.size:,}: "
            "declare it among the fields, as Constant(dtype, value=…)"
        )
    is_whole = values.dtype.kind != "f" and values.size > 0
    bounds = (int(values.min()), int(values.max())) if is_whole else None
    if dtype is None:
        dtype = values.dtype
        if dtype.kind == "f":
            is_too_large = np.abs(values[np.isfinite(values)]).max(initial=0) > np.finfo(FLOAT).max
            dtype = ir.DOUBLE if is_too_large else FLOAT
        elif dtype not in (BOOL, np.int8, np.uint8, np.int16):
            dtype = INT if bounds is None or fits(bounds, INT) else LONG
    with np.errstate(over="ignore"):
        stored = values.astype(dtype)
    tables, key = trace().shared.tables, (dtype, values.shape, stored.tobytes())
    if key not in tables:
        why = "a constant cannot change: declare a State field for it, or change a .copy()"
        bounds = None if dtype.kind == "f" else bounds
        tables[key] = Buffer(fresh_name("table"), values.shape, dtype, "table", "", stored, bounds, why)
    return replace(view_of(tables[key]), table=values)


def as_table(value: Value) -> np.ndarray | None:
    """A tuple, a list or a range of known numbers, with any regular nesting, as numpy has it."""
    if isinstance(value, range):
        return np.arange(value.start, value.stop, value.step)
    waiting = list(value)
    while waiting:
        item = waiting.pop()
        if isinstance(item, tuple | list):
            waiting += item
        elif not (is_number(item) or isinstance(item, np.ndarray | range)):
            return None
    return np.array(value)


def is_array(value: Value) -> bool:
    """Whether numpy would take it for an array with at least one axis."""
    if isinstance(value, Array | np.ndarray):
        return value.ndim > 0
    return isinstance(value, tuple | list | range)


def shape_of(value: Value) -> Shape:
    if isinstance(value, Array | np.ndarray):
        return value.shape
    if not is_array(value):
        return ()
    shapes = {shape_of(item) for item in value}
    if len(shapes) > 1:
        raise ValueError(f"these items make no array, since their shapes differ: {sorted(shapes)}")
    return len(value), *next(iter(shapes), ())


def what_is(value: Value) -> str:
    """A value's kind, for a message."""
    if isinstance(value, Array | np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, Expr) or is_number(value):
        return "a number"
    if isinstance(value, tuple | list):
        return f"a {'list' if isinstance(value, list) else 'tuple'} of {len(value)}"
    if callable(value):
        return f"the function {getattr(value, '__name__', type(value).__name__)}, which has not been called"
    return repr(value)


def as_scalar(value: Value) -> Expr:
    """Raises TypeError unless it is one number."""
    if isinstance(value, Expr):
        return value
    if is_number(value):
        return const(value)
    if isinstance(value, Array | np.ndarray) and not value.ndim:
        return element(as_array(value), ())
    advice = ": write agent.index, or agent.id among everyone" if isinstance(value, Agent) else ""
    raise TypeError(f"expected one number, and this is {what_is(value)}{advice}")


def as_array(value: Value) -> Array:
    """What `np.asarray` would make of it."""
    if isinstance(value, Array):
        return replace(value, sequence=None) if value.sequence else value
    if isinstance(value, np.ndarray):
        return table_of(value)
    if not is_array(value):
        return filled((), as_scalar(value))
    if (values := as_table(value)) is not None:
        return table_of(values)
    items = [operand(item) for item in value]
    result = empty(shape_of(items), joined_type(items), "items")
    for number, item in enumerate(items):
        fill(row(result, const(number)), item)
    return result


def operand(value: Value) -> Array | Expr:
    """An array with axes, or one number."""
    return as_array(value) if is_array(value) else as_scalar(value)


def probe(value: Array | Expr) -> Expr:
    """An expression that has the type of an operand's elements."""
    if isinstance(value, Expr):
        return value
    return Var(name="", dtype=value.dtype, bounds=ir.bounds_of(value.dtype), origin=Origin.ELEMENT)


def joined_type(items: Sequence[Array | Expr]) -> np.dtype:
    """The type of one array that holds all of these."""
    return common_type(coming_from(probe(item), Origin.ELEMENT) for item in items)


def element(array: Array, index: Index) -> Expr:
    """One element as a number of its own, which has at least 32 bits."""
    expr = array.at(index)
    if array.sequence:
        return coming_from(expr, Origin.EITHER)
    return as_own_number(expr)


def as_own_number(expr: Expr) -> Expr:
    if expr.dtype.kind in "iu" and expr.dtype.itemsize < 4:
        return coming_from(cast(expr, INT), Origin.EITHER)
    return coming_from(expr, Origin.NUMPY)


def reindexed(array: Array, shape: Shape, source_index: Callable[[Index], Index]) -> Array:
    """The array whose element at an index is that of `array` at `source_index(index)`."""
    source = array if array.is_cheap else copy_of(array)
    return replace(source, shape=shape, at=lambda index: source.at(source_index(index)), table=None)


def row(array: Array, first: Expr) -> Array:
    """`array[first, ...]`, for an index that is stable and in range."""
    return reindexed(array, array.shape[1:], lambda index: (first, *index))


def item(array: Array, first: Expr) -> Array | Expr:
    """The same, but one element is a number."""
    return row(array, first) if array.ndim > 1 else element(array, (first,))


def broadcast(value: Array | Expr, shape: Shape) -> Array:
    """Raises ValueError where numpy could not store `value` in an array of `shape`."""
    if isinstance(value, Expr):
        return filled(shape, value)
    if value.shape == shape:
        return value
    own = value.shape
    padded = (1,) * (len(own) - len(shape)) + shape
    if any(extent not in (1, wanted) for extent, wanted in zip(own[::-1], padded[::-1], strict=False)):
        raise ValueError(f"could not broadcast an array of shape {own} into shape {shape}")

    def source_index(index: Index) -> Index:
        return tuple(const(0) if own[axis] == 1 else index[axis] for axis in range(-len(own), 0))

    return reindexed(value, shape, source_index)


def converted(array: Array, dtype: np.dtype) -> Array:
    """As `astype` gives it. Constants are converted from their own digits."""
    if array.table is not None and dtype.kind == "f":
        array = table_of(array.table, dtype)
    return computed(array.shape, dtype, lambda index: cast(array.at(index), dtype), array.is_cheap)


def elementwise(function: Callable[..., Expr], *values: Value) -> Array | Expr:
    """`function` of numbers, applied with numpy's broadcasting."""
    operands = [operand(value) for value in values]
    shapes = [each.shape for each in operands if isinstance(each, Array)]
    if any(each.dtype == ir.DOUBLE for each in operands):
        operands = [_in_full_precision(each) for each in operands]
    if not shapes:
        return function(*operands)
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"arrays of shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    sources = [broadcast(each, shape) if isinstance(each, Array) else frozen(each) for each in operands]
    dtype, position = function(*map(probe, sources)).dtype, trace().position

    def at(index: Index) -> Expr:
        now = trace()
        later, now.position = now.position, position  # a check belongs to the line of its operator
        result = function(*(each.at(index) if isinstance(each, Array) else each for each in sources))
        now.position = later
        return result

    return computed(shape, dtype, at)


def _in_full_precision(value: Array | Expr) -> Array | Expr:
    is_constant = isinstance(value, Array) and value.table is not None and value.dtype == FLOAT
    return converted(value, ir.DOUBLE) if isinstance(value, Array) and is_constant else value


@contextmanager
def loops(shape: Shape, independent: bool = True) -> Iterator[Index]:
    """The block's statements run for each index into `shape`, in C's order."""
    with ExitStack() as stack:
        yield tuple(
            const(0) if extent == 1 else stack.enter_context(loop(const(extent), independent=independent))
            for extent in shape
        )


def anywhere_in(array: Array) -> Index:
    """An index that stands for every element, for looking at what an array reads."""
    return tuple(const(0) if extent == 1 else index_below(extent) for extent in array.shape)


def place_in(target: Array, index: Index) -> Load:
    place = target.at(index)
    assert isinstance(place, Load)
    return place


def fill(target: Array, value: Array | Expr, independent: bool = True) -> None:
    """Store `value`, broadcast, in a view that it does not overlap."""
    if isinstance(value, Expr) and not target.ndim:
        emit(ir.Store(place_in(target, ()), cast(value, target.dtype)))
    elif target.size:
        if target.dtype == ir.DOUBLE:
            value = _in_full_precision(value)
        source = broadcast(value, target.shape)
        with loops(target.shape, independent) as index:
            emit(ir.Store(place_in(target, index), cast(source.at(index), target.dtype)))


def copy_of(array: Array, hint: str = "array") -> Array:
    """The values that the array has now, in memory of their own."""
    result = empty(array.shape, array.dtype, hint)
    fill(result, array)
    return replace(result, sequence=array.sequence)


def stand_in(array: Array, original: Array | None = None) -> Array:
    """A copy of `array`, in a place where Python may share its memory, or that of `original`."""
    result = copy_of(array)
    note_shared(result, original or array)
    return result


def note_shared(copy: Array, original: Value) -> None:
    """In Python, `copy` may hold a view of `original`, if that is an array in memory."""
    if isinstance(original, Array) and original.buffer is not None:
        trace().aliases.link(copy.buffer, original.buffer)
