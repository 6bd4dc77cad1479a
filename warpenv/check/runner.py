"""Every check, in order."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from warpenv.check import behaviour
from warpenv.check.backends import Mismatch, compare, compare_backends
from warpenv.check.behaviour import Results
from warpenv.check.findings import CheckError, Finding, Level, Report
from warpenv.check.races import find_races
from warpenv.check.reference import Reference, expected_values
from warpenv.check.vectorising import scalar_phases
from warpenv.declare.environment import Environment
from warpenv.errors import CompileError, KernelError
from warpenv.registry import EnvironmentLike, resolve
from warpenv.runtime.backends import compilers, devices
from warpenv.runtime.codegen import source
from warpenv.runtime.layout import Layout
from warpenv.sim.simulator import Autoreset, Simulator

NUM_ENVS, STEPS = 8, 200
ARCHITECTURE = "sm_80"  # which every toolkit from CUDA 11 to 13 can compile for


@dataclass
class _Examination:
    env: Environment
    num_envs: int
    steps: int
    seed: int
    reference: Reference | None

    @cached_property
    def sim(self) -> Simulator:
        return self._debug_build("same_step")

    @cached_property
    def checks(self) -> dict[str, Callable[[], Results]]:
        return {
            "faults": partial(self._played, behaviour.faults),
            "numbers": partial(self._played, behaviour.numbers),
            "outputs": partial(self._played, behaviour.outputs),
            "resets": partial(self._played, behaviour.resets),
            "observing": partial(self._played, behaviour.observing),
            "order": partial(self._among_members, behaviour.order),
            "races": partial(self._among_members, _races),
            "reference": self._reference,
            "nvcc": self._nvcc,
            "gpu": self._gpu,
            "vectorising": self._vectorising,
        }

    def _debug_build(self, autoreset: Autoreset) -> Simulator:
        return Simulator(self.env, self.num_envs, "cpu", autoreset, debug=True)

    def _played(self, check: Callable[[Simulator, int, int], Results]) -> Results:
        yield from check(self.sim, self.steps, self.seed)

    def _among_members(self, check: Callable[[Simulator, int, int], Results]) -> Results:
        if self.sim.spec.team_size == 1:
            yield "skipped", "the Spec sets team_size=1, so items always run in order"
        else:
            yield from self._played(check)

    def _reference(self) -> Results:
        if self.reference is None:
            yield "skipped", "none was given"
            return
        sim = self._debug_build("disabled")
        yield (
            "passed",
            str(compare(sim, partial(expected_values, sim, self.reference), self.steps, self.seed)),
        )

    def _nvcc(self) -> Results:
        try:
            compilers.nvcc()
        except CompileError as missing:
            yield "skipped", str(missing)
            return
        printed = compilers.nvcc_report(source.assemble(Layout(self.env.full_spec(), "cuda")), ARCHITECTURE)
        if spilled := max(map(int, re.findall(r"(\d+) bytes spill stores", printed)), default=0):
            yield "advice", f"the kernel spills {spilled} bytes of registers; split its largest phase"

    def _gpu(self) -> Results:
        if missing := devices.missing_for_gpu():
            yield "skipped", missing[0]
        else:
            yield "passed", str(compare_backends(self.env, steps=self.steps, seed=self.seed))

    def _vectorising(self) -> Results:
        spec = self.env.full_spec()
        try:
            messages = list(scalar_phases(spec))
        except CompileError as error:  # this is advice, and never the reason that a check fails
            yield "skipped", str(error).partition("\n")[0]
            return
        for message in messages:
            yield "advice", message


def _races(sim: Simulator, steps: int, seed: int) -> Results:
    try:
        for message in find_races(sim, steps, seed):
            yield "mistake", message
    except (CompileError, OSError) as error:  # the plain build compiled, so the rules are not to blame
        yield "skipped", "this needs g++ and addr2line: " + str(error).partition("\n")[0]


def findings(
    env: Environment,
    num_envs: int = NUM_ENVS,
    steps: int = STEPS,
    seed: int = 0,
    reference: Reference | None = None,
    skip: Collection[str] = (),
) -> Iterator[Finding]:
    """What each check finds, as it is found."""
    if steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}")
    checks = _Examination(
        env, num_envs, steps, seed, reference or getattr(type(env), "reference", None)
    ).checks
    if unknown := set([skip] if isinstance(skip, str) else skip) - set(checks):
        raise ValueError(f"no check is named {min(unknown)!r}; the checks are {', '.join(checks)}")
    results: list[tuple[Level, str]]
    for name, run in checks.items():
        try:
            results = [("skipped", "as asked")] if name in skip else list(run()) or [("passed", "")]
        except (CompileError, KernelError, Mismatch) as error:
            yield Finding(name, "mistake", str(error))
            if name == "faults":  # the others would only meet it again
                return
        else:
            yield from (Finding(name, *result) for result in results)


def examine(
    env: EnvironmentLike,
    /,
    *,
    num_envs: int = NUM_ENVS,
    steps: int = STEPS,
    seed: int = 0,
    reference: Reference | None = None,
    skip: Collection[str] = (),
    **settings: Any,
) -> Report:
    """Run every check that is not in `skip` on `steps` steps of random play."""
    resolved = resolve(env, **settings)
    return Report(type(resolved).__name__, list(findings(resolved, num_envs, steps, seed, reference, skip)))


def check(env: EnvironmentLike, /, **options: Any) -> Report:
    """`examine` for a test: a mistake raises `CheckError`."""
    report = examine(env, **options)
    if report.mistakes:
        raise CheckError("\n".join([report.verdict, *map(str, report.mistakes)]))
    return report
