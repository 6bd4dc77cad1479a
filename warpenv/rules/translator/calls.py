"""Calls. A function of the library is looked up, and one that is written in Python is inlined."""

import ast
import enum
import functools
import hashlib
import inspect
import weakref
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, MethodType, ModuleType

import numpy as np

from warpenv.rules.objects.base import is_native
from warpenv.rules.translator.arrays import as_scalar, what_is
from warpenv.rules.translator.cells import settled
from warpenv.rules.translator.library import FUNCTIONS, NEVER_KNOWN, why_missing
from warpenv.rules.translator.liveness import Liveness
from warpenv.rules.translator.operators import compare
from warpenv.rules.translator.positions import Unsupported
from warpenv.rules.translator.reading import Definition, definition_of
from warpenv.rules.translator.scalars import require
from warpenv.rules.translator.scopes import Scope
from warpenv.rules.translator.statements import Statements
from warpenv.rules.translator.static import Running, fresh_if_array, is_known, is_pure
from warpenv.rules.translator.tracing import Value, trace

_LIBRARY = Path(__file__).resolve().parents[1]  # an error in there belongs to the line that called it
_liveness: weakref.WeakKeyDictionary[Definition, Liveness] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Function(Running):
    """A function that can be inlined."""

    definition: Definition
    file: str
    outer: Scope | Mapping[str, Value]
    signature: inspect.Signature

    @property
    def name(self) -> str:
        return getattr(self.definition, "name", "<lambda>")

    __name__ = name

    def __repr__(self) -> str:
        return f"the function {self.name}"

    def __call__(self, *args: Value, **keywords: Value) -> Value:
        return inline(self, args, keywords)


class _Call(Statements):
    def function(self, definition: Definition) -> Function:
        given = definition.args
        positional = [*given.posonlyargs, *given.args]
        defaults = [None] * (len(positional) - len(given.defaults)) + [*given.defaults, *given.kw_defaults]
        kind = inspect.Parameter
        parameters = [
            kind(
                argument.arg,
                kind.POSITIONAL_OR_KEYWORD if argument in positional else kind.KEYWORD_ONLY,
                default=kind.empty if default is None else settled(self.value(default)),
            )
            for argument, default in zip([*positional, *given.kwonlyargs], defaults, strict=True)
        ]
        if given.vararg or given.kwarg:
            raise Unsupported("an inner function cannot take *args or **keywords: name each argument")
        return Function(definition, self.file, self.scope, inspect.Signature(parameters))


def as_function(function: FunctionType) -> Function:
    free = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has not been assigned
            free[name] = cell.cell_contents
    return Function(
        definition_of(function),
        function.__code__.co_filename,
        ChainMap(free, function.__globals__),
        inspect.signature(function, follow_wrapped=False),
    )


def inline(
    function: Function,
    args: tuple[Value, ...],
    keywords: Mapping[str, Value],
    convert: Callable[[Value], Value] = lambda value: value,
) -> Value:
    """Translate the function's body here. Gives `convert` of its result."""
    now, definition = trace(), function.definition
    is_library = Path(function.file).is_relative_to(_LIBRARY)
    if definition in now.inlining and not is_library:
        raise Unsupported(f"{function.name} calls itself, and rules have no recursion: write a loop")
    arguments = _bound(function.signature, function.name, args, keywords).arguments
    if definition not in _liveness:
        _liveness[definition] = Liveness(definition)
    liveness = _liveness[definition]
    if not is_library:
        _note_ingredients(function)
    scope = Scope({*liveness.locals, *arguments, "first parameter"}, function.outer)
    for name, value in arguments.items():
        scope.values[name] = settled(value, name)
    if arguments:
        scope.values["first parameter"] = next(iter(scope.values.values()))  # for super()
    call = _Call(scope, function.file, function.name, is_library, liveness)
    now.inlining.append(definition)
    if isinstance(definition, ast.Lambda):
        result = convert(call.value(definition.body))
    else:
        result = call.run(definition.body, convert)
    now.inlining.pop()
    return result


