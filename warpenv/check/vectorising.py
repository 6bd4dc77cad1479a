"""Which phases stay scalar on a CPU, read from g++'s optimisation record."""

import gzip
import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpenv.check.places import Place
from warpenv.declare.spec import Spec
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import source
from warpenv.runtime.layout import Layout


@dataclass(frozen=True)
class _Remark:
    """What the compiler said of a place, and the inlined calls that lead there, innermost first."""

    text: str
    functions: tuple[str, ...]
    places: tuple[Place, ...]

    @classmethod
    def of(cls, record: dict[str, Any]) -> "_Remark":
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

    def passes_through(self, function: str) -> bool:
        return any(re.search(rf"(^|[ :]){function}(\(|$|\.)", name) for name in self.functions)

    def is_inside(self, loop: "_Remark") -> bool:
        calls = loop.places[1:]
        return self.places[-len(calls) :] == calls


def scalar_phases(spec: Spec) -> Iterator[str]:
    """A message for each phase of `step` and `observe` that did not vectorise."""
    layout = Layout(spec, "cpu")
    remarks = _remarks(source.assemble(layout))
    # A phase is compiled once for each caller, and the rare callers are not worth vectorising.
    copies: dict[Place | str, list[_Remark]] = {}
    for remark in remarks:
        if (
            remark.functions
            and re.search(r"\bshare\b", remark.functions[0])
            and (name := _name(remark, layout))
        ):
            copies.setdefault(name, []).append(remark)
    for name, said in copies.items():
        failed = [remark for remark in said if remark.text.startswith("couldn't vectorize")]
        if not failed or any(re.search("^loop vectorized|library calls", remark.text) for remark in said):
            continue
        reasons = [each for each in remarks if "not vectorized" in each.text and each.is_inside(failed[0])]
        lines = sorted({place for each in reasons if (place := each.authors_place) and place != name})
        why = re.search(r"not vectorized[:,] *([^:.\n]+)", reasons[-1].text) if reasons else None
        what = "this phase" if isinstance(name, Place) else f"{name}, across replicas,"
        yield "\n".join(
            [
                f"{what} runs an item at a time on a CPU" + (f" (g++: {why[1].strip()})" if why else ""),
                *([f"  {name.quoted(spec)}"] if isinstance(name, Place) else []),
                *(f"  held up by {place.quoted(spec)}" for place in lines[:3]),
            ]
        )


def _name(loop: _Remark, layout: Layout) -> Place | str | None:
    """The phase whose items this loop runs; in a narrow team, the function whose replicas it runs."""
    if not loop.passes_through("play") or loop.passes_through("restart"):
        return None
    if not layout.narrow:
        return loop.authors_place
    if loop.authors_place:
        return None
    return "observe" if loop.passes_through("observe_rows") else "step"


def _remarks(text: str) -> list[_Remark]:
    flags = (*compilers.HOST_FLAGS, *compilers.HOST_OPTIMISED, "-g1", "-fsave-optimization-record", "-S")
    with tempfile.TemporaryDirectory(prefix="warpenv-") as folder:
        Path(folder, "kernel.cpp").write_text(text, encoding="utf-8")
        compilers.run([*compilers.host_compiler(), *flags, "kernel.cpp"], folder)
        _, _, records = json.loads(gzip.decompress(next(Path(folder).glob("*.json.gz")).read_bytes()))
    return [_Remark.of(record) for record in records if record["kind"] in ("success", "failure")]
