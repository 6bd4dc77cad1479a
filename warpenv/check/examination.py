"""One environment under examination: its builds, and how each check is run on them."""

import traceback
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from warpenv.check import behaviour, crashes, diagnostics, races, vectorising
from warpenv.check.backends import UNEVEN_BATCH, Mismatch, advance, compare
from warpenv.check.crashes import TimedKernel
from warpenv.check.findings import CHECKS, Result
from warpenv.check.isolation import ChildDied, Parent, run_isolated
from warpenv.check.places import Place
from warpenv.check.play import RandomPlay, say_nothing
from warpenv.check.reference import Reference, answers, expected_values
from warpenv.check.rewards import dropped_rewards
from warpenv.check.values import Values
from warpenv.declare.environment import Environment
from warpenv.declare.spec import Spec, TranslatedSpec
from warpenv.errors import CompileError, KernelError
from warpenv.rules.specs import compiled_spec
from warpenv.runtime.backends import compilers, devices
from warpenv.runtime.backends.caps import ToolError
from warpenv.runtime.codegen import source
from warpenv.runtime.plan.layout import Layout
from warpenv.sim.simulator import Autoreset, Simulator
from warpenv.sim.snapshot import Snapshot

LONGEST_CALL_TIMEOUT = 10**6  # seconds

_T = TypeVar("_T")


@dataclass
class Options:
    """How to check; `examine` says what each means. Raises ValueError for a bad one."""

    num_envs: int = 8
    steps: int = 200
    seed: int = 0
    reference: Reference | None = None
    skip: Collection[str] = ()
    require: Collection[str] = ()
    call_timeout: float = 10

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise ValueError(f"steps must be at least 1, got {self.steps}")
        if not 0 < self.call_timeout <= LONGEST_CALL_TIMEOUT:
            raise ValueError(
                f"call_timeout must be above 0 and at most {LONGEST_CALL_TIMEOUT:,}, got {self.call_timeout}"
            )
        self.skip, self.require = _names_of_checks(self.skip), _names_of_checks(self.require)
        if both := self.skip & self.require:
            raise ValueError(f"the check {min(both)!r} is both skipped and required")


def _names_of_checks(names: Collection[str]) -> set[str]:
    chosen = {names} if isinstance(names, str) else set(names)
    if unknown := chosen - set(CHECKS):
        raise ValueError(f"no check is named {min(unknown)!r}; the checks are {', '.join(CHECKS)}")
    return chosen


