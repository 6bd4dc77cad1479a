"""Translating Python's statements: assignments, branches and loops."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from warpenv.rules.objects.base import Exposed
from warpenv.rules.translator import indexing, ir, iteration, members, operators, stores
from warpenv.rules.translator.arrays import Array, as_array, operand, what_is
from warpenv.rules.translator.cells import Cell, check_readable, detached, settled
from warpenv.rules.translator.choosing import negated
from warpenv.rules.translator.expressions import Expressions, recast
from warpenv.rules.translator.ir import Expr
from warpenv.rules.translator.liveness import Liveness
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.scalars import const, require
from warpenv.rules.translator.scopes import Scope
from warpenv.rules.translator.sequences import Undecided, unpacked
from warpenv.rules.translator.tracing import Value, block, conditional, emit, leave, trace

_IN_A_FIELD = "keep what changes in a State field, or return it"
_REFUSED: dict[type[ast.AST], str] = {
    ast.Try: "rules have no `try`: test for the case with `if`",
    ast.With: "rules have no `with`: take it out",
    ast.Delete: "rules have no `del`: take it out",
    ast.Global: f"rules cannot change a global variable: {_IN_A_FIELD}",
    ast.Nonlocal: f"rules have no `nonlocal`: {_IN_A_FIELD}",
    ast.Import: "import at the top of the file",
    ast.ImportFrom: "import at the top of the file",
    ast.ClassDef: "rules cannot define a class: use a tuple, or a NamedTuple from the top of the file",
    ast.Match: "`match` in the rules compares with constants, `|` of them, tuples of them and `_`: use `if`",
}


@dataclass
class _Loop:
    """Where `break` and `continue` lead."""

    done: str
    next_round: str


class Statements(Expressions):
    """The body of one call of one function. A subclass says how inner functions are made."""

    def __init__(self, scope: Scope, file: str, name: str, is_library: bool, liveness: Liveness) -> None:
        super().__init__(scope, file, name, is_library)
        self.liveness = liveness
        self._loops: list[_Loop] = []
        self._returned: list[Value] = []  # the one value, if the function always ends at the same `return`
        self._has_paths = self._has_value = self._may_return_none = False

    def run(self, body: Sequence[ast.stmt], convert: Callable[[Value], Value] = lambda value: value) -> Value:
        """Translate a function's body, and give `convert` of what it returns."""
        now = trace()
        self._convert, self._depth = convert, now.depth
        self._result = Cell(f"the result of {self.name}", now.position)
        with block(f"end_of_{self.name}") as self._end:
            self.execute(body)
            if now.reachable:
                self._give(None)
        self._result.close()
        if self._returned:
            now.reachable = True
            return self._returned[0]
        if self._may_return_none:
            return Undecided(f"the result of {self.name}, None on some paths") if self._has_value else None
        return settled(self._result.get(), "result") if self._has_value else None

    def execute(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            if not trace().reachable:
                return
            with self.at(statement):
                translate = getattr(self, f"_{type(statement).__name__.lower()}", None)
                if translate is None:
                    raise Unsupported(
                        _REFUSED.get(type(statement), "rules cannot use this kind of statement")
                    )
                translate(statement)

    def _give(self, value: Value) -> None:
        now, value = trace(), self._convert(value)
        if now.depth == self._depth and not self._has_paths:
            self._returned.append(value)
            now.reachable = False
            return
        self._has_paths = True
        if value is None:
            self._may_return_none = True
        else:
            self._result.put(value)
            self._has_value = True
        leave(self._end)

    def _return(self, node: ast.Return) -> None:
        self._give(None if node.value is None else self.value(node.value))

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        value = self.value(node.value)
        if isinstance(node.value, ast.Compare):
            raise Unsupported("this comparison does nothing: to assign, write one =")
        if callable(value) and not isinstance(node.value, ast.Call):
            raise Unsupported("this does nothing: to call a function, write () after it")
        settled(value)  # for its checks

    def _functiondef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Unsupported("an inner function cannot be decorated: move it to the top of the file")
        self.scope[node.name] = self.function(node)

    def _assert(self, node: ast.Assert) -> None:
        holds = self.test(node.test)
        message = self._message(node.msg) if node.msg else f"assert {ast.unparse(node.test)}"
        require(holds if isinstance(holds, Expr) else const(holds), message)

    def _raise(self, node: ast.Raise) -> None:
        error = node.exc
        message = ast.unparse(error) if error else "raise"
        if isinstance(error, ast.Call) and len(error.args) == 1:
            message = f"{ast.unparse(error.func)}: {self._message(error.args[0])}"
        if not trace().depth and not self._has_paths:
            raise Unsupported(f"the rules always get here, and raise {message}")
        require(const(False), message)
        self._has_paths = True
        leave(self._end)

    def _message(self, node: ast.expr) -> str:
        """The text of a fault. What depends on data stays as it was written."""
        if not isinstance(node, ast.Constant | ast.JoinedStr | ast.Name):
            return ast.unparse(node)
        with conditional([]):
            message = self.value(node)
        return ast.unparse(node) if isinstance(message, Expr | Array) else str(message)

    def _assign(self, node: ast.Assign) -> None:
        first = node.targets[0]
        if len(node.targets) == 1 and not isinstance(first, ast.Tuple | ast.List):
            is_name = isinstance(first, ast.Name)
            self._store(first, partial(self.value, node.value, may_be_joined=not is_name))
            return
        value = self.value(recast(node.value, ast.GeneratorExp, ast.ListComp))
        value = settled(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self._store(node.target, partial(self.value, node.value))

    def assign(self, target: ast.expr, value: Value) -> None:
        """Bind a name, store into an attribute or a subscript, or unpack into several of those."""
        if not isinstance(target, ast.Tuple | ast.List):
            check_readable(value, "this value")
            self._store(target, lambda: value)
            return
        with self.at(target):
            length = value.shape[0] if isinstance(value, Array) and value.ndim else None
            stars = [k for k, each in enumerate(target.elts) if isinstance(each, ast.Starred)]
            items = unpacked(value) if stars or length in (None, len(target.elts)) else [None] * (length or 0)
            hints = [getattr(each, "id", "value") for each in target.elts] + ["value"] * len(items)
            items = detached([settled(item, hint) for item, hint in zip(items, hints, strict=False)])
            if stars and len(items) >= len(target.elts) - 1:
                rest = slice(stars[0], len(items) - (len(target.elts) - stars[0] - 1))
                items[rest] = [items[rest]]
            if len(items) != len(target.elts):
                raise ValueError(f"{len(target.elts)} names cannot take {len(items)} values")
            for each, item in zip(target.elts, items, strict=True):
                self.assign(each.value if isinstance(each, ast.Starred) else each, item)

    def _store(self, target: ast.expr, make_value: Callable[[], Value]) -> None:
        if isinstance(target, ast.Name):
            self.scope[target.id] = make_value()
        elif isinstance(target, ast.Attribute):
            value, owner = self.in_order([make_value, partial(self.value, target.value)])
            members.set_attribute(owner, target.attr, value)
        else:
            assert isinstance(target, ast.Subscript)
            parts = partial(self.value, target.value), partial(self.value, target.slice)
            value, owner, key = self.in_order([make_value, *parts])
            members.set_subscript(owner, key, value, self.label(target))

    def _augassign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            owner, key = self.values(target.value, target.slice)
            if isinstance(owner, Array | np.ndarray):
                self._update_item(node, settled(owner) if isinstance(owner, Array) else as_array(owner), key)
                return
            key, name = settled(key), self.label(target)
            get = partial(members.subscript, owner, key, name)
            put = partial(members.set_subscript, owner, key, name=name)
        elif isinstance(target, ast.Attribute):
            owner = settled(self.value(target.value))
            get = partial(members.attribute, owner, target.attr)
            put = partial(members.set_attribute, owner, target.attr)
        else:
            assert isinstance(target, ast.Name)
            get, put = partial(self.scope.__getitem__, target.id), partial(self.scope.__setitem__, target.id)
        old, change = self.in_order([get, partial(self.value, node.value)])
        if isinstance(old, Exposed):
            raise Unsupported(f"{old!r} can only be written: work the value out first, and assign it")
        if isinstance(old, Array | np.ndarray) and old.ndim:
            array = settled(old) if isinstance(old, Array) else as_array(old)
            stores.assign(array, _in_place(array, operators.apply(node.op, array, change)))
        elif isinstance(old, list):
            raise Unsupported("a list cannot grow or change in the rules: make an array with np.array(…)")
        else:
            put(operators.apply(node.op, old, change))

    def _update_item(self, node: ast.AugAssign, array: Array, key: Value) -> None:
        """`array[key] += value`, which works its indices out once."""
        if (chosen := stores.mask_in(array, key)) is not None:
            chosen, change = self.in_order([lambda: chosen, partial(self.value, node.value)])
            new = operators.apply(node.op, array, stores.one_number(change))
            stores.assign_where(array, chosen, _in_place(array, new))
            return
        selection = indexing.select(array, stores.safe_key(array, key), self.label(node.target))
        old, change = self.in_order([selection.value, partial(self.value, node.value)])
        new = operators.apply(node.op, old, change)
        stores.assign(
            selection.array, new if selection.is_element else _in_place(old, new), selection.is_gathered
        )

    def _varying(self, node: ast.stmt) -> AbstractContextManager[None]:
        facts = self.liveness
        return self.scope.varying(facts.assigned[node], facts.rebound[node], facts.needed[node])

    def _if(self, node: ast.If) -> None:
        test = self.test(node.test)
        if isinstance(test, bool):
            self.execute(node.body if test else node.orelse)
            return
        assigned, then, otherwise = self.liveness.assigned[node], node.body, node.orelse
        if _always_leaves(otherwise) and not _always_leaves(then):
            test, then, otherwise = negated(test), otherwise, then
        assert isinstance(test, Expr)
        if _always_leaves(then):  # so the other side needs no cells
            before = self.scope.saved(assigned)
            with conditional(emit(ir.If(test, [], [])).then):
                self.execute(then)
            self.scope.restore(before)
            self.execute(otherwise)
            return
        with self._varying(node):
            branch, before = emit(ir.If(test, [], [])), self.scope.saved(assigned)
            with conditional(branch.then):
                self.execute(then)
                after_then = self.scope.saved(assigned) if trace().reachable else None
            self.scope.restore(before)
            with conditional(branch.otherwise):
                self.execute(otherwise)
                gets_past = trace().reachable
            if after_then is not None and gets_past:
                self.scope.join(after_then)
            elif after_then is not None:
                self.scope.restore(after_then)
        trace().reachable = gets_past or after_then is not None

    def _break(self, node: ast.Break) -> None:
        leave(self._loops[-1].done)

    def _continue(self, node: ast.Continue) -> None:
        leave(self._loops[-1].next_round)

    @contextmanager
    def _loop(self, node: ast.For | ast.While) -> Iterator[Callable[[], None]]:
        """Around a loop and its `else`. It gives the function that translates one round."""
        now, assigned = trace(), self.liveness.assigned[node]

        def one_round() -> None:
            with block("next_round") as next_round:
                self._loops.append(_Loop(done, next_round))
                self.execute(node.body)
                self._loops.pop()

        with self._varying(node):
            before, first_write, first_new = self.scope.saved(assigned), len(now.writes), now.statements
            now.depth += 1  # a `break` may pass over what follows it, even where no loop is left
            with block("done") as done:
                yield one_round
            now.depth -= 1
            now.aliases.note_next_round(now.writes[first_write:], first_new)
            self.scope.check_still_readable(self.liveness.needed_again[node])
            self.scope.join(before)

    def _for(self, node: ast.For) -> None:
        rounds = self.value(node.iter)
        if not isinstance(rounds, iteration.Generator):
            rounds = iteration.rounds_of(rounds)
            if rounds.is_written_out and not _has_jump(node.body):
                iteration.each(rounds, lambda item: self._plain_round(node, item))
                self.execute(node.orelse)
                return
        hint = node.target.id if isinstance(node.target, ast.Name) else "i"
        scope = self.scope
        with self._loop(node) as one_round:
            before = scope.saved(self.liveness.assigned[node])

            def visit(item: Value) -> None:
                inner, self.scope = self.scope, scope  # a generator has variables of its own
                self.assign(node.target, item)
                one_round()
                scope.restore(before)
                self.scope = inner

            iteration.each(rounds, visit, hint, is_authors=not self.is_library)
            self.execute(node.orelse)

    def _plain_round(self, node: ast.For, item: Value) -> None:
        self.assign(node.target, item)
        self.execute(node.body)

    def _while(self, node: ast.While) -> None:
        now = trace()
        with self._loop(node) as one_round:
            before = self.scope.saved(self.liveness.assigned[node])
            with block("finished") as finished:
                with conditional(emit(ir.Forever([], is_authors=not self.is_library)).body):
                    test = self.test(node.test)
                    if isinstance(test, Expr):
                        with conditional(emit(ir.If(negated(test), [], [])).then):  # type: ignore[arg-type]
                            leave(finished)
                    elif not test:
                        leave(finished)
                    one_round()
                now.reachable = False
            self.scope.restore(before)
            self.execute(node.orelse)


def _in_place(old: Array, new: Value) -> Value:
    """The result of an operator such as `+=` on an array, which keeps the array's type."""
    kinds, result = "buif", operand(new)
    if kinds.index(result.dtype.kind) > kinds.index(old.dtype.kind.replace("u", "i")):
        raise TypeError(
            f"the result holds {result.dtype}, and {what_is(old)} that holds {old.dtype} cannot take that in "
            "place: declare it as float, or divide with //"
        )
    return result


def _always_leaves(body: Sequence[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Return | ast.Break | ast.Continue | ast.Raise)


def _has_jump(body: Sequence[ast.stmt]) -> bool:
    """Whether a `break` or a `continue` of the loop around `body` is in it."""
    for statement in body:
        if isinstance(statement, ast.Break | ast.Continue):
            return True
        if isinstance(statement, ast.If) and _has_jump(statement.body):
            return True
        if isinstance(statement, ast.If | ast.For | ast.While) and _has_jump(statement.orelse):
            return True
    return False
