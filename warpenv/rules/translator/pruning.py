"""Tidying a traced function: splices are flattened, and variables that nothing needs are dropped."""

from collections import defaultdict

from warpenv.rules.translator import ir
from warpenv.rules.translator.ir import Assign, Body, Var


def pruned(body: Body) -> Body:
    return _kept(body, _needed_variables(body))


def _needed_variables(body: Body) -> set[str]:
    sources: dict[str, list[str]] = defaultdict(list)
    waiting: list[str] = []
    for statement in ir.walk(body):
        read = [part.name for part in ir.parts(statement.expressions) if isinstance(part, Var)]
        if not isinstance(statement, Assign):
            waiting += read
            continue
        sources[statement.var.name] += read
        if statement.value.may_fault:
            waiting.append(statement.var.name)
    needed: set[str] = set()
    while waiting:
        name = waiting.pop()
        if name not in needed:
            needed.add(name)
            waiting += sources[name]
    return needed


def _kept(body: Body, needed: set[str]) -> Body:
    kept: Body = []
    for statement in body:
        for inner in statement.bodies:
            inner[:] = _kept(inner, needed)
        if isinstance(statement, ir.Splice):
            kept += statement.body
        elif isinstance(statement, Assign):
            kept += [statement] if statement.var.name in needed else []
        elif not (isinstance(statement, ir.For) and not statement.body):
            kept.append(statement)
    return kept
