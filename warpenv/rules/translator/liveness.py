"""Which variables a branch or a loop assigns, and which of those are still needed afterwards."""

import ast
from typing import NamedTuple

from warpenv.rules.translator.reading import Definition

Names = frozenset[str]
_NONE: Names = frozenset()
_COMPREHENSIONS = ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp


class _Jumps(NamedTuple):
    """What is needed where `break` and `continue` lead."""

    after_break: Names = _NONE
    after_continue: Names = _NONE


def _reads(*nodes: ast.AST | None) -> Names:
    names: set[str] = set()
    waiting = [node for node in nodes if node is not None]
    while waiting:
        node = waiting.pop()
        if isinstance(node, _COMPREHENSIONS):
            own = _writes(*(each.target for each in node.generators))
            names |= _reads(node.generators[0].iter) | (_reads(*ast.iter_child_nodes(node)) - own)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        else:
            waiting += ast.iter_child_nodes(node)
    return frozenset(names)


def _writes(*targets: ast.AST) -> Names:
    nodes = (node for target in targets for node in ast.walk(target))
    return frozenset(
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )


class Liveness:
    """The facts about one function's branches and loops."""

    def __init__(self, definition: Definition) -> None:
        self.assigned: dict[ast.stmt, Names] = {}
        self.rebound: dict[ast.stmt, Names] = {}  # assigned other than by `+=` and the like
        self.needed: dict[ast.stmt, Names] = {}  # after a branch; after a loop or in its next round
        self.needed_again: dict[ast.stmt, Names] = {}  # by a loop's body, from before the round
        body = [] if isinstance(definition, ast.Lambda) else definition.body
        self.locals, _ = self._note_assignments(body)
        # An inner function may read its variables at any time.
        inner = [node for each in body for node in ast.walk(each) if isinstance(node, Definition)]
        self._captured = _NONE.union(*(_reads(node) - {a.arg for a in node.args.args} for node in inner))
        self._before(body, _NONE, _Jumps())

    def _note_assignments(self, body: list[ast.stmt]) -> tuple[Names, Names]:
        assigned: set[str] = set()
        rebound: set[str] = set()
        for statement in body:
            match statement:
                case ast.If() | ast.While() | ast.For():
                    targets = _writes(statement.target) if isinstance(statement, ast.For) else _NONE
                    inner, inner_rebound = self._note_assignments([*statement.body, *statement.orelse])
                    self.assigned[statement], self.rebound[statement] = (
                        inner | targets,
                        inner_rebound | targets,
                    )
                    assigned |= self.assigned[statement]
                    rebound |= self.rebound[statement]
                case ast.AugAssign():
                    assigned |= _writes(statement.target)
                case ast.Assign():
                    rebound |= _writes(*statement.targets)
                case ast.AnnAssign():
                    rebound |= _writes(statement.target)
                case ast.FunctionDef():
                    rebound.add(statement.name)
        return frozenset(assigned | rebound), frozenset(rebound)

    def _before(self, body: list[ast.stmt], after: Names, jumps: _Jumps) -> Names:
        """The names that are needed before `body`, given those that are needed after it."""
        for statement in reversed(body):
            after = self._before_one(statement, after, jumps)
        return after

    def _before_one(self, statement: ast.stmt, after: Names, jumps: _Jumps) -> Names:
        match statement:
            case ast.Assign():
                return (after - _writes(*statement.targets)) | _reads(statement)
            case ast.AnnAssign(value=ast.expr()):
                return (after - _writes(statement.target)) | _reads(statement.target, statement.value)
            case ast.AugAssign():
                return after | _writes(statement.target) | _reads(statement)
            case ast.Return() | ast.Raise():
                return _reads(statement)
            case ast.Break():
                return jumps.after_break
            case ast.Continue():
                return jumps.after_continue
            case ast.If():
                self.needed[statement] = after | self._captured
                branches = (
                    self._before(statement.body, after, jumps),
                    self._before(statement.orelse, after, jumps),
                )
                return _reads(statement.test).union(*branches)
            case ast.For() | ast.While():
                return self._before_loop(statement, after, jumps)
        return after | _reads(statement)

    def _before_loop(self, loop: ast.For | ast.While, after: Names, jumps: _Jumps) -> Names:
        targets = _writes(loop.target) if isinstance(loop, ast.For) else _NONE
        if loop not in self.needed_again:
            self.needed_again[loop] = self._before(loop.body, _NONE, _Jumps()) - targets
        header = _reads(loop.target) if isinstance(loop, ast.For) else _reads(loop.test)
        when_done = self._before(loop.orelse, after, jumps)
        after_round = header | when_done | after | self.needed_again[loop]
        self.needed[loop] = after_round | self._captured
        first_round = self._before(loop.body, after_round, _Jumps(after, after_round)) - targets
        if isinstance(loop, ast.For):
            return _reads(loop.iter) | header | first_round | when_done
        is_endless = isinstance(loop.test, ast.Constant) and loop.test.value
        return header | first_round | (_NONE if is_endless else when_done)
