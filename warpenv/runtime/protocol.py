"""The codes and the record that Python and a kernel exchange. Their C++ definitions are generated."""

from enum import IntEnum, IntFlag

import numpy as np


class CallFlag(IntFlag):
    """What a call of the kernel does. With none of the first three, it only observes."""

    STEP = 1
    RESET = 2
    SAMPLE = 4
    KEEP_FINAL = 8  # same-step auto-reset
    AUTO_RESET = 16
    CLEAR_FINAL = 32  # the outputs are new memory
    REVERSED = 64  # debug builds: run each phase's items last to first
    MARKED = 128  # debug builds: start observations at −0, to show what was never written
    WRITTEN_REWARDS = 256  # debug builds: show every reward that the rules wrote, paid or not
    FIRST_WIDE = 512  # shifted by an input's slot: it holds int64, not int32


class FaultKind(IntEnum):
    """What a kernel can report. 0 stands for no fault."""

    ACTION_OUT_OF_RANGE = 1
    ACTION_NOT_FINITE = 2
    EMPTY_MASK = 3
    EPISODE_OVER = 4
    INDEX_OUT_OF_RANGE = 5
    SET_FULL = 6
    REQUIREMENT = 7
    NESTED_PHASE = 8
    NO_SUCH_TOKEN = 9
    DIVISION_BY_ZERO = 10
    DIVISION_OVERFLOWS = 11


FAULT_RECORD = np.dtype(
    [
        ("kind", np.int32),
        ("agent", np.int32),
        ("line", np.int32),
        ("limit", np.int32),
        ("replica", np.int64),
        ("value", np.int64),
        ("alarm", np.int64),  # an address on the host, where Python can look without waiting for the device
        ("name", "S256"),
        ("file", "S512"),
    ],
    align=True,
)
