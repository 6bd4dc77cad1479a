"""What the compilers say about the author's own lines."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from warpenv.check.findings import Result
from warpenv.check.places import Place
from warpenv.declare.spec import Spec, TranslatedSpec
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import guards, source
from warpenv.runtime.plan.layout import Layout

ARCHITECTURE = "sm_80"  # which every toolkit from CUDA 11 to 13 can compile for
WARNING_FLAGS = (
    "-O1",  # a variable is followed into a phase's body only once that is inlined
    # Each of these passes may give an unset variable the value from another path, and so hide the warning.
    "-fno-tree-ccp",
    "-fno-tree-fre",
    "-fno-tree-copy-prop",
    "-fno-tree-dominator-opts",
    "-fno-tree-forwprop",
    "-fno-ssa-phiopt",
    "-Wall",
    "-Wextra",
    "-Wno-unused-parameter",  # the three functions have a fixed signature
    "-Wno-missing-field-initializers",  # they start at zero
    "-Wno-unknown-pragmas",  # such as nvcc's `unroll`
    "-fdiagnostics-plain-output",
)
# The warnings that no sound program earns. The rest are advice.
CERTAIN = ("uninitialized", "return-local-addr", "infinite-recursion")
_WARNING = re.compile(
    r"^(?P<file>\S.*?):(?P<line>\d+):(\d+:)? warning: (?P<text>.*?)( \[-W(?P<option>[^=]+)=?\d?])?$"
)
_INLINED_FROM = re.compile(r"^ +inlined from .* at (?P<file>.+?):(?P<line>\d+)(:\d+)?[,:]$")
_NVCC_WARNING = re.compile(r"^(?P<file>\S.*)\((?P<line>\d+)\): warning[^:]*: (?P<text>.*)$", re.MULTILINE)


@dataclass
class _Warning:
    text: str
    option: str  # the name that follows -W
    places: list[Place]  # where it is, and then the inlined calls that lead there

    @property
    def is_certain(self) -> bool:
        is_chained_comparison = "X<=Y<=Z" in self.text  # it shares its option with matters of taste
        return self.option in CERTAIN or is_chained_comparison

    @property
    def place(self) -> Place | None:
        """The author's line that it is about, if there is one."""
        # An unset value may be read deep in the framework. Any other warning in there is about our code.
        candidates = self.places if "uninitialized" in self.option else self.places[:1]
        return next((place for place in candidates if place.is_authors), None)


def host_warnings(spec: Spec) -> dict[Place, Result]:
    """One result for each line of the rules that g++ warns about. Raises CompileError."""
    text = guards.without_guards(source.assemble(Layout(spec, "cpu")))
    by_place: dict[Place, list[_Warning]] = {}
    for warning in _parse(compilers.host_report(text, WARNING_FLAGS)):
        if warning.place:
            by_place.setdefault(warning.place, []).append(warning)
    results: dict[Place, Result] = {}
    for place, warnings in sorted(by_place.items()):
        said = dict.fromkeys(warning.text for warning in warnings)  # a template's copies each repeat it
        message = f"{'; '.join(said)}\n  {place.quoted(spec)}"
        results[place] = "mistake" if any(warning.is_certain for warning in warnings) else "advice", message
    return results


def _parse(printed: str) -> Iterator[_Warning]:
    """g++ prints the calls that were inlined when they change, and then the warnings in there."""
    callers: list[Place] = []
    for line in printed.splitlines():
        if call := _INLINED_FROM.match(line):
            callers.append(Place(call["file"], int(call["line"])))
        elif found := _WARNING.match(line):
            place = Place(found["file"], int(found["line"]))
            yield _Warning(found["text"], found["option"] or "", [place, *callers])
        elif ": note: " not in line:
            callers = []


def nvcc_warnings(spec: Spec, already_told: Collection[Place]) -> Iterator[Result]:
    """Compile for a GPU, and advise on warnings and spills. Raises CompileError if nvcc rejects the rules."""
    printed = compilers.nvcc_report(source.assemble(Layout(spec, "cuda")), ARCHITECTURE)
    for file, line, text in dict.fromkeys(_NVCC_WARNING.findall(printed)):
        place = Place(file, int(line))
        if place.is_authors and place not in already_told and not isinstance(spec, TranslatedSpec):
            yield "advice", f"{text}\n  {place.quoted(spec)}"
    spilled = max(map(int, re.findall(r"(\d+) bytes spill stores", printed)), default=0)
    if spilled:
        yield "advice", f"the kernel spills {spilled} bytes of registers; split its largest phase"
