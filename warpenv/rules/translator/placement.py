"""Where temporaries live: on one member's stack, or in scratch that a team shares and reuses."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from warpenv.rules.translator import ir
from warpenv.rules.translator.ir import BOOL, INT, Body, Buffer
from warpenv.rules.translator.scheduling import Once, Phase

MOST_ON_STACK = 256  # values of one temporary, where scratch would serve as well
ALIGNMENT = 16  # values, so that a large temporary starts on a vector


def stored_type(buffer: Buffer) -> np.dtype:
    """A temporary of bools holds ints, since a CPU loop that mixes bytes and words seldom vectorises."""
    return INT if buffer.dtype == BOOL else buffer.dtype


@dataclass
class Placement:
    """The offsets of those temporaries that are in scratch, which has a field for each type."""

    offsets: dict[Buffer, int] = field(default_factory=dict)
    sizes: dict[np.dtype, int] = field(default_factory=dict)

    def add(self, body: Body, is_narrow: bool) -> None:
        """Place the temporaries of one function."""
        by_type = defaultdict(list)
        for buffer, life in _Lives(body, is_narrow).shared.items():
            by_type[stored_type(buffer)].append((life, buffer))
        for dtype, lives in by_type.items():
            self.sizes[dtype] = max(self.sizes.get(dtype, 1), self._place(lives))

    def _place(self, lives: list[tuple[list[int], Buffer]]) -> int:
        """Give each buffer the room of an ended one of its size, or new room. Returns the size of it all."""
        free: dict[int, list[int]] = defaultdict(list)
        in_use: list[tuple[int, int, int]] = []  # last use, size and offset
        end = 0
        for (first, last), buffer in sorted(lives, key=lambda each: each[0]):
            while in_use and in_use[0][0] < first:
                _, size, offset = heapq.heappop(in_use)
                free[size].append(offset)
            size = buffer.size
            if not free[size]:
                end = math.ceil(end / ALIGNMENT) * ALIGNMENT if size >= ALIGNMENT else end
                free[size].append(end)
                end += size
            self.offsets[buffer] = free[size].pop()
            heapq.heappush(in_use, (last, size, self.offsets[buffer]))
        return end


class _Lives:
    """From which statement to which each shared temporary is in use."""

    def __init__(self, body: Body, is_narrow: bool) -> None:
        self.shared: dict[Buffer, list[int]] = {}
        searches = (each for each in ir.walk(body) if isinstance(each, ir.Routine) and each.needs_team)
        self._must_share = {buffer for each in searches for buffer in each.buffers}
        self._clock = 0
        self._visit(body, MOST_ON_STACK if is_narrow else -1)

    def _visit(self, body: Body, most_on_stack: float) -> set[Buffer]:
        """Returns the shared temporaries that `body` uses."""
        used: set[Buffer] = set()
        for statement in body:
            self._clock += 1
            began = self._clock
            if isinstance(statement, ir.Allocate):
                if statement.buffer.size > most_on_stack or statement.buffer in self._must_share:
                    self.shared[statement.buffer] = [began, began]
                continue
            limit = math.inf if isinstance(statement, Phase) else most_on_stack
            limit = MOST_ON_STACK if isinstance(statement, Once) else limit
            own = self.shared.keys() & ir.buffers_of(statement)
            for inner in statement.bodies:
                own |= self._visit(inner, limit)
            # What was made before a loop lasts through all of its rounds.
            for buffer in own:
                if self.shared[buffer][0] < began:
                    self.shared[buffer][1] = self._clock
                    used.add(buffer)
        return used
