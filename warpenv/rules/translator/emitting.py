"""From scheduled statements to C++. Each line is marked as its Python line, and follows that as a comment."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from warpenv.declare.spec import C_TYPES
from warpenv.rules.translator import ir
from warpenv.rules.translator.dependence import identity_of
from warpenv.rules.translator.indexing import flat_index
from warpenv.rules.translator.ir import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    Assign,
    Body,
    Buffer,
    Const,
    Expr,
    Load,
    Op,
    Var,
)
from warpenv.rules.translator.placement import Placement, stored_type
from warpenv.rules.translator.positions import Position
from warpenv.rules.translator.scheduling import Once, Phase
from warpenv.runtime.codegen import cpp
from warpenv.runtime.codegen.translated import member_name

# A CPU vectorises a phase, or a narrow team's function, only if no loop is left inside it. Where that is out
# of reach, only the shortest loops are unrolled, since the rest would cost time to compile and gain nothing.
MOST_UNROLLED, MOST_ALWAYS_UNROLLED = (32, 6000), (4, 200)  # rounds of a loop, and work in all
MOST_UNROLLED_ACROSS_REPLICAS = (32, 10_000)
LONG_LOOP = 16  # rounds: two vectors of AVX2
DEEPEST_INDENT = 20
_SIGNATURES = {"reset": "void reset", "step": "bool step", "observe": "void observe"}


def scratch_name(dtype: np.dtype) -> str:
    """The field that holds a team's temporaries of one type. No attribute can have this name."""
    return f"temporary {dtype}"


def literal(value: float, dtype: np.dtype) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype.kind != "f":
        low = ir.bounds_of(dtype)[0]
        text = f"({low + 1} - 1)" if value == low < 0 else f"({value})" if value < 0 else str(value)
        return text if dtype == INT else f"{C_TYPES[dtype]}({text})"
    with np.errstate(over="ignore"):
        number = dtype.type(value)
    text = f"{number!s}{'f' if dtype == FLOAT else ''}"
    if not math.isfinite(number):
        text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
        text = f"double({text})" if dtype == DOUBLE else text
    return f"({text})" if text.startswith("-") else text


def _is_changing_flag(var: Var) -> bool:
    """Such a variable is held as an int, since g++ cannot vectorise a choice between two bools."""
    return var.mutable and var.dtype == BOOL


def _writes_long_rows(phase: Phase) -> bool:
    """Whether each item fills a row that is longer than the phase. A CPU had better vectorise the rows."""
    return any(
        loop.count.bounds[1] >= max(LONG_LOOP, phase.counts[-1].bounds[1] + 1)
        and all(isinstance(each, ir.Store) and each.place.buffer.kind == "simulator" for each in loop.body)
        for loop in ir.walk(phase.body)
        if isinstance(loop, ir.For)
    )


def _as_bits(table: Buffer) -> tuple[int, int, int] | None:
    """A small table of integers as one word, which needs no load: the word, bits each, and the least."""
    if table.bounds is None or table.values is None or table.dtype.itemsize > 4:
        return None
    low, high = map(int, table.bounds)
    width = max(1, (high - low).bit_length())
    if width * table.size > 32 or width == 32:
        return None
    return sum((int(value) - low) << (k * width) for k, value in enumerate(table.values.flat)), width, low


