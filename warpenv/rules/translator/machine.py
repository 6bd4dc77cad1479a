"""The simulator's memory as the translator has it: buffers that are members of the kernel's `Env`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from warpenv.declare.description import ActuatorDescription, EnvDescription, GroupDescription
from warpenv.rules.objects.base import Stage
from warpenv.rules.translator import indexing, ir, members, stores
from warpenv.rules.translator.arrays import Array, Shape, as_scalar, empty, fill, view_of
from warpenv.rules.translator.ir import BOOL, FLOAT, INT, Buffer, Const, Expr, Origin
from warpenv.rules.translator.scalars import coming_from, const, in_range
from warpenv.rules.translator.streams import CompiledDraws
from warpenv.rules.translator.tracing import Value, frozen, inside, reserve, trace
from warpenv.runtime.codegen.translated import member_name
from warpenv.runtime.plan.layout import CHOICES_PER_WORD, mask_words

_OBSERVING = "observe shows the state, and cannot change it: do this in step and in reset, or use a variable"


class TranslatingMachine:
    """A `Machine` for one pass over one function. It must be made before that function's first statement."""

    def __init__(self, description: EnvDescription, stage: Stage) -> None:
        self.stage, self.random = stage, CompiledDraws()
        self._description = description
        self._fields = {field.name: field for field in description.fields}
        self._at_start = reserve()
        self._buffers: dict[str, Buffer] = {}
        self._temporaries: dict[object, Array] = {}

    def run(self, function: Callable[..., Any], /, *args: Any) -> Value:
        return trace().shared.call(function, *args)

    def get(self, cells: Array, key: Value, name: str) -> Value:
        return members.subscript(cells, key, name)

    def put(self, cells: Array, key: Value, value: Value, name: str) -> None:
        members.set_subscript(cells, key, value, name)

    def reshape(self, cells: Array, shape: Shape) -> Array:
        return indexing.reshaped(cells, shape)

    def plain(self, number: Expr) -> Expr:
        return number if number.dtype.kind == "f" else coming_from(number, Origin.PYTHON)

    def index(self, given: Value, size: int, name: str) -> Value:
        index = self.plain(frozen(in_range(as_scalar(given), size, name), "agent"))
        return int(index.value) if isinstance(index, Const) else index

    def rounds(self, items: Iterable[Any]) -> Iterator[Any]:
        raise TypeError("agents cannot be unpacked: loop over them with `for`, or index them")

    def time(self) -> Value:
        if self.stage == "reset":
            return 0
        return self.plain(self._view("t", "env.t", (), INT).at(()))

    def field(self, name: str) -> Array:
        field, member = self._fields[name], f"env.{member_name('field', name)}"
        if not field.writable:
            template = f"warpenv::access({member}[{{flat}}])" if field.shape else member
            why = f"self.{name} is a Constant, which all replicas share: declare it as State to change it"
        else:
            template = f"{member}[{{flat}}]"
            why = _OBSERVING if self.stage == "observe" and field.kind != "scratch" else ""
        return self._view(f"self.{name}", template, field.shape, field.dtype, why)

    def assign_field(self, name: str, value: Value) -> None:
        stores.assign_field(self.field(name), value)

    def metric(self, name: str) -> Array:
        why = _OBSERVING if self.stage == "observe" else ""
        return self._view(f"metrics.{name}", f"env.{member_name('metric', name)}[0]", (), FLOAT, why)

    def column(self, group: GroupDescription, member: str) -> Array:
        template, dtype = (
            f"env.{member_name(member, group.name)}[{{0}}]",
            BOOL if member == "alive" else FLOAT,
        )
        why = _OBSERVING if self.stage == "observe" else ""
        return self._view(f"{group.name}.{member}", template, (group.size,), dtype, why)

    def action(self, group: GroupDescription, actuator: ActuatorDescription) -> Array:
        kind, dtype = ("choices", INT) if actuator.discrete else ("values", FLOAT)
        rows = len(group.actions.branches) if actuator.discrete else group.actions.num_continuous
        every = self._view(
            f"{group.name}.action.{actuator.name}",
            f"env.{member_name(kind, group.name)}[{{flat}}]",
            (rows, group.size),
            dtype,
            "an action cannot be changed: copy it into a variable",
            (0, max(actuator.choices) - 1) if actuator.discrete else None,
        )
        own = self.get(every, slice(actuator.first, actuator.first + actuator.count), "action")
        return indexing.transposed(own, [1, 0])

    def mask(self, group: GroupDescription) -> Array:
        """A temporary, which `publish_masks` packs into bits. Its longer axis is innermost."""
        shape = group.size, group.actions.num_choices
        if shape[0] <= shape[1]:
            return self._temporary(group.name, shape, True, "mask")
        return indexing.transposed(self._temporary(group.name, shape[::-1], True, "mask"), [1, 0])

    def observation(self, group: GroupDescription | None, key: str | None) -> Array:
        if group is None:
            element = self._description.global_state
            assert element is not None
            return self._view("global_state", "env.global_state(0, {0})", (element.size,), element.dtype)
        element, member = group.observations[key], member_name("obs", group.name, key)
        name = ".".join(filter(None, ["obs", group.name, key]))
        return self._view(name, f"env.{member}({{0}}, {{1}})", (group.size, element.size), element.dtype)

    def counts(self, path: str, shape: Shape) -> Array:
        return self._temporary(("counts", path), shape, 0, "appended")

    def publish_masks(self) -> None:
        """After the rules: write each mask that they used as the engine's words, (words, agents)."""
        for group in self._description.groups:
            if group.name not in self._temporaries:
                continue
            branches = group.actions.branches
            shape = sum(map(mask_words, branches)), group.size
            template = f"env.{member_name('mask', group.name)}[{{flat}}]"
            allowed, words = self.mask(group), self._view(f"{group.name}.mask", template, shape, INT)
            first_choice = first_word = 0
            for size, alike in itertools.groupby(branches):
                count = len(list(alike))
                self.run(_pack, allowed, words, first_choice, first_word, count, size, mask_words(size))
                first_choice += count * size
                first_word += count * mask_words(size)

    def _view(
        self,
        name: str,
        template: str,
        shape: Shape,
        dtype: np.dtype,
        read_only: str = "",
        bounds: ir.Bounds | None = None,
    ) -> Array:
        if name not in self._buffers:
            self._buffers[name] = Buffer(name, shape, dtype, "simulator", template, None, bounds, read_only)
        return view_of(self._buffers[name])

    def _temporary(self, key: object, shape: Shape, start: int, hint: str) -> Array:
        """An array that lasts for the whole function."""
        if key not in self._temporaries:
            with inside(self._at_start):
                self._temporaries[key] = array = empty(shape, const(start).dtype, hint)
                fill(array, const(start))
            assert array.buffer is not None
            array.buffer.number = 0
        return self._temporaries[key]


def _pack(
    allowed: Any, words: Any, first_choice: int, first_word: int, branches: int, size: int, words_each: int
) -> None:
    """Pack `branches` branches of one size. Each starts a word, and a set bit allows its choice."""
    whole_words, rest = divmod(size, CHOICES_PER_WORD)
    for agent in range(len(allowed)):
        for branch in range(branches):
            choice, word = first_choice + branch * size, first_word + branch * words_each
            for k in range(whole_words):
                words[word + k, agent] = _bits(
                    allowed[agent], choice + k * CHOICES_PER_WORD, CHOICES_PER_WORD
                )
            if rest:
                words[word + whole_words, agent] = _bits(allowed[agent], choice + size - rest, rest)


def _bits(allowed: Any, first: Any, count: int) -> Any:
    bits = 0
    for k in range(count):
        bits |= int(allowed[first + k]) << k
    return bits
