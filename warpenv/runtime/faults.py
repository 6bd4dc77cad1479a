"""Faults that a kernel recorded (cuda_src/warpenv/engine/fault_record.cuh), raised as Python errors."""

import weakref

import numpy as np
import torch

from warpenv.errors import KernelError
from warpenv.runtime import memory
from warpenv.runtime.protocol import FAULT_RECORD, FaultKind

_MESSAGES = {
    FaultKind.ACTION_OUT_OF_RANGE: (
        "group {name!r}, {who}: action {value} is out of range; the choices are 0 to {last}"
    ),
    FaultKind.ACTION_NOT_FINITE: "group {name!r}, {who}: the action is not finite",
    FaultKind.EMPTY_MASK: "group {name!r}, {who}: the action mask allows nothing in branch {value}",
    FaultKind.EPISODE_OVER: (
        "{who} was stepped after its episode had ended; with autoreset disabled, reset it first"
    ),
    FaultKind.INDEX_OUT_OF_RANGE: (
        "{place}: index {value} is out of range for {name}, whose axis has {limit} entries ({who})"
    ),
    FaultKind.SET_FULL: "{place}: {name} is full; the Set holds {limit} items ({who})",
    FaultKind.REQUIREMENT: "{place}: {name} ({who})",
    FaultKind.NESTED_PHASE: "{place}: a team call inside a phase; only one member would make it ({who})",
    FaultKind.NO_SUCH_TOKEN: "{place}: {name} has no token for the value {value} ({who})",
    FaultKind.DIVISION_BY_ZERO: "{place}: integer division by zero ({who})",
    FaultKind.DIVISION_OVERFLOWS: "{place}: integer division of the least integer by -1 overflows ({who})",
}


def error_of(
    kind: FaultKind,
    replica: int,
    name: str = "",
    agent: int = -1,
    value: int = 0,
    limit: int = 0,
    place: str = "",
) -> KernelError:
    """The error for a fault. An `agent` of −1 is none."""
    who = f"replica {replica}" + (f", agent {agent}" if agent >= 0 else "")
    details = {"name": name, "value": value, "limit": limit, "last": limit - 1}
    return KernelError(_MESSAGES[kind].format(who=who, place=place, **details))


# A kernel still in flight may ring the alarm of a simulator that is gone, so alarms are reused, never freed.
_spare_alarms: dict[str, list[torch.Tensor]] = {"cpu": [], "cuda": []}


class Faults:
    def __init__(self, device: torch.device) -> None:
        spare = _spare_alarms[device.type]
        bell = (
            spare.pop()
            if spare
            else torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=device.type == "cuda")
        )
        weakref.finalize(self, spare.append, bell)
        self.alarm = bell.numpy().data  # alarm[0] is non-zero once there may be a fault
        blank = np.zeros(1, FAULT_RECORD)
        blank["alarm"] = bell.data_ptr()
        self._blank = torch.from_numpy(blank.view(np.uint8))
        self.record = memory.zeros([FAULT_RECORD.itemsize], np.dtype(np.uint8), device).copy_(self._blank)

    def check(self) -> None:
        """Wait for the device, and raise the first fault since the last check."""
        if self.record.is_cuda:
            torch.cuda.synchronize(self.record.device)
        self.alarm[0] = 0
        record = self.record.cpu().numpy().view(FAULT_RECORD)[0]
        found = dict(zip(FAULT_RECORD.names or (), record.item(), strict=True))
        if not found["kind"]:
            return
        self.record.copy_(self._blank)
        name, file = (found[text].decode(errors="replace") for text in ("name", "file"))
        details = {key: found[key] for key in ("agent", "value", "limit")}
        raise error_of(found["kind"], found["replica"], name, place=f"{file}:{found['line']}", **details)
