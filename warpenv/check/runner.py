"""Every check, in order."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from typing import Any

from warpenv.check.arguments import refuse_ambiguous
from warpenv.check.backends import Mismatch
from warpenv.check.examination import Examination, Options
from warpenv.check.findings import CHECKS, PYTHON_CHECKS, CheckError, Finding, Report, Result
from warpenv.declare.environment import Environment
from warpenv.errors import CompileError, DeviceError, KernelError
from warpenv.registry import EnvironmentLike, resolve
from warpenv.runtime.backends.caps import ToolError


def findings(
    env: Environment, options: Options, on_progress: Callable[[str, str], None] = lambda check, moment: None
) -> Iterator[Finding]:
    """What each check finds, as it is found. `on_progress` is told which check is running, and how far it is.

    Raises ValueError for a bad declaration.
    """
    examination = Examination(env, options)
    has_fault = False
    for name in CHECKS:
        if name in PYTHON_CHECKS and not examination.has_python_rules:
            continue
        if has_fault and name != "warnings":  # the others would only meet it again, and this may explain it
            continue
        on_progress(name, "")
        examination.on_moment = partial(on_progress, name)
        try:
            results = _results(examination, name)
        except CompileError as error:
            yield Finding(name, "unfinished" if isinstance(error, ToolError) else "mistake", str(error))
            if name == "faults":  # without a build there is nothing to check
                return
            continue
        for level, message in results:
            if level == "skipped" and name in options.require:
                yield Finding(name, "unfinished", message)
            else:
                yield Finding(name, level, message)
            if name == "faults" and level == "mistake":
                has_fault = True


def _results(examination: Examination, name: str) -> list[Result]:
    if name in examination.options.skip:
        return [("skipped", "as asked")]
    try:
        return getattr(examination, name)() or [("passed", "")]
    except (KernelError, Mismatch) as error:
        return [("mistake", str(error))]
    except DeviceError as error:
        return [("unfinished", str(error))]


def examine(env: EnvironmentLike, /, **arguments: Any) -> Report:
    """Run the checks on random play of `env`, which is anything that `make` takes, and report what they find.

    Any keyword but these is a setting of the environment:

    - `num_envs=8`, `steps=200`, `seed=0`: the replicas, the length and the seed of the random play.
    - `reference=None`: a Python step to compare with.
    - `skip=()`: the names of checks to leave out.
    - `require=()`: the names of checks that count as unfinished, and so fail, if they cannot run here.
    - `call_timeout=10`: the seconds after which a reset or step is taken for an endless loop.

    Raises ValueError for a bad argument or declaration. Whatever the rules do is a finding, not an error.
    """
    options = {each.name: arguments.pop(each.name) for each in fields(Options) if each.name in arguments}
    resolved = resolve(env, **arguments)
    refuse_ambiguous(options, env, resolved)
    return Report(type(resolved).__name__, list(findings(resolved, Options(**options))))


def check(env: EnvironmentLike, /, **arguments: Any) -> Report:
    """`examine` for a test: a mistake, or a check that could not finish, raises `CheckError`."""
    report = examine(env, **arguments)
    if not report.passed:
        raise CheckError("\n".join([report.verdict, *map(str, report.mistakes + report.unfinished)]))
    return report
