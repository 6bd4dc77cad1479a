"""Where a copy stands in for what Python would share, and whether the rules could tell.

A variable that holds one array or another, depending on a branch or a loop, gets memory of its own, and so do
a few of numpy's views. Once one side of such a pair is changed in place, the other may no longer be read,
since in Python it might have changed too. Nor may a view of a field that has since been assigned as a whole.
"""

import math
from collections import defaultdict
from collections.abc import Collection

from warpenv.rules.translator.ir import Buffer
from warpenv.rules.translator.positions import Position, Unsupported
from warpenv.rules.translator.tracing import trace

_ADVICE = "Add .copy() where the array is given its name, or keep an index and not the array"


class Aliases:
    """The pairs of one trace."""

    def __init__(self) -> None:
        self._partners: dict[Buffer, dict[Buffer, None]] = defaultdict(dict)  # sets that keep their order
        self._stale: dict[Buffer, Position] = {}  # where each one's partner was changed
        self.changing: set[Buffer] = set()  # of the variables that a branch or loop may still assign

    def link(self, copy: Buffer, original: Buffer) -> None:
        """Note that `copy` may be, in Python, a view of `original`."""
        if original.kind == "table" or original.read_only:
            copy.read_only = copy.read_only or original.read_only
            return
        for other in (original, *self._partners[original]):
            if other is not copy:
                self._partners[copy][other] = self._partners[other][copy] = None

    def note_next_round(self, written: Collection[Buffer], first_new: int) -> None:
        """A loop writes again after it has made its pairs. Buffers from `first_new` on are new by then."""
        for buffer in dict.fromkeys(written):
            if buffer.number < first_new:
                self.note_write(buffer, first_new)

    def note_write(self, buffer: Buffer, first_ignored: float = math.inf) -> None:
        """Raises Unsupported if the simulator's own memory should have changed as well."""
        for partner in self._partners.get(buffer, ()):
            if partner.number >= first_ignored:
                continue
            if partner.kind == "simulator" and buffer.kind != "simulator":
                raise Unsupported(
                    f"here this array is a copy, but in Python it may be a view of {partner.name}. {_ADVICE}"
                )
            if partner.kind != "simulator":
                self._stale.setdefault(partner, trace().position)

    def check_read(self, buffer: Buffer, generation: int, name: str) -> None:
        """Raises Unsupported if a view of `buffer`, taken in `generation`, may differ from Python's."""
        if generation != buffer.generation:
            raise Unsupported(
                f"{name} is a view of {buffer.name}, which has since been assigned, and so shows the new "
                "values. To keep the old ones, add .copy() where the view is taken"
            )
        if changed := self._stale.get(buffer):
            raise Unsupported(
                f"here {name} is a copy, but in Python it may share its memory with the array that line "
                f"{changed.line} changes. {_ADVICE}"
            )