def _note_ingredients(function: Function) -> None:
    """Keep what the function says and the constants that it names, wherever in a file they stand."""
    ingredients = trace().shared.ingredients
    trace().shared.files.add(function.file)
    if function.definition in ingredients or isinstance(function.outer, Scope):
        return
    names = {node.id for node in ast.walk(function.definition) if isinstance(node, ast.Name)}
    constants = {name: _as_data(function.outer[name]) for name in sorted(names) if name in function.outer}
    modules = {
        name: function.outer[name] for name in constants if isinstance(function.outer[name], ModuleType)
    }
    for node in ast.walk(function.definition):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            constants[ast.unparse(node)] = _as_data(vars(modules[node.value.id]).get(node.attr))
    ingredients[function.definition] = function.name, f"{ast.unparse(function.definition)} {constants}"


def _as_data(value: Value) -> Value:
    """A constant in a form that prints the same in every process. None for anything else."""
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, tuple | list):
        return [_as_data(each) for each in value]
    if isinstance(value, enum.EnumType):
        return [(member.name, _as_data(member.value)) for member in value]  # type: ignore[var-annotated]
    return value if isinstance(value, int | float | str | range) else None


def _bound(
    signature: inspect.Signature, name: str, args: tuple[Value, ...], keywords: Mapping[str, Value]
) -> inspect.BoundArguments:
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError as error:
        plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        raise TypeError(f"{name}{inspect.Signature(plain)}: {error}") from None
    bound.apply_defaults()
    return bound


_signature_of = functools.cache(inspect.signature)


def _from_library(
    implementation: Callable[..., Value], name: str, /, *args: Value, **keywords: Value
) -> Value:
    _bound(_signature_of(implementation), f"in the rules, {name}", args, keywords)
    return implementation(*args, **keywords)


def _member_of(members: type[enum.Enum], value: Value) -> Value:
    """A member is its number. One that the enum lacks is a fault."""
    number = settled(as_scalar(value))
    if not issubclass(members, enum.IntFlag):
        is_member = compare(ast.In(), number, tuple(members))
        require(as_scalar(is_member), f"the number is no member of {members.__name__}")
    return number


def call(function: Value, /, *args: Value, **keywords: Value) -> Value:
    """`function(*args, **keywords)`, as the rules would."""
    if isinstance(function, Function):
        return inline(function, args, keywords)
    if isinstance(function, functools.partial):
        return call(function.func, *function.args, *args, **(function.keywords | keywords))
    if not callable(function):
        raise TypeError(f"this is {what_is(function)}, which cannot be called: take out the ()")
    name = getattr(function, "__name__", repr(function))
    if isinstance(function, MethodType) and isinstance(function.__self__, tuple) and name == "_replace":
        return function(*args, **keywords)
    if isinstance(function, MethodType):
        return call(function.__func__, function.__self__, *args, **keywords)
    if is_native(function):
        return _from_library(function, name.strip("_"), *args, **keywords)
    implementation = FUNCTIONS.get(function) if function.__hash__ is not None else None
    are_known = is_known((*args, *keywords.values()))
    if are_known and is_pure(function) and function not in NEVER_KNOWN and "out" not in keywords:
        return fresh_if_array(function(*args, **keywords))
    if implementation is not None:
        return _from_library(implementation, name, *args, **keywords)
    if isinstance(function, type) and issubclass(function, tuple):  # a NamedTuple
        return function(*args, **keywords)
    if isinstance(function, type) and issubclass(function, enum.IntEnum | enum.IntFlag) and len(args) == 1:
        return _member_of(function, args[0])
    if reason := why_missing(function):
        raise Unsupported(reason)
    if isinstance(function, FunctionType):
        return inline(as_function(function), args, keywords)
    if isinstance(inner := getattr(function, "__wrapped__", None), FunctionType):  # cached, or Numba's
        return call(inner, *args, **keywords)
    raise Unsupported(
        f"rules cannot call {name}. They can call functions written in Python, math, and the parts of numpy "
        "that the page on Python rules lists. What never changes can be worked out in declare()"
    )
