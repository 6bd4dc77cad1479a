"""From a function to its syntax tree, with `match` turned into `if`."""

import ast
import functools
import inspect
import linecache
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

import psutil

from warpenv.rules.translator.positions import Unsupported

Definition = ast.FunctionDef | ast.Lambda
_COMMAND = "<string>"  # the file of code that was given to `python -c`

# By the identity of the code, so that a simulator keeps its rules when their file is edited.
_definitions: dict[int, Definition] = {}


def definition_of(function: FunctionType) -> Definition:
    """Raises Unsupported if the source cannot be found, or has been edited since it was imported."""
    code = function.__code__
    if id(code) not in _definitions:
        _definitions[id(code)] = _read(function)
        weakref.finalize(code, _definitions.pop, id(code))
    return _definitions[id(code)]


def _read(function: FunctionType) -> Definition:
    code, file = function.__code__, function.__code__.co_filename
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Unsupported(f"{code.co_name} yields or awaits: return a tuple or an array instead")
    linecache.checkcache(file)
    if file == _COMMAND and "-c" in sys.orig_argv:
        command = sys.orig_argv[sys.orig_argv.index("-c") + 1]
        linecache.cache[file] = len(command), None, command.splitlines(keepends=True), file
    text = "".join(linecache.getlines(file, function.__globals__))
    if text and _was_edited(code, text):
        raise Unsupported(f"{file} has changed since it was imported: import it again, or restart Python")
    found = _definitions_in(text).get((code.co_name, code.co_firstlineno), [])
    if len(found) > 1:  # lambdas that share a line
        starts = {(line, column) for line, _, column, _ in code.co_positions()}
        found = [each for each in found if (each.body.lineno, each.body.col_offset) in starts]  # type: ignore[union-attr]
    if len(found) != 1:
        raise Unsupported(
            f"the source of {code.co_name} cannot be read. Rules are found in files, notebooks and IPython, "
            "but not under a cell magic such as %%time, in text given to exec, or at the plain prompt. "
            "interpret=True needs no source"
        )
    return found[0]


def _was_edited(code: CodeType, text: str) -> bool:
    file = Path(code.co_filename)
    if not file.is_file() or file.stat().st_mtime < psutil.Process().create_time():
        return False
    if any(name.startswith("@py") for name in (*code.co_names, *code.co_varnames)):
        return False  # pytest has rewritten its asserts, so it cannot be compared
    return code not in _codes_in(text)


@functools.lru_cache(maxsize=16)
def _codes_in(text: str) -> set[CodeType]:
    def nested(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    try:
        return set(nested(compile(text, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return set()


@functools.lru_cache(maxsize=16)
def _definitions_in(text: str) -> dict[tuple[str, int], list[Definition]]:
    """By name and first line, as a code object has them."""
    found: dict[tuple[str, int], list[Definition]] = {}
    tree = ast.parse(text)
    for node in ast.walk(_MatchAsIf().visit(tree) if "case " in text else tree):
        if isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found.setdefault((node.name, first_line), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


class _MatchAsIf(ast.NodeTransformer):
    """A `match` on constants becomes a chain of `if`. Any other is left for the translator to refuse."""

    def visit_Match(self, node: ast.Match) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        name = f"match subject {node.lineno}"  # which no variable can be called
        subject = ast.Name(name, ast.Load())
        chain: list[ast.stmt] = []
        for case in reversed(node.cases):
            pattern = case.pattern
            test = _test_of(pattern, subject)
            if test is None:
                return node
            if case.guard:
                test = ast.BoolOp(ast.And(), [test, case.guard])
            chain = [ast.If(test, case.body, chain)]
            if isinstance(pattern, ast.MatchAs) and pattern.name:
                chain.insert(0, ast.Assign([ast.Name(pattern.name, ast.Store())], subject))
            chain = [_located(statement, pattern) for statement in chain]
        return [_located(ast.Assign([ast.Name(name, ast.Store())], node.subject), node.subject), *chain]


def _test_of(pattern: ast.pattern, subject: ast.expr) -> ast.expr | None:
    def of_parts(joiner: ast.boolop, tests: list[ast.expr | None]) -> ast.expr | None:
        known = [test for test in tests if test is not None]
        captures = any(isinstance(part, ast.MatchAs) and part.name for part in ast.walk(pattern))
        return ast.BoolOp(joiner, known) if len(known) == len(tests) and not captures else None

    match pattern:
        case ast.MatchValue():
            return ast.Compare(subject, [ast.Eq()], [pattern.value])
        case ast.MatchSingleton():
            return ast.Compare(subject, [ast.Is()], [ast.Constant(pattern.value)])
        case ast.MatchAs(pattern=None):
            return ast.Constant(True)
        case ast.MatchOr():
            return of_parts(ast.Or(), [_test_of(each, subject) for each in pattern.patterns])
        case ast.MatchSequence():
            items = [
                ast.Subscript(subject, ast.Constant(k), ast.Load()) for k in range(len(pattern.patterns))
            ]
            is_that_long = ast.Call(ast.Constant(is_sequence_of), [subject, ast.Constant(len(items))], [])  # type: ignore[arg-type]
            return of_parts(ast.And(), [is_that_long, *map(_test_of, pattern.patterns, items)])
    return None


def is_sequence_of(value: object, length: int) -> bool:
    """Whether a pattern of `length` items can match. An array never does."""
    return isinstance(value, tuple | list) and len(value) == length


def _located(statement: ast.stmt, source: ast.AST) -> ast.stmt:
    """Give the new nodes in `statement` the place of `source`."""
    waiting: list[ast.AST] = [statement]
    while waiting:
        node = waiting.pop()
        if not hasattr(node, "lineno"):
            ast.copy_location(node, source)
            waiting += ast.iter_child_nodes(node)
    return statement
