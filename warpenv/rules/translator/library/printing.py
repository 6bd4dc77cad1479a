"""`print`, and the f-strings that it takes."""

import re
from dataclasses import dataclass

from warpenv.rules.translator import arithmetic, ir
from warpenv.rules.translator.arrays import Array, item
from warpenv.rules.translator.cells import settled
from warpenv.rules.translator.ir import BOOL, DOUBLE, LONG, Expr
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import cast, const, op
from warpenv.rules.translator.static import Running, is_known
from warpenv.rules.translator.tracing import Value, conditional, emit, loop
from warpenv.runtime.codegen import cpp

MOST_ARGUMENTS = 32  # of one printf on a GPU
_SPEC = re.compile(r"(\+?0?\d*(?:\.\d+)?)([defg]?)")


@dataclass(frozen=True)
class Formatted(Running):
    """A value in an f-string."""

    value: Value
    spec: str
    source: str

    def __str__(self) -> str:
        return f"{{{self.source}}}"


@dataclass(frozen=True)
class Text(Running):
    """An f-string that has values which are known only as the rules run."""

    pieces: list[Value]

    def __repr__(self) -> str:
        return "".join(map(str, self.pieces))


def formatted(value: Value, spec: str, source: str) -> Value:
    return format(value, spec) if is_known(value) else Formatted(value, spec, source)


class _Printer:
    """Gathers text and numbers into as few calls of printf as it can, so that replicas' lines stay whole."""

    def __init__(self) -> None:
        self._format = ""
        self._numbers: list[Expr] = []

    def add(self, value: Value, spec: str = "") -> None:
        if isinstance(value, Text):
            for piece in value.pieces:
                self.add(piece)
        elif isinstance(value, Formatted):
            self.add(value.value, value.spec)
        elif isinstance(value, Expr):
            self._add_number(value, spec)
        elif isinstance(value, Array):
            self._add_array(value)
        elif isinstance(value, tuple | list) and not is_known(value):
            opening, closing = "()" if isinstance(value, tuple) else "[]"
            for k, each in enumerate(value):
                self.add(", " if k else opening)
                self.add(each)
            self.add(closing)
        else:
            self._format += str(value).replace("%", "%%")

    def _add_number(self, number: Expr, spec: str) -> None:
        parts = _SPEC.fullmatch(spec)
        if not parts:
            raise Unsupported(
                f"the format {spec!r} is too much for compiled rules: use one such as .3f or 4d"
            )
        if len(self._numbers) == MOST_ARGUMENTS:
            self.flush()
        width, letter = parts.groups()
        if number.dtype == BOOL and not spec:
            self._format += "%s"
            self._numbers.append(op("text", '({0} ? "True" : "False")', number, dtype=BOOL))
        elif number.dtype.kind == "f" or letter in ("e", "f", "g"):
            self._format += f"%{width}{letter.replace('d', '') or 'g'}"
            self._numbers.append(cast(number, DOUBLE))
        else:
            self._format += f"%{width}lld"
            self._numbers.append(op("text", "(long long){0}", number, dtype=LONG))

    def _add_array(self, array: Array) -> None:
        self.add("[")
        self.flush()
        with loop(const(array.shape[0])) as k:
            with conditional(emit(ir.If(arithmetic.greater(k, const(0)), [], [])).then):
                self.add(" ")
                self.flush()
            self.add(item(array, k))
            self.flush()
        self.add("]")

    def flush(self) -> None:
        if self._format:
            slots = "".join(f", {{{k}}}" for k in range(len(self._numbers)))
            emit(
                ir.Evaluate(
                    op("print", f"printf({cpp.string(self._format)}{slots})", *self._numbers, dtype=BOOL)
                )
            )
        self._format, self._numbers = "", []


def print_(*values: Value, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    printer = _Printer()
    for k, value in enumerate(settled(values)):
        printer.add(sep if k else "")
        printer.add(value)
    printer.add(end)
    printer.flush()
    emit(ir.Evaluate(op("print", "py::flush()", dtype=BOOL)))
