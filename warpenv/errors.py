"""The errors that warpenv raises besides ValueError, which stands for bad input."""

import importlib.util
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_FAULTS_TOLD = 5
_SHORT = reprlib.Repr()  # a faulty value may be most of a file
_SHORT.maxstring = _SHORT.maxother = 200
_SHORT.maxlevel = 2
_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


class WarpenvError(RuntimeError):
    """A failure whose message is meant for the user."""


class CompileError(WarpenvError):
    """A compiler is missing, or rejected a kernel."""


class RulesError(CompileError):
    """Rules in Python cannot be translated. The message has the author's line, and what to write instead."""


class DeviceError(WarpenvError):
    """The device that was asked for cannot be used."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A batch does not fit in the device's memory."""


class KernelError(WarpenvError, ValueError):
    """A running kernel met a bad action, an empty mask, an index out of range or a division by zero."""


def option(argument: str, flag: str) -> str:
    """How a message names an option: as Python's `argument`, or under a command as its `flag`."""
    return flag if _ON_COMMAND_LINE.get() else argument


@contextmanager
def naming_flags() -> Iterator[None]:
    """Within the block, messages are for a user of the command line."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise WarpenvError unless the `modules`, which that extra of warpenv brings, are installed."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise WarpenvError(f"{purpose} needs {' and '.join(missing)}: pip install 'warpenv[{extra}]'")


def describe_invalid(error: "ValidationError", known: Iterable[str] = (), kind: str = "key") -> str:
    """A pydantic error on one line: each fault's place, the value found there and the reason.

    An unknown name is followed by the `known` ones, which the message calls `kind`s.
    """
    faults = error.errors(include_url=False)
    told = [_describe_fault(fault, kind) for fault in faults[:MAX_FAULTS_TOLD]]
    if len(faults) > MAX_FAULTS_TOLD:
        told.append(f"and {len(faults) - MAX_FAULTS_TOLD} more")
    message = "; ".join(told)
    names = ", ".join(known)
    if names and any(fault["type"] == "extra_forbidden" for fault in faults):
        message += f" (the {kind}s are {names})"
    return message


def _describe_fault(fault: Mapping[str, Any], kind: str) -> str:
    steps = [str(step) for step in fault["loc"]]
    if fault["type"] == "extra_forbidden":
        return f"unknown {kind} {'.'.join(steps)!r}"
    place = ".".join(step for step in steps if "[" not in step)  # pydantic labels a union's types so
    reason = fault["msg"].removeprefix("Value error, ")
    if fault["type"].startswith("date_"):
        reason = "expected a date as YYYY-MM-DD"
    if fault["type"] == "model_type":  # pydantic's own words name a class of ours
        reason = f"expected {kind}s with their values"
    if not place:
        return reason
    if fault["type"] == "missing":
        return f"{place}: {reason}"
    return f"{place}={_SHORT.repr(fault['input'])}: {reason}"