class Examination:
    """Each method that is named after a check returns its results, or none if it simply passes.

    They raise ToolError if they cannot finish, and CompileError, KernelError or Mismatch for a mistake.
    The rules are compiled in this process, and run only in children of it.
    """

    def __init__(self, env: Environment, options: Options) -> None:
        self.env, self.options = env, options
        self.has_python_rules = env.full_spec().has_python_rules
        self.on_moment: Callable[[str], None] = say_nothing  # hears how far the running check has got
        self._warned_about: set[Place] = set()

    @cached_property
    def spec(self) -> Spec:
        return compiled_spec(self.env)

    def faults(self) -> list[Result]:
        if isinstance(self._trajectory, KernelError):
            raise self._trajectory
        return [("passed", "indices, masks, Sets and requirements")]

    def warnings(self) -> list[Result]:
        if self.has_python_rules:
            return [("passed", "the translator refuses what a compiler would warn about")]
        warned = diagnostics.host_warnings(self.spec)
        self._warned_about.update(warned)
        suspects = [place for place, (_, message) in warned.items() if "used uninitialized" in message]
        return [*warned.values(), *self._effects_of_unset_variables(suspects)]

    def repeats(self) -> list[Result]:
        alone = self._debug_simulator(1)

        def with_alone(sim: Simulator, play: RandomPlay) -> Iterable[Result]:
            with alone.diagnosing(kernel=self._kernel):
                yield from behaviour.repeats(sim, alone, play)

        return self._play_debug_build(with_alone)

    def numbers(self) -> list[Result]:
        return self._play_debug_build(behaviour.numbers)

    def outputs(self) -> list[Result]:
        return self._play_debug_build(behaviour.outputs) + self._play_debug_build(dropped_rewards)

    def resets(self) -> list[Result]:
        return self._play_debug_build(behaviour.resets)

    def observing(self) -> list[Result]:
        return self._play_debug_build(behaviour.observing)

    def order(self) -> list[Result]:
        return [self._one_thread] if self.spec.team_size == 1 else self._play_debug_build(behaviour.order)

    def races(self) -> list[Result]:
        if self.spec.team_size == 1:
            return [self._one_thread]
        sim = self._sim
        try:
            kernel = races.watched_kernel(self.spec, self.options.call_timeout)
        except CompileError as error:  # the plain build compiled, so the rules are not to blame
            raise ToolError(_first_line(error)) from error
        found = self._isolated(sim, kernel, lambda play, _: races.find_races(kernel, sim, play))
        return [("mistake", message) for message in races.describe_races(found, kernel, self.spec)]

    def interpreter(self) -> list[Result]:
        sim = self._sim

        def job(play: RandomPlay, parent: Parent) -> str:
            return str(compare(sim, parent.ask, play.num_steps, play.seed, announce=play.announce))

        def in_python(start: Snapshot, resetting: bool) -> Values:
            try:
                return advance(interpreted, start, resetting)
            except (ArithmeticError, TypeError, ValueError) as error:
                trace = "".join(traceback.format_exception(error, limit=-2)[1:])
                raise Mismatch(
                    f"the compiled rules go on where CPython raises an error:\n{trace.rstrip()}"
                ) from None

        with Simulator(self.env, sim.num_envs, interpret=True) as interpreted:
            return [("passed", self._isolated(sim, self._kernel, job, in_python))]

    def loops(self) -> list[Result]:
        assert isinstance(self.spec, TranslatedSpec)
        return [("advice", message) for message in self.spec.loops_in_order]

    def reference(self) -> list[Result]:
        python_step = self.options.reference or getattr(type(self.env), "reference", None)
        if python_step is None:
            return [("skipped", "none was given")]
        sim = self._debug_simulator(self.options.num_envs, "disabled")

        def job(play: RandomPlay, parent: Parent) -> str:
            side = partial(expected_values, sim, parent.ask)
            return str(compare(sim, side, play.num_steps, play.seed, announce=play.announce))

        # The reference runs here, where a debugger, threads and other libraries work as usual.
        answer = partial(answers, python_step, self.env)
        return [("passed", self._isolated(sim, self._kernel, job, answer))]

    def nvcc(self) -> list[Result]:
        try:
            compilers.nvcc()
        except ToolError as missing:
            return [("skipped", str(missing))]
        return list(diagnostics.nvcc_warnings(self.spec, self._warned_about))

    def gpu(self) -> list[Result]:
        if missing := devices.missing_for_gpu():
            return [("skipped", missing[0])]
        return [("passed", self.compare_with("cuda"))]

    def compare_with(self, device: str) -> str:
        """How well `device` agrees with the optimised build for the CPU. Raises Mismatch if it does not."""
        text = source.assemble(Layout(self.spec, "cpu"))
        kernel = TimedKernel(text, compilers.HOST_OPTIMISED, self.options.call_timeout)
        cpu = Simulator(self.env, UNEVEN_BATCH, "cpu")

        def job(play: RandomPlay, parent: Parent) -> str:
            def on_device(start: Snapshot, resetting: bool) -> Values:
                # An endless loop must show on the CPU first, since a GPU cannot be stopped.
                advance(cpu, start, resetting)
                return parent.ask(start, resetting)

            return str(compare(cpu, on_device, play.num_steps, play.seed, announce=play.announce))

        with Simulator(self.env, UNEVEN_BATCH, device) as other:
            return self._isolated(cpu, kernel, job, partial(advance, other))

    def vectorising(self) -> list[Result]:
        try:
            return [("advice", message) for message in vectorising.scalar_phases(self.spec)]
        except CompileError as error:  # finding what does not compile is the job of `faults`
            raise ToolError(_first_line(error)) from error

    def _effects_of_unset_variables(self, suspects: list[Place]) -> list[Result]:
        """g++ is seldom sure that a variable is unset. It is if the results depend on what it starts as."""
        if not compilers.can_fill_locals():
            return [("skipped", "playing with unset local variables needs g++ 12 or newer")]
        from_zeros = self._trajectory
        if isinstance(from_zeros, KernelError):  # which `faults` reports
            return []
        # The simulator's own build, so nothing more is compiled.
        text = source.assemble(self._sim.layout, debug=True)
        from_pattern = self._trajectory_of(TimedKernel(text, compilers.HOST_DEBUG, self.options.call_timeout))
        if isinstance(from_pattern, KernelError):
            effect = str(from_pattern)
        elif change := behaviour.first_change(from_zeros, from_pattern):
            effect = f"{change} differs"
        else:
            return []
        if self.repeats():  # any two plays of these rules may differ
            return []
        lines = [
            f"the results depend on a local variable that was never set: with other bytes in it, {effect}"
        ]
        lines += [f"  see {place.quoted(self.spec)}" for place in suspects]
        return [("mistake", "\n".join(lines))]

    @property
    def _one_thread(self) -> Result:
        if self.has_python_rules:
            return "passed", "one thread plays each replica"
        return "skipped", "the Spec sets team_size=1, so items always run in order"

    @cached_property
    def _trajectory(self) -> behaviour.Checksums | KernelError:
        """That of the usual build, in which local variables start as zeros."""
        return self._trajectory_of(self._kernel)

    def _trajectory_of(self, kernel: TimedKernel) -> behaviour.Checksums | KernelError:
        """What the play gives, or the fault that ends it."""
        sim = self._sim
        try:
            return self._isolated(sim, kernel, lambda play, _: behaviour.checksums_of(sim, play))
        except KernelError as fault:
            return fault

    @cached_property
    def _sim(self) -> Simulator:
        return self._debug_simulator(self.options.num_envs)

    @cached_property
    def _kernel(self) -> TimedKernel:
        text = source.assemble(Layout(self.spec, "cpu"), debug=True)
        return TimedKernel(text, crashes.DEBUG_FLAGS, self.options.call_timeout)

    def _debug_simulator(self, num_envs: int, autoreset: Autoreset = "same_step") -> Simulator:
        self._kernel  # noqa: B018  (shows that the rules are safe to load)
        return Simulator(self.env, num_envs, "cpu", autoreset, debug=True)

    def _play_debug_build(self, check: Callable[[Simulator, RandomPlay], Iterable[Result]]) -> list[Result]:
        sim = self._sim
        return self._isolated(sim, self._kernel, lambda play, _: list(check(sim, play)))

    def _isolated(
        self,
        sim: Simulator,
        kernel: TimedKernel,
        job: Callable[[RandomPlay, Parent], _T],
        answer: Callable[..., Any] | None = None,
    ) -> _T:
        """Run `job` in a child process in which `sim` launches `kernel`."""

        def in_child(parent: Parent) -> _T:
            with sim.diagnosing(kernel=kernel):
                return job(RandomPlay(self.options.steps, self.options.seed, parent.announce), parent)

        try:
            return run_isolated(in_child, kernel.seconds, self.on_moment, answer)
        except ChildDied as death:
            raise crashes.error_for(death, kernel, self.spec) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
