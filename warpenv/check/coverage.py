"""Parts of an observation that the rules never write.

With `mark_unwritten`, a debug build starts every observation at −0.0, which can be told from a written 0.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from warpenv import schema
from warpenv.check.findings import Result
from warpenv.schema import Element

_ALWAYS_WRITTEN = (
    schema.Continuous | schema.DiscreteExclusive | schema.NamedDiscreteExclusive | schema.OrExclusive
)


class Coverage:
    """Which values of one observation tensor have ever been written, for any agent of any replica."""

    def __init__(self, element: Element, path: str, agents: int) -> None:
        self.element, self.path = element, path
        self.written = np.zeros((agents, element.size), bool)  # while the agent was alive
        self.lived = np.zeros(agents, bool)

    def add(self, batch: np.ndarray, alive: np.ndarray) -> None:
        """`batch` is (envs, agents, …) and `alive` is (envs, agents)."""
        values = batch.reshape(*alive.shape, -1)
        written = values != 0
        if values.dtype.kind == "f":
            written |= ~np.signbit(values)  # 0.0 was written, and −0.0 was not
        self.written |= (written & alive[..., None]).any(0)
        self.lived |= alive.any(0)

    def findings(self, rules: str) -> Iterator[Result]:
        """A part is excused if a comment in the `rules` says that it "stays zero"."""
        if not self.lived.any() or not self.element.size:
            return
        if not self.element.nestable:  # integers have no second zero
            if not self.written.any():
                yield "advice", f"{self.path} is always zero"
            return
        excused = set(re.findall(r"(\w+)\W+stays zero", rules))
        gaps = list(_gaps(self.element, self.written, self.path, excused))
        yield from gaps
        left_out = np.flatnonzero(self.lived & ~self.written.any(1))
        if not gaps and len(left_out) and _always_holds_something(self.element):
            yield "mistake", f"{self.path} is never written for agents {_listed(left_out)}"


def _children(element: Element, rows: np.ndarray, path: str) -> Iterator[tuple[Element, np.ndarray, str]]:
    """Each child with its own values. Items become further rows; an Or keeps the rows that chose it."""
    match element:
        case schema.Encoding():
            yield element.element, rows, path
        case schema.And():
            for name, own in element.slices.items():
                yield element.children[name], rows[:, own], f"{path}.{name}"
        case schema.OrExclusive() | schema.OrInclusive():
            for flag_column, (name, own) in enumerate(element.slices.items(), element.flags_offset):
                chosen = rows[:, flag_column] != 0
                yield element.children[name], rows[chosen, own], f"{path}.{name}"
        case schema.Array() | schema.Set():
            items = rows[:, : element.flags_offset].reshape(len(rows) * element.slots, element.element.size)
            yield element.element, items, f"{path}[]"


def _gaps(element: Element, written: np.ndarray, path: str, excused: set[str]) -> Iterator[Result]:
    """`written` is (rows, the element's size). What may rightly be absent, and always was, is only advice."""
    name = path.rpartition(".")[2].rstrip("[]")
    if not element.size or name in excused:
        return
    if not written.any():
        if len(written) and _always_holds_something(element):
            yield "mistake", f'{path} is never written; if that is meant, comment that "{name} stays zero"'
        else:
            yield "advice", f"{path} was always empty or absent"
    elif isinstance(element, schema.Continuous):
        if len(missing := np.flatnonzero(~written.any(0))):
            yield "mistake", f"{path} is never written at {_listed(missing)}"
    else:
        for child in _children(element, written, path):
            yield from _gaps(*child, excused)
        if isinstance(element, schema.Array):
            used = written.reshape(len(written), element.n, -1).any((0, 2))
            if not used.all():
                yield "advice", f"{path} never had its items {_listed(np.flatnonzero(~used))} written"


def _always_holds_something(element: Element) -> bool:
    if isinstance(element, schema.And | schema.Array | schema.Encoding):
        return any(map(_always_holds_something, element.parts))
    return bool(element.size) and isinstance(element, _ALWAYS_WRITTEN)


def _listed(indices: np.ndarray) -> str:
    return np.array2string(indices, separator=", ", threshold=8, formatter={"int": str})


def coverage_of(observation: schema.Observation, path: str, agents: int) -> list[Coverage]:
    """An empty Coverage for each tensor of a group's observation."""
    parts = observation if isinstance(observation, Mapping) else {"": observation}
    return [Coverage(part, f"{path}.{name}" if name else path, agents) for name, part in parts.items()]
