"""Races, found by watching every load and store of the rules (cuda_src/warpenv/debug/watch.cuh)."""

import ctypes
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from warpenv.check.findings import Place
from warpenv.check.play import played_steps
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import source
from warpenv.runtime.layout import Layout, Target
from warpenv.sim.simulator import Simulator

FLAGS = (
    *("-Og", "-g1", "-fno-access-control", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
    "-gdwarf-4",  # with version 5, addr2line 2.40 can give a line of the rules the wrong file
    # The hooks are the library's own: leave out the sanitizer's.
    *("-nodefaultlibs", "-Wl,-Bsymbolic,--no-as-needed", "-lstdc++", "-lm", "-lgomp", "-lgcc_s", "-lc"),
)
WRITE_WRITE, READ_WRITE, BETWEEN_PHASES, CAPTURED = range(4)
_MESSAGES = {
    WRITE_WRITE: "two items of one phase write the same value; gather, reduce, or use an atomic",
    READ_WRITE: "an item reads what another item of the same phase writes; split the phase, or reduce",
    BETWEEN_PHASES: "memory is written outside a phase, so by every member at once; use team.once",
    CAPTURED: "a phase assigns to a captured variable, of which every member has its own; reduce instead",
}
_FRAME = re.compile(r"^(?P<function>.*)\n(?P<file>.*):(?P<line>\d+|\?).*$", re.MULTILINE)


class _Access(NamedTuple):
    """A load or store, with the chain of inlined calls that leads to it, innermost first."""

    functions: list[str]
    places: list[Place]

    @property
    def place(self) -> Place:
        return next((place for place in self.places if place.is_authors), self.places[0])

    @property
    def is_atomic(self) -> bool:
        """On a GPU. A CPU runs a phase that has such a call one item at a time."""
        return any(re.search(r"\batomic_|\bBranchMask<.*>::set\b|^set$", name) for name in self.functions)


class _WatchedKernel:
    target: Target = "cpu"

    def __init__(self, layout: Layout, folder: str) -> None:
        spec = layout.spec
        rules = spec.code if spec.source is None else f'#include "{Path(spec.source).resolve()}"'
        watched = replace(spec, source=None, code=f'{rules}\n#include "warpenv/debug/watch.cuh"')
        built = compilers.host_library(source.assemble(Layout(watched, "cpu", layout.stack), True), FLAGS)
        self.path = shutil.copy(built, folder)  # a library is loaded once a path, and holds its findings
        self._library = ctypes.CDLL(self.path)
        self._library.warpenv_races.restype = ctypes.POINTER(ctypes.c_uint64)

    def run(self, data: bytes, outputs: bytes, call: bytes) -> None:
        self._library.warpenv_run(data, outputs, call, 1)

    sample = run

    def races(self) -> list[list[int]]:
        """Rows of a kind and two offsets into the library's code."""
        anchor = ctypes.c_uint64()
        words = self._library.warpenv_races(ctypes.byref(anchor))
        rows = np.array(words[1 : 1 + 3 * words[0]], np.int64).reshape(-1, 3)
        rows[:, 1:] -= anchor.value + 1  # a return address is that of the next instruction
        return rows.tolist()


def find_races(sim: Simulator, steps: int, seed: int) -> Iterator[str]:
    """A message for each breach of the rules of phases. `sim` is a debug build for the CPU."""
    engine, plain = sim.engine, sim.engine.kernel
    with tempfile.TemporaryDirectory(prefix="warpenv-") as folder:
        engine.kernel = kernel = _WatchedKernel(engine.layout, folder)
        try:
            for _ in played_steps(sim, steps, seed):
                pass
        finally:
            engine.kernel = plain
        races = kernel.races()
        accesses = _locate(kernel.path, {offset for race in races for offset in race[1:]})
    told = set()
    for kind, *offsets in races:
        pair = [accesses[offset] for offset in offsets]
        if kind in (WRITE_WRITE, READ_WRITE) and all(access.is_atomic for access in pair):
            continue
        if kind == CAPTURED and not (pair[0].places[0].is_authors or "bits" in " ".join(pair[0].functions)):
            continue  # the framework keeps a member's own notes that way; a draw from its stream is a mistake
        places = tuple(sorted({access.place for access in pair}))
        if places not in told:
            told.add(places)
            yield "\n".join([_MESSAGES[kind], *(f"  {place.quoted(sim.spec)}" for place in places)])


def _locate(library: str, offsets: Iterable[int]) -> dict[int, _Access]:
    addresses = list(map(hex, offsets))
    printed = compilers.run(["addr2line", "-aifC", "-e", library, *addresses]) if addresses else ""
    _, *pieces = re.split(r"^(0x[0-9a-f]+)\n", printed, flags=re.MULTILINE)
    accesses = {}
    for address, chain in zip(pieces[::2], pieces[1::2], strict=True):
        frames = _FRAME.findall(chain)
        places = [Place(file, int(line.replace("?", "0"))) for _, file, line in frames]
        accesses[int(address, 16)] = _Access([frame[0] for frame in frames], places)
    return accesses