class Emitter:
    """Writes the three functions, and then the tables that they use."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._lines: list[str] = []
        self._headers = dict.fromkeys(["python"])
        self._tables: dict[Buffer, None] = {}
        self._depth = 0
        self._position: Position | None = None
        self._commented: tuple[str, int] | None = None
        self._work: Callable[[ir.Statement], float] = lambda _: 0
        self._within: Phase | None = None  # whose body is being written
        self._team = "team"
        self._unrolls = False
        self._shared_out: set[Var] = set()  # inside a Once: the variables that outlast it
        self._ways_out: dict[str, str] = {}  # inside a Once: the flag of each label that lies outside it

    def function(
        self, name: str, body: Body, work: Callable[[ir.Statement], float], has_phases: bool, is_vector: bool
    ) -> None:
        """`is_vector` says that a CPU runs the whole function across replicas."""
        self._work, self._team = work, "team" if has_phases else "warpenv::Alone()"
        self._unrolls = is_vector and self._is_flat(body, MOST_UNROLLED_ACROSS_REPLICAS)
        self._position = body[0].position if body else self._position
        self._lines.append("")
        with self._braces(f"__device__ {_SIGNATURES[name]}(Env& env, Team& team)"):
            self._body(body)

    def _is_flat(self, body: Body, limits: tuple[int, int]) -> bool:
        """Whether unrolling within these limits leaves no loop."""
        most_rounds, most_work = limits
        return sum(map(self._work, body)) <= most_work and all(
            isinstance(each, ir.For) and isinstance(each.count, Const) and each.count.value <= most_rounds
            for each in ir.walk(body)
            if isinstance(each, ir.For | ir.Forever)
        )

    def text(self) -> str:
        tables = []
        for table in self._tables:
            assert table.values is not None
            values = ", ".join(literal(value, table.dtype) for value in table.values.ravel().tolist())
            tables.append(f"__device__ const {C_TYPES[table.dtype]} {table.name}[] = {{{values}}};")
        includes = [f'#include "warpenv/{header}.cuh"' for header in self._headers]
        return "\n".join([*includes, *tables, *self._lines, ""])

    def _line(self, text: str) -> None:
        if self._position is not None:
            self._lines.append(f"#line {self._position.line} {cpp.file_name(self._position.file)}")
        self._lines.append("  " * min(self._depth, DEEPEST_INDENT) + text)

    def _comment(self, position: Position) -> None:
        if self._commented != (position.file, position.line) and position.text:
            # A backslash would join the next line to the comment.
            text = "".join(c if c.isprintable() and c != "\\" else " " for c in position.text)
            self._lines.append(
                f"{'  ' * min(self._depth, DEEPEST_INDENT)}// {position.line}: {text.rstrip()}"
            )
        self._commented = position.file, position.line

    @contextmanager
    def _braces(self, opening: str, closing: str = "}") -> Iterator[None]:
        position = self._position
        self._line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self._position = position
        self._line(closing)

    def _body(self, body: Body) -> None:
        for statement in body:
            self._position = statement.position
            self._comment(statement.position)
            getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    def _expr(self, expr: Expr) -> str:
        if self._within and isinstance(expr, Var | Load):
            expr = self._within.private.get(expr, expr)
        if isinstance(expr, Const):
            return literal(expr.value, expr.dtype)
        if isinstance(expr, Var):
            return f"({expr.name} != 0)" if _is_changing_flag(expr) else expr.name
        if isinstance(expr, Load):
            place = self._place(expr)
            return f"({place} != 0)" if expr.buffer.kind == "temporary" and expr.dtype == BOOL else place
        assert isinstance(expr, Op)
        line = ""
        if (at := expr.checked_at) is not None:
            is_here = self._position and (at.file, at.line) == (self._position.file, self._position.line)
            line = "WARPENV_HERE" if is_here else f"py::Line{{{cpp.file_name(at.file)}, {at.line}}}"
        return expr.template.format(*map(self._expr, expr.args), line=line, text=cpp.string(expr.text))

    def _bare(self, expr: Expr) -> str:
        """Without the brackets that an operator puts round itself."""
        text = self._expr(expr)
        return text[1:-1] if isinstance(expr, Op) and expr.template.startswith(("({0}", "(!")) else text

    def _place(self, place: Load) -> str:
        buffer = place.buffer
        flat = self._bare(flat_index(place.indices, buffer.shape))
        if buffer.kind == "simulator":
            return buffer.template.format(*map(self._bare, place.indices), flat=flat)
        if buffer.kind == "table":
            if packed := _as_bits(buffer):
                return (
                    f"{C_TYPES[buffer.dtype]}(py::unpack({packed[0]:#x}, {packed[1]}, {packed[2]}, {flat}))"
                )
            self._tables[buffer] = None
        return f"{buffer.name}[{flat}]"

    def _assign(self, statement: Assign) -> None:
        var, value = statement.var, self._bare(statement.value)
        if statement.declares:
            kind = C_TYPES[INT if _is_changing_flag(var) else var.dtype]
            self._line(f"{'' if var.mutable else 'const '}{kind} {var.name} = {value};")
        elif var in self._shared_out:
            self._line(f"py::assign({var.name}, {value});")
        else:
            target = self._within.private.get(var, var) if self._within else var
            self._line(f"{target.name} = {value};")

    def _allocate(self, statement: ir.Allocate) -> None:
        buffer = statement.buffer
        if (offset := self._placement.offsets.get(buffer)) is None:
            self._line(f"{C_TYPES[stored_type(buffer)]} {buffer.name}[{max(1, buffer.size)}];")
        else:
            scratch = member_name("field", scratch_name(stored_type(buffer)))
            self._line(f"auto {buffer.name} = env.{scratch}.from({offset});")

    def _store(self, statement: ir.Store) -> None:
        place, phase = statement.place, self._within
        if phase and (join := phase.atomics.get(statement)):
            target = self._place(place)
            phase.private[place] = Var(
                name=self._expr(identity_of(join, place)), dtype=INT, bounds=place.bounds
            )
            self._line(f"{join.atomic}({target}, {self._bare(statement.value)});")
            del phase.private[place]
        else:
            target = phase.private[place].name if phase and place in phase.private else self._place(place)
            self._line(f"{target} = {self._bare(statement.value)};")

    def _evaluate(self, statement: ir.Evaluate) -> None:
        self._line(f"{self._expr(statement.effect)};")

    def _routine(self, statement: ir.Routine) -> None:
        def whole(buffer: Buffer) -> str:
            if buffer not in self._placement.offsets:
                return buffer.name
            extents = ", ".join(map(str, buffer.shape))
            return f"warpenv::View<{C_TYPES[stored_type(buffer)]}, {extents}>({buffer.name})"

        arguments = [*map(whole, statement.buffers), *map(self._bare, statement.args)]
        self._line(
            f"{statement.template.format(*arguments, team='team' if statement.needs_team else self._team)};"
        )
        if statement.needs_team:
            self._headers["neighbours"] = None

    def _if(self, statement: ir.If) -> None:
        with self._braces(f"if ({self._bare(statement.condition)})"):
            self._body(statement.then)
        # A chain stays flat, since a compiler limits how deeply braces nest.
        while len(statement.otherwise) == 1 and isinstance(statement.otherwise[0], ir.If):
            statement = statement.otherwise[0]
            self._position = statement.position
            self._comment(statement.position)
            with self._braces(f"else if ({self._bare(statement.condition)})"):
                self._body(statement.then)
        if statement.otherwise:
            with self._braces("else"):
                self._body(statement.otherwise)

    def _block(self, statement: ir.Block) -> None:
        with self._braces("", f"}} {statement.label}:;"):
            self._body(statement.body)

    def _exit(self, statement: ir.Exit) -> None:
        flag = self._ways_out.get(statement.label)
        self._line(f"return py::assign({flag}, true);" if flag else f"goto {statement.label};")

    def _forever(self, statement: ir.Forever) -> None:
        with self._braces("while (true)"):
            self._body(statement.body)

    def _for(self, loop: ir.For) -> None:
        index, hint = loop.index.name, ""
        if self._is_flat([loop], MOST_ALWAYS_UNROLLED) or (self._unrolls and isinstance(loop.count, Const)):
            hint = "WARPENV_UNROLL "
        elif loop.independent and all(isinstance(each, ir.Store) for each in loop.body):
            hint = "WARPENV_INDEPENDENT "
        with self._braces(f"{hint}for (int {index} = 0; {index} < {self._expr(loop.count)}; ++{index})"):
            self._body(loop.body)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        team, self._team = self._team, "warpenv::Alone()"
        yield
        self._team = team

    def _once(self, once: Once) -> None:
        statements = list(ir.walk(once.body))
        own = {each.var for each in statements if isinstance(each, Assign) and each.declares}
        assigned = [each.var for each in statements if isinstance(each, Assign) and each.var not in own]
        labels = {each.label for each in statements if isinstance(each, ir.Block)}
        exits = [each.label for each in statements if isinstance(each, ir.Exit) and each.label not in labels]
        ways_out = {label: f"to_{label}_{len(self._lines)}" for label in exits}
        for flag in ways_out.values():
            self._line(f"bool {flag} = false;")
        self._shared_out, self._ways_out = set(assigned), ways_out
        with self._alone(), self._braces("team.once([&]", "});"):
            self._body(once.body)
        self._shared_out, self._ways_out = set(), {}
        for name in dict.fromkeys([*(var.name for var in assigned), *ways_out.values()]):
            self._line(f"py::share(team, {name});")
        for label, flag in ways_out.items():
            self._line(f"if ({flag}) goto {label};")

    def _phase_head(self, phase: Phase) -> tuple[str, str]:
        counts = ", ".join(map(self._bare, phase.counts))
        body = f"[&]({', '.join(f'int {index.name}' for index in phase.indices)})"
        if phase.fold is None:
            call = "team.each(" if len(phase.counts) == 1 else "py::each_cell(team, "
            return f"{call}{counts}, {body}", "});"
        result, _, join = phase.fold
        kind = C_TYPES[result.dtype]
        a, b = (Var(name=name, dtype=result.dtype, bounds=result.bounds) for name in "ab")
        identity, joined = self._expr(identity_of(join, result)), self._bare(join.function(a, b))
        opening = f"const {kind} {result.name} = team.fold({counts}, {identity}, {body} -> {kind}"
        return opening, f"}}, []({kind} a, {kind} b) -> {kind} {{ return {joined}; }});"

    def _phase(self, phase: Phase) -> None:
        with self._alone(), self._braces(*self._phase_head(phase)):
            self._body(phase.before)
            self._within = phase
            self._unrolls = self._is_flat(phase.body, MOST_UNROLLED) and not _writes_long_rows(phase)
            self._body(phase.body)
            self._within, self._unrolls = None, False
            self._body(phase.after)
            if phase.fold:
                self._line(f"return {self._bare(phase.fold.term)};")
