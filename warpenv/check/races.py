"""Races, found by watching every load and store of the rules (cuda_src/warpenv/debug/watch.cuh)."""

import ctypes
import re
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from warpenv.check.crashes import TimedKernel
from warpenv.check.places import Frame, Place, locate
from warpenv.check.play import RandomPlay
from warpenv.declare.spec import Spec
from warpenv.runtime.codegen import source
from warpenv.runtime.plan.layout import Layout
from warpenv.sim.simulator import Simulator

FLAGS = (
    "-Og",
    "-g1",
    "-gdwarf-4",  # as in every build that addr2line reads
    "-fno-access-control",
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    # The hooks are the library's own: leave out the sanitizer's.
    "-nodefaultlibs",
    "-Wl,-Bsymbolic,--no-as-needed",
    *("-lstdc++", "-lm", "-lgomp", "-lgcc_s", "-lc"),
)
WATCHING_SLOWDOWN = 10  # how much longer a call may take with the hooks


class Kind(IntEnum):
    """How the rules of phases were broken."""

    WRITE_WRITE = 0
    READ_WRITE = 1
    BETWEEN_PHASES = 2
    CAPTURED = 3


_MESSAGES = {
    Kind.WRITE_WRITE: "two items of one phase write the same value; gather, reduce, or use an atomic",
    Kind.READ_WRITE: "an item reads what another item of the same phase writes; split the phase, or reduce",
    Kind.BETWEEN_PHASES: "memory is written outside a phase, so by every member at once; use team.once",
    Kind.CAPTURED: "a phase assigns to a captured variable, of which each member has its own; reduce instead",
}
# What is atomic on a GPU. A CPU runs a phase that has such a call one item at a time.
_ATOMIC_FUNCTION = re.compile(r"\batomic_|\bBranchMask<.*>::set\b|^set$")


class Race(NamedTuple):
    """Two accesses that conflict, as offsets into the library's code. A lone write is given twice."""

    kind: Kind
    earlier: int
    later: int


def watched_kernel(spec: Spec, call_timeout: float) -> TimedKernel:
    """A debug build that notes its own races. Raises CompileError."""
    rules = spec.code if spec.source is None else f'#include "{Path(spec.source).resolve()}"'
    watched = replace(spec, source=None, code=f'{rules}\n#include "warpenv/debug/watch.cuh"')
    text = source.assemble(Layout(watched, "cpu"), debug=True)
    kinds = ",".join(f"{kind.name}={kind.value}" for kind in Kind)
    return TimedKernel(text, (*FLAGS, f"-DWARPENV_RACE_KINDS={kinds}"), call_timeout * WATCHING_SLOWDOWN)


def find_races(kernel: TimedKernel, sim: Simulator, play: RandomPlay) -> list[Race]:
    """Play `sim`, which must be running the watched `kernel`, and return all that it noted."""
    play.run(sim)
    kernel.library.warpenv_races.restype = ctypes.POINTER(ctypes.c_uint64)
    table = kernel.library.warpenv_races()  # a count, and then three words for each race
    races = []
    for row in range(table[0]):
        kind, *return_addresses = table[1 + 3 * row : 4 + 3 * row]
        # A hook returns to the instruction after its call.
        earlier, later = kernel.offsets([address - 1 for address in return_addresses])
        races.append(Race(Kind(kind), earlier, later))
    return races


def describe_races(races: list[Race], kernel: TimedKernel, spec: Spec) -> Iterator[str]:
    """A message for each breach of the rules of phases. Raises ToolError without addr2line."""
    frames_at = locate(kernel.path, [offset for race in races for offset in (race.earlier, race.later)])
    told = set()
    for race in races:
        earlier, later = frames_at[race.earlier], frames_at[race.later]
        if _is_allowed(race.kind, earlier, later):
            continue
        places = tuple(sorted({_place_to_quote(earlier), _place_to_quote(later)}))
        if places not in told:
            told.add(places)
            yield "\n".join([_MESSAGES[race.kind], *(f"  {place.quoted(spec)}" for place in places)])


def _is_allowed(kind: Kind, earlier: list[Frame], later: list[Frame]) -> bool:
    if kind == Kind.CAPTURED:
        # The framework keeps a member's own notes that way, but a draw from a captured stream is a mistake.
        is_draw = any("bits" in frame.function for frame in earlier)
        return not (earlier[0].place.is_authors or is_draw)
    return kind != Kind.BETWEEN_PHASES and _is_atomic(earlier) and _is_atomic(later)


def _is_atomic(frames: list[Frame]) -> bool:
    return any(_ATOMIC_FUNCTION.search(frame.function) for frame in frames)


def _place_to_quote(frames: list[Frame]) -> Place:
    return next((frame.place for frame in frames if frame.place.is_authors), frames[0].place)
