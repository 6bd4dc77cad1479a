"""The stages in order: trace each function, prune it, schedule it, place its temporaries, and write C++."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from warpenv.declare.description import EnvDescription, describe
from warpenv.declare.environment import Environment
from warpenv.declare.spec import Scratch, Spec, TranslatedSpec
from warpenv.rules.objects.base import STAGES, Stage, one_result
from warpenv.rules.objects.world import World
from warpenv.rules.translator import calls, ir
from warpenv.rules.translator.aliases import Aliases
from warpenv.rules.translator.arrays import as_scalar
from warpenv.rules.translator.choosing import truth
from warpenv.rules.translator.dependence import loops_in_order
from warpenv.rules.translator.emitting import Emitter, scratch_name
from warpenv.rules.translator.machine import TranslatingMachine
from warpenv.rules.translator.placement import Placement
from warpenv.rules.translator.positions import Position, Unsupported, refusal
from warpenv.rules.translator.pruning import pruned
from warpenv.rules.translator.scalars import op
from warpenv.rules.translator.scheduling import Scheduler
from warpenv.rules.translator.streams import Streams
from warpenv.rules.translator.tracing import Shared, Trace, Value, emit, tracing
from warpenv.runtime.plan.geometry import WARP, default_team_size, has_few_values, observed_values

LEAST_GAIN = 3  # how many times quicker a warp must play a step than one thread, to be worth its 32 threads
# Operations in a step. A CPU vectorises across replicas only what can be written out without loops, and a
# replica with many agents gains from that only if they do little.
MOST_NARROW_WORK, LITTLE_WORK = 12_000, 2000
RECURSION_LIMIT = 20_000  # an `elif` is nested in the branch before it, and takes a few of Python's frames
# What a mistake in the rules raises, in the translator as it would in Python.
_MISTAKES = Unsupported, ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError


@dataclass
class _Function:
    trace: Trace
    body: ir.Body
    scheduler: Scheduler


def translate(env: Environment, spec: Spec) -> TranslatedSpec:
    """`spec`, with the methods of `env` as its C++ rules. Raises RulesError for what cannot be translated."""
    description, shared = describe(spec), Shared(calls.call)
    with _deep_recursion():
        functions = {stage: _traced(env, description, stage, shared) for stage in STAGES}
        in_order = [note for each in functions.values() for note in _notes_on(each.body)]
        team_size, cpu_team_size = _team_sizes(spec, description, functions)
        has_phases, placement = team_size > 1, Placement()
        emitter = Emitter(placement)
        for stage, function in functions.items():
            with _refusing(function.trace):
                body = function.scheduler.scheduled(function.body) if has_phases else function.body
                placement.add(body, not has_phases)
                is_vector = cpu_team_size == 1 and stage != "reset"
                emitter.function(stage, body, function.scheduler.work, has_phases, is_vector)
    scratch = {scratch_name(dtype): Scratch(dtype, size) for dtype, size in placement.sizes.items()}
    changes: dict[str, Value] = {
        "code": emitter.text(),
        "fields": {**spec.fields, **scratch},
        "team_size": team_size,
    }
    return TranslatedSpec(
        **{each.name: getattr(spec, each.name) for each in fields(Spec)} | changes,
        cpu_team_size=cpu_team_size,
        files=tuple(sorted(shared.files)),
        loops_in_order=tuple(dict.fromkeys(in_order)),
        ingredients=tuple(sorted(shared.ingredients.values())),
    )


@contextmanager
def _deep_recursion() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


@contextmanager
def _refusing(now: Trace) -> Iterator[None]:
    try:
        with tracing(now):
            yield
    except RecursionError:
        raise refusal(
            Unsupported("this is nested too deeply: look the cases up in a table"), now.position
        ) from None
    except _MISTAKES as error:
        if not now.types_changed:  # or else a type that was too narrow may be to blame
            raise refusal(error, now.position) from None


def _traced(env: Environment, description: EnvDescription, stage: Stage, shared: Shared) -> _Function:
    """Trace the function until every variable has the widest type that it is given."""
    method = getattr(type(env), stage)
    code = method.__code__
    try:
        function = calls.as_function(method)
    except Unsupported as error:  # so there is no line to show
        raise refusal(error, None) from None
    while True:
        now = Trace(shared, Position(code.co_filename, stage, code.co_firstlineno, 0, None, None))
        with _refusing(now):
            now.aliases, now.streams = Aliases(), Streams()
            machine = TranslatingMachine(description, stage)
            convert = _termination if stage == "step" else _nothing
            result = calls.inline(function, (World(machine, env, description),), {}, convert)
            now.reachable = True
            machine.publish_masks()
            if stage == "step":
                emit(ir.Evaluate(op("return", "return {0}", as_scalar(result or False), dtype=ir.BOOL)))
        if not now.types_changed:
            return _Function(now, pruned(now.body), Scheduler())


def _termination(result: Value) -> Value:
    return truth(one_result(result))


def _nothing(result: Value) -> None:
    if result is not None:
        raise Unsupported("reset and observe return nothing: write fields in reset, and agent.obs in observe")


def _notes_on(body: ir.Body) -> Iterator[str]:
    for loop, conflict in loops_in_order(body):
        places = dict.fromkeys(map(str, conflict.places))
        yield "\n".join(
            [f"{loop.position}", f"  runs in order, since {conflict}", *(f"  {each}" for each in places)]
        )


def _team_sizes(
    spec: Spec, description: EnvDescription, functions: dict[Stage, _Function]
) -> tuple[int, int]:
    """On a GPU, and on a CPU. One thread serves rules that are small or, on a GPU, mostly serial.

    A CPU has one thread either way, and the size only decides whether replicas lie side by side in memory.
    """
    if spec.team_size:
        return spec.team_size, spec.team_size
    # The engine clears and publishes every observed value, and a team shares that work too.
    alone = 2.0 * observed_values(description)
    in_team = 1 + alone / WARP
    for function in (functions["step"], functions["observe"]):
        with _refusing(function.trace):
            alone += function.scheduler.time_alone(function.body)
            in_team += function.scheduler.time_in_team(function.body)
    usual = default_team_size(description)
    wide = max(usual, WARP)
    if any(
        getattr(each, "vouched", False) for function in functions.values() for each in ir.walk(function.body)
    ):
        return wide, wide  # the author has asked for phases, and the checker must see them
    if has_few_values(description) and alone <= (MOST_NARROW_WORK if usual == 1 else LITTLE_WORK):
        return 1, 1
    return (1, usual) if alone < LEAST_GAIN * in_team else (wide, wide)
