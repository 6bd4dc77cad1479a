"""Which phases stay scalar on a CPU, read from g++'s optimisation record."""

import gzip
import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from warpenv.check.places import Place
from warpenv.declare.spec import Spec
from warpenv.files import CUDA_SRC
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import source
from warpenv.runtime.plan.layout import Layout

FLAGS = (
    *compilers.HOST_FLAGS,
    *compilers.HOST_OPTIMISED,
    "-S",
    "-g1",
    "-fsave-optimization-record",
    "-Dexternally_visible=unused",  # drops the usual entry point, and with it all but the probe
    "--param=vect-epilogues-nomask=0",  # vectorising a loop's last few items too would double the record
)
MOST_OBSTACLES_QUOTED = 3
_STOPPING, _NOT_STOPPING = "#define WARPENV_STOP_AT_FAULT 1", "#define WARPENV_STOP_AT_FAULT 0"
_ASSERT = re.compile(r"\bassert\s*\(")


@dataclass(frozen=True)
class _Remark:
    """What the compiler said of a place, and the inlined calls that lead there, innermost first."""

    text: str
    functions: tuple[str, ...]
    places: tuple[Place, ...]

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        chain = record.get("inlining_chain", [])
        sites = [record.get("location"), *(call.get("site") for call in chain)]
        return cls(
            "".join(part for part in record["message"] if isinstance(part, str)),
            tuple(call.get("fndecl", "") for call in chain),
            tuple(Place(site["file"], site["line"]) for site in sites if site),
        )

    @property
    def authors_place(self) -> Place | None:
        return next((place for place in self.places if place.is_authors), None)

    @property
    def is_about_sharing(self) -> bool:
        """Whether it is about the loop that shares out a phase's items, or a tile's replicas."""
        return bool(self.functions and re.search(r"\bvectorised\b", self.functions[0]))

    def passes_through(self, function: str) -> bool:
        return any(re.search(rf"(^|[ :]){function}(\(|$|\.)", name) for name in self.functions)

    def is_inside(self, loop: "_Remark") -> bool:
        calls = loop.places[1:]
        return self.places[-len(calls) :] == calls


_Loops = dict[Place | str, list[_Remark] | None]  # by name, why a loop is scalar, or None if it is not


def scalar_phases(spec: Spec) -> Iterator[str]:
    """A message for each phase of `step` and `observe` that did not vectorise. Raises CompileError.

    A check that stops the rules gives a loop a second exit, and g++ files such a loop under some line inside
    it, or under none. So a build without those stops lists the loops, and each is scalar unless g++ says
    that it vectorised it in the real build.
    """
    layout = Layout(spec, "cpu")
    text = source.assemble(layout) + (CUDA_SRC / "warpenv/debug/probe.cuh").read_text("utf-8")
    loops = _loops(text, layout.tiling.narrow)
    stops = list(_stops(text, spec))
    without_stops = loops
    if stops:
        plain_text = "#define NDEBUG\n" + text.replace(_STOPPING, _NOT_STOPPING)
        without_stops = _loops(plain_text, layout.tiling.narrow)
    for name, reasons in (loops | without_stops).items():
        if name in loops and loops[name] is None:
            continue
        if reasons is None:
            yield "\n".join([_advice(name, [], spec), *(f"  held up by {stop}" for stop in stops)])
        else:
            yield _advice(name, reasons, spec)


def _stops(text: str, spec: Spec) -> Iterator[str]:
    """What can stop these rules in the middle of a phase, each with its remedy."""
    if _STOPPING in text:
        remedy = "bound the loop, or set check_indices=False" if spec.check_indices else "bound the loop"
        unproved = "indices and divisors" if spec.check_indices else "divisors"
        yield (
            "checks that stop at a fault: an open-ended loop anywhere in the rules, such as a `while`, "
            f"makes unproved {unproved} scalar; {remedy}"
        )
    if _ASSERT.search(text):
        yield "any `assert` in it; take that out"


def _loops(text: str, narrow: bool) -> _Loops:
    """The loops over items or replicas that g++ has a verdict on."""
    remarks = compilers.build_guarded_if_possible(_remarks, text)
    by_loop: dict[Place | str, list[_Remark]] = {}  # a phase in a helper is compiled once for each caller
    for remark in remarks:
        if remark.is_about_sharing and (name := _name_of_loop(remark, narrow)):
            by_loop.setdefault(name, []).append(remark)
    loops: _Loops = {}
    for name, said in by_loop.items():
        failures = [remark for remark in said if remark.text.startswith("couldn't vectorize")]
        if any(re.search("^loop vectorized|library calls", remark.text) for remark in said):
            loops[name] = None
        elif failures:
            loops[name] = [
                each for each in remarks if "not vectorized" in each.text and each.is_inside(failures[0])
            ]
    return loops


def _name_of_loop(loop: _Remark, narrow: bool) -> Place | str | None:
    """The phase whose items this loop runs; in a narrow team, the function whose replicas it runs."""
    if not narrow:
        return loop.authors_place
    if loop.authors_place:
        return None
    return "observe" if loop.passes_through("probe_observe") else "step"


def _advice(name: Place | str, reasons: list[_Remark], spec: Spec) -> str:
    why = re.search(r"not vectorized[:,] *([^:.\n]+)", reasons[-1].text) if reasons else None
    scalar = "runs an item at a time on a CPU" + (f" (g++: {why[1].strip()})" if why else "")
    if isinstance(name, Place):
        lines = [f"this phase {scalar}", f"  {name.quoted(spec)}"]
    else:
        lines = [f"{name}, across replicas, {scalar}"]
    obstacles = sorted({place for each in reasons if (place := each.authors_place) and place != name})
    lines += [f"  held up by {place.quoted(spec)}" for place in obstacles[:MOST_OBSTACLES_QUOTED]]
    return "\n".join(lines)


def _remarks(text: str) -> list[_Remark]:
    with tempfile.TemporaryDirectory(prefix="warpenv-") as folder:
        Path(folder, "kernel.cpp").write_text(text, encoding="utf-8")
        compilers.run([*compilers.host_compiler(), *FLAGS, "kernel.cpp"], folder)
        with gzip.open(next(Path(folder).glob("*.json.gz"))) as file:
            _, _, records = json.load(file, object_hook=_unless_a_note)
    return [_Remark.from_record(record) for record in records if record]


def _unless_a_note(record: dict[str, Any]) -> dict[str, Any] | None:
    """Notes are nearly all of a record, so each is dropped as soon as it has been read."""
    return None if record.get("kind") in ("note", "scope") else record
