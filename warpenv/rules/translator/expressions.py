"""Evaluating Python's expressions to values, which adds whatever statements they need."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import MethodType

import numpy as np

from warpenv.rules.translator import iteration, members, operators
from warpenv.rules.translator.arrays import Array, empty, fill, note_shared, operand, row, shape_of
from warpenv.rules.translator.cells import settled
from warpenv.rules.translator.choosing import Truth, all_of, any_of, choose, negated, truth
from warpenv.rules.translator.indexing import known_integer
from warpenv.rules.translator.ir import Body, Expr, If
from warpenv.rules.translator.iteration import Generator
from warpenv.rules.translator.library import printing
from warpenv.rules.translator.library.python import CONSUMERS
from warpenv.rules.translator.positions import Position, Unsupported
from warpenv.rules.translator.scalars import const, is_number
from warpenv.rules.translator.scopes import Scope
from warpenv.rules.translator.sequences import unpacked
from warpenv.rules.translator.static import is_known
from warpenv.rules.translator.stores import Joined
from warpenv.rules.translator.tracing import Value, conditional, emit, inside, reserve, trace

Comprehension = ast.ListComp | ast.GeneratorExp
_REFUSED: dict[type[ast.AST], str] = {
    ast.Dict: "rules cannot make a dict: use a tuple or an array with an index, or a NamedTuple",
    ast.DictComp: "rules cannot make a dict: use an array with an index",
    ast.SetComp: "rules cannot make a set: use an array of bools, with an element for each possible member",
    ast.NamedExpr: "rules have no `:=`: assign on a line of its own",
}


class Expressions:
    """The expressions of one call of one function. A subclass adds its statements."""

    def __init__(self, scope: Scope, file: str, name: str, is_library: bool) -> None:
        self.scope, self.file, self.name, self.is_library = scope, file, name, is_library
        self.caller: Position | None = trace().position if trace().inlining else None

    def assign(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def function(self, definition: ast.FunctionDef | ast.Lambda) -> Value:
        raise NotImplementedError

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Within the block, errors and checks belong to `node`. After an error they still do."""
        now = trace()
        outer = now.position
        if not self.is_library:
            end = node.end_col_offset if node.end_lineno == node.lineno else None
            now.position = Position(self.file, self.name, node.lineno, node.col_offset, end, self.caller)
        yield
        now.position = outer

    def value(self, node: ast.expr, may_be_joined: bool = False) -> Value:
        """With `may_be_joined`, a concatenation can be left in its pieces."""
        with self.at(node):
            evaluate = getattr(self, f"_{type(node).__name__.lower()}", None)
            if evaluate is None:
                raise Unsupported(_REFUSED.get(type(node), "rules cannot use this kind of expression"))
            result = evaluate(node)
            return result.in_memory() if isinstance(result, Joined) and not may_be_joined else result

    def in_order(self, steps: Sequence[Callable[[], Value]]) -> list[Value]:
        """The steps' values, as they were when each was made.

        Numbers and array expressions are worked out where they are used. If a later step assigns to an array,
        that would be too late, and so they are settled where they arose.
        """
        now = trace()
        made: list[tuple[Value, Body, int]] = []
        for step in steps:
            value = step()
            is_last = len(made) == len(steps) - 1
            made.append((value, [] if is_last or is_number(value) else reserve(), len(now.writes)))
        values = []
        for value, place, writes in made:
            if writes != len(now.writes):
                with inside(place):
                    value = _settled_operand(value)
            values.append(value)
        return values

    def values(self, *nodes: ast.expr) -> list[Value]:
        return self.in_order([partial(self.value, node) for node in nodes])

    def test(self, node: ast.expr) -> Truth:
        """Whether `node` is true, where nothing else about its value matters."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                join = all_of if isinstance(node.op, ast.And) else any_of
                return join([partial(self.test, each) for each in node.values])
            return truth(self.value(node))

    def label(self, node: ast.expr) -> str:
        """What messages call the array that `node` is."""
        while isinstance(node, ast.Subscript):
            node = node.value
        return ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else "the array"

    def _constant(self, node: ast.Constant) -> Value:
        return node.value

    def _name(self, node: ast.Name) -> Value:
        return self.scope[node.id]

    def _attribute(self, node: ast.Attribute) -> Value:
        return members.attribute(self.value(node.value), node.attr)

    def _subscript(self, node: ast.Subscript) -> Value:
        owner, key = self.values(node.value, node.slice)
        return members.subscript(owner, key, self.label(node))

    def _slice(self, node: ast.Slice) -> slice:
        ends = node.lower, node.upper, node.step
        return slice(*self.in_order([partial(self.value, end) if end else lambda: None for end in ends]))

    def _items(self, nodes: Sequence[ast.expr], values: Sequence[Value]) -> list[Value]:
        pairs = zip(nodes, values, strict=True)
        return [each for node, value in pairs for each in (unpacked(value) if _is_starred(node) else [value])]

    def _starred(self, node: ast.Starred) -> Value:
        return self.value(node.value)

    def _list(self, node: ast.List | ast.Tuple | ast.Set) -> list[Value]:
        return self._items(node.elts, self.values(*node.elts))

    def _tuple(self, node: ast.Tuple) -> tuple[Value, ...]:
        return tuple(self._list(node))

    def _set(self, node: ast.Set) -> frozenset[Value]:
        items = self._list(node)
        if not is_known(items):
            raise Unsupported("a set in the rules can hold constants only: use a tuple")
        return frozenset(items)

    def _binop(self, node: ast.BinOp) -> Value:
        return operators.apply(node.op, *self.values(node.left, node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return negated(self.test(node.operand))
        return operators.apply(node.op, self.value(node.operand))

    def _boolop(self, node: ast.BoolOp) -> Value:
        result = self.value(node.values[0])
        for later in node.values[1:]:
            result = settled(result)
            kept: Value = result
            if (
                isinstance(result, Expr) and result.dtype == bool
            ):  # its value is known on the side that keeps it
                kept = replace(const(isinstance(node.op, ast.Or)), origin=result.origin)
            sides: list[Callable[[], Value]] = [partial(self.value, later), partial(settled, kept)]
            result = choose(truth(result), *(sides if isinstance(node.op, ast.And) else sides[::-1]))
        return result

    def _ifexp(self, node: ast.IfExp) -> Value:
        return choose(self.test(node.test), partial(self.value, node.body), partial(self.value, node.orelse))

    def _compare(self, node: ast.Compare) -> Value:
        def from_link(link: int, left: Callable[[], Value]) -> Value:
            a, b = self.in_order([left, partial(self.value, node.comparators[link])])
            if link == len(node.ops) - 1:
                return operators.compare(node.ops[link], a, b)
            b = settled(b)
            holds = truth(operators.compare(node.ops[link], a, b))
            return choose(holds, partial(from_link, link + 1, lambda: b), lambda: False)

        return from_link(0, partial(self.value, node.left))

    def _lambda(self, node: ast.Lambda) -> Value:
        return self.function(node)

    def _joinedstr(self, node: ast.JoinedStr) -> Value:
        pieces: list[Value] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                spec = self.value(part.format_spec) if part.format_spec else ""
                pieces.append(
                    printing.formatted(settled(self.value(part.value)), spec, ast.unparse(part.value))
                )
            else:
                pieces.append(self.value(part))
        return "".join(pieces) if is_known(pieces) else printing.Text(pieces)

    def _call(self, node: ast.Call) -> Value:
        function = self.value(node.func)
        if function is super and not node.args:
            return super(self.scope["__class__"], self.scope["first parameter"])
        arguments = list(node.args)
        if arguments and any(function is each for each in CONSUMERS):
            arguments[0] = recast(arguments[0], ast.ListComp, ast.GeneratorExp)
        elif arguments and (function is tuple or function is list or function is sorted):
            arguments[0] = recast(arguments[0], ast.GeneratorExp, ast.ListComp)
        nodes = [*arguments, *(keyword.value for keyword in node.keywords)]
        function, *values = self.in_order([lambda: function, *(partial(self.value, each) for each in nodes)])
        keywords: dict[str, Value] = {}
        for keyword, value in zip(node.keywords, values[len(arguments) :], strict=True):
            keywords.update({keyword.arg: value} if keyword.arg else value)
        return trace().shared.call(function, *self._items(arguments, values[: len(arguments)]), **keywords)

    @contextmanager
    def _own_variables(self, clauses: Sequence[ast.comprehension], around: Scope) -> Iterator[None]:
        names = (each for clause in clauses for each in ast.walk(clause.target))
        outer, self.scope = (
            self.scope,
            Scope((each.id for each in names if isinstance(each, ast.Name)), around),
        )
        yield
        self.scope = outer

    def _generatorexp(self, node: ast.GeneratorExp) -> Generator:
        clauses, around = node.generators, self.scope
        first = self.value(clauses[0].iter)

        def from_clause(number: int, visit: Callable[[Value], None]) -> None:
            if number == len(clauses):
                visit(self.value(node.elt))
                return
            clause = clauses[number]

            def one_round(item: Value) -> None:
                self.assign(clause.target, item)
                is_kept = all_of([partial(self.test, each) for each in clause.ifs])
                if isinstance(is_kept, Expr):
                    with conditional(emit(If(is_kept, [], [])).then):
                        from_clause(number + 1, visit)
                elif is_kept:
                    from_clause(number + 1, visit)

            iteration.each(self.value(clause.iter) if number else first, one_round)

        def each(visit: Callable[[Value], None]) -> None:
            with self._own_variables(clauses, around):
                from_clause(0, visit)

        return Generator(each)

    def _listcomp(self, node: ast.ListComp) -> Value:
        clause = node.generators[0]
        if clause.ifs or len(node.generators) > 1:
            raise Unsupported(
                "the length of this list depends on data, or on several loops. Give it straight to sum, min, "
                "max, any or all; or keep every item, and a mask beside them"
            )
        rounds = iteration.rounds_of(self.value(clause.iter))
        length = known_integer(rounds.length, "the length of a list")
        before, items = reserve(), []
        memory: list[Array] = []

        def one_round(numbered: Value) -> None:
            number, item = numbered
            self.assign(clause.target, item)
            value = self.value(node.elt)
            if rounds.is_written_out:
                items.append(settled(value))
                return
            row_value = operand(value)
            if not memory:
                with inside(before):
                    memory.append(empty((length, *shape_of(value)), row_value.dtype, "list"))
            if not np.can_cast(row_value.dtype, memory[0].dtype):
                raise Unsupported("the items of this list differ in type: make each a float")
            note_shared(memory[0], value)
            fill(row(memory[0], operand(number)), row_value)  # type: ignore[arg-type]

        with self._own_variables([clause], self.scope):
            iteration.each(iteration.enumerated(rounds), one_round)
        return replace(memory[0], sequence=list) if memory else items


def recast(node: ast.expr, old: type[Comprehension], new: type[Comprehension]) -> ast.expr:
    """A list comprehension as a generator, or the other way round. Any other node stays as it is."""
    return ast.copy_location(new(node.elt, node.generators), node) if isinstance(node, old) else node


def _is_starred(node: ast.expr) -> bool:
    return isinstance(node, ast.Starred)


def _settled_operand(value: Value) -> Value:
    if isinstance(value, MethodType) and isinstance(value.__self__, Expr | Array):
        return MethodType(value.__func__, settled(value.__self__))
    if isinstance(value, slice):
        return slice(*settled((value.start, value.stop, value.step)))
    return value.in_memory() if isinstance(value, Joined) else settled(value)
