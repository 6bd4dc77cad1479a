"""Faults that a kernel recorded (cuda_src/warpenv/engine/faults.cuh), raised as Python errors."""

import weakref

import numpy as np
import torch

from warpenv.errors import KernelError
from warpenv.runtime import memory

_RECORD = np.dtype(
    [
        *((name, np.int32) for name in ("kind", "agent", "line", "unused")),
        *((name, np.int64) for name in ("replica", "value", "limit", "alarm")),
        ("name", "S256"),
        ("file", "S512"),
    ]
)
_MESSAGES = {
    1: "group {name!r}, {who}: action {value} is out of range; the choices are 0 to {last}",
    2: "group {name!r}, {who}: the action is not finite",
    3: "group {name!r}, {who}: the action mask allows nothing in branch {value}",
    4: "{who} was stepped after its episode had ended; with autoreset disabled, reset it first",
    5: "{place}: index {value} is out of range for {name}, whose axis has {limit} entries ({who})",
    6: "{place}: {name} is full; the Set holds {limit} items ({who})",
    7: "{place}: {name} ({who})",
    8: "{place}: a team call inside a phase; only one member would make it ({who})",
    9: "{place}: {name} has no token for the value {value} ({who})",
}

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
        blank = np.zeros(1, _RECORD)
        blank["alarm"] = bell.data_ptr()
        self._blank = torch.from_numpy(blank.view(np.uint8))
        self.record = memory.zeros([_RECORD.itemsize], np.dtype(np.uint8), device).copy_(self._blank)

    def check(self) -> None:
        """Wait for the device, and raise the first fault since the last check."""
        if self.record.is_cuda:
            torch.cuda.synchronize(self.record.device)
        self.alarm[0] = 0
        found = dict(zip(_RECORD.names or (), self.record.cpu().numpy().view(_RECORD)[0].item(), strict=True))
        if not found["kind"]:
            return
        self.record.copy_(self._blank)
        found["name"] = found["name"].decode(errors="replace")
        raise KernelError(
            _MESSAGES[found["kind"]].format(
                who=f"replica {found['replica']}"
                + (f", agent {found['agent']}" if found["agent"] >= 0 else ""),
                place=f"{found['file'].decode(errors='replace')}:{found['line']}",
                last=found["limit"] - 1,
                **found,
            )
        )
