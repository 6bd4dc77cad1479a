"""Every check, in order."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from warpenv.check.backends import Mismatch
from warpenv.check.examination import Examination
from warpenv.check.findings import CHECKS, CheckError, Finding, Report, Result
from warpenv.check.reference import Reference
from warpenv.declare.environment import Environment
from warpenv.errors import CompileError, DeviceError, KernelError
from warpenv.registry import EnvironmentLike, resolve
from warpenv.runtime.backends.caps import ToolError

NUM_ENVS, STEPS = 8, 200
CALL_TIMEOUT, LONGEST_CALL_TIMEOUT = 10, 10**6  # seconds


def findings(
    env: Environment,
    num_envs: int = NUM_ENVS,
    steps: int = STEPS,
    seed: int = 0,
    reference: Reference | None = None,
    skip: Collection[str] = (),
    require: Collection[str] = (),
    call_timeout: float = CALL_TIMEOUT,
    on_progress: Callable[[str, str], None] = lambda check, moment: None,
) -> Iterator[Finding]:
    """What each check finds, as it is found. `on_progress` is told which check is running, and how far it is.

    `examine` describes the other arguments, and the errors.
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}")
    if not 0 < call_timeout <= LONGEST_CALL_TIMEOUT:
        raise ValueError(
            f"call_timeout must be above 0 and at most {LONGEST_CALL_TIMEOUT:,}, got {call_timeout}"
        )
    skipped, required = _names_of_checks(skip), _names_of_checks(require)
    if both := skipped & required:
        raise ValueError(f"the check {min(both)!r} is both skipped and required")
    if type(env).declare is Environment.declare:
        raise ValueError(f"{type(env).__name__} must define declare(), which returns a Spec")
    python_step = reference or getattr(type(env), "reference", None)
    examination = Examination(env, env.full_spec(), num_envs, steps, seed, call_timeout, python_step)

    results: list[Result]
    has_fault = False
    for name in CHECKS:
        if has_fault and name != "warnings":  # the others would only meet it again, and this may explain it
            continue
        on_progress(name, "")
        examination.on_moment = partial(on_progress, name)
        try:
            results = [("skipped", "as asked")] if name in skipped else _results(examination, name)
        except CompileError as error:
            yield Finding(name, "unfinished" if isinstance(error, ToolError) else "mistake", str(error))
            if name == "faults":  # without a build there is nothing to check
                return
            continue
        for level, message in results:
            if level == "skipped" and name in required:
                yield Finding(name, "unfinished", message)
            else:
                yield Finding(name, level, message)
            has_fault |= (name, level) == ("faults", "mistake")


def _results(examination: Examination, name: str) -> list[Result]:
    try:
        return getattr(examination, name)() or [("passed", "")]
    except (KernelError, Mismatch) as error:
        return [("mistake", str(error))]
    except DeviceError as error:
        return [("unfinished", str(error))]


def _names_of_checks(names: Collection[str]) -> set[str]:
    chosen = {names} if isinstance(names, str) else set(names)
    if unknown := chosen - set(CHECKS):
        raise ValueError(f"no check is named {min(unknown)!r}; the checks are {', '.join(CHECKS)}")
    return chosen


def examine(
    env: EnvironmentLike,
    /,
    *,
    num_envs: int = NUM_ENVS,
    steps: int = STEPS,
    seed: int = 0,
    reference: Reference | None = None,
    skip: Collection[str] = (),
    require: Collection[str] = (),
    call_timeout: float = CALL_TIMEOUT,
    **settings: Any,
) -> Report:
    """Run the checks on `steps` steps of random play in `num_envs` replicas, and report what they find.

    `env` and `settings` are those of `make`. `reference` is a Python step to compare with. The checks named
    in `skip` are left out. Those in `require` count as unfinished, and so fail, if they cannot run here.
    A reset or step that takes `call_timeout` seconds is taken for an endless loop.

    Raises ValueError for a bad argument or declaration. Whatever the rules do is a finding, not an error.
    """
    resolved = resolve(env, **settings)
    found = findings(resolved, num_envs, steps, seed, reference, skip, require, call_timeout)
    return Report(type(resolved).__name__, list(found))


def check(env: EnvironmentLike, /, **options: Any) -> Report:
    """`examine` for a test: a mistake, or a check that could not finish, raises `CheckError`."""
    report = examine(env, **options)
    if not report.passed:
        raise CheckError("\n".join([report.verdict, *map(str, report.mistakes + report.unfinished)]))
    return report
