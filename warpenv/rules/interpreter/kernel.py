"""What cuda_src/warpenv/engine/episode.cuh does around the rules, for one replica after another, in numpy."""

import ctypes
import math
import struct
from types import SimpleNamespace
from typing import Any

import numpy as np

from warpenv.declare.description import GroupDescription
from warpenv.declare.environment import Environment
from warpenv.rules.interpreter import actions
from warpenv.rules.interpreter.machine import InterpretingMachine, Memory
from warpenv.rules.interpreter.stream import Moment, Stream
from warpenv.rules.objects.base import Stage, one_result
from warpenv.runtime.data import DataManager
from warpenv.runtime.faults import error_of
from warpenv.runtime.plan.layout import Layout, Location, Observed
from warpenv.runtime.protocol import CallFlag, FaultKind

POOL_STREAM = 1


def _array_at(address: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(
        shape, dtype, memoryview((ctypes.c_char * size).from_address(address)) if size else None
    )


class InterpreterKernel:
    """Takes a compiled kernel's arguments, and works on the same memory. `settings.env` is played."""

    def __init__(self, env: Environment, layout: Layout, data: DataManager) -> None:
        self.layout, self.num_envs = layout, data.num_envs
        self.settings: Any = SimpleNamespace(env=env)  # a simulator puts its own here, which follow changes
        self.stored = [tensor.numpy() for tensor in data.tensors.values()]

    def run(self, data: bytes, outputs: bytes, call: bytes) -> None:
        replicas = [_Replica(self, outputs, call, number) for number in range(self.num_envs)]
        for replica in replicas:  # one bad action refuses the whole step
            replica.verify_actions()
        for replica in replicas:
            replica.run()

    def sample(self, data: bytes, outputs: bytes, call: bytes) -> None:
        for number in range(self.num_envs):
            _Replica(self, outputs, call, number).sample_actions()


class _Replica:
    """One call on one replica."""

    def __init__(self, kernel: InterpreterKernel, outputs: bytes, call: bytes, number: int) -> None:
        self.kernel, self.layout, self.number = kernel, kernel.layout, number
        self.groups = self.layout.env.groups
        self._outputs = struct.unpack(f"{len(outputs) // 8}Q", outputs)
        self._flags, *self._inputs = struct.unpack(f"{len(call) // 8}Q", call)
        self.episode = {
            name: self[array] for name, array in self.layout.episode.items() if array.kind != "Local"
        }
        self.memory = Memory(
            number,
            {
                each.name: self[self.layout.fields[each.name]].reshape(each.shape)
                for each in self.layout.env.fields
            },
            {name: self[total] for name, (total, _) in self.layout.metrics.items()},
        )
        for group in self.groups:
            if group.mortal:
                self.memory.arrays[group.name, "alive"] = self.of(group, "Alive")

    def has(self, flag: int) -> bool:
        return bool(self._flags & flag)

    def __getitem__(self, array: Location) -> np.ndarray:
        """A view of this replica's part of an array. Working memory is new each time."""
        if array.kind == "Local":
            return np.zeros(array.width, array.dtype)
        if array.kind == "Shared":
            return self.kernel.stored[array.position]
        if array.kind in ("Stored", "StoredRows"):
            return self.kernel.stored[array.position][self.number, ...]
        address = (self._inputs if array.kind == "Input" else self._outputs)[array.position]
        return _array_at(address, array.dtype, (self.kernel.num_envs, array.width))[self.number]

    def of(self, group: GroupDescription, name: str) -> np.ndarray:
        return self[self.layout.groups[group.name][name]]

    def choices(self, group: GroupDescription) -> np.ndarray:
        """The caller's, (agents, branches)."""
        is_wide = self.has(CallFlag.FIRST_WIDE << self.layout.groups[group.name]["Choices32"].position)
        return self.of(group, "Choices64" if is_wide else "Choices32").reshape(group.size, -1)

    def values(self, group: GroupDescription) -> np.ndarray:
        """The caller's, (agents, ranges)."""
        return self.of(group, "ValuesIn").reshape(group.size, -1)

    def alive(self, group: GroupDescription) -> np.ndarray:
        return self.of(group, "Alive") if group.mortal else np.ones(group.size, bool)

    def last_mask(self, group: GroupDescription) -> np.ndarray:
        if group.masked or group.mortal:
            return actions.unpacked(group, self.of(group, "Mask"))
        return np.ones((group.size, group.actions.num_choices), bool)

    def moment(self, stage: str) -> Moment:
        low, high = self.episode["Key"].tolist()
        if stage == "sample":
            return Moment((low, high), 0, int(self.episode["Samples"]), stage)
        return Moment((low, high), int(self.episode["Episode"]), int(self.episode["Time"]), stage)

    def play(self, stage: Stage) -> object:
        machine = InterpretingMachine(self.layout.env, self.memory, stage, self.moment(stage))
        return machine.play(self.kernel.settings.env)

    def sample_actions(self) -> None:
        now = self.moment("sample")
        for group in self.groups:
            if group.actions.branches:
                self.choices(group)[:] = actions.sampled_choices(group, self.last_mask(group), now)
            if group.actions.num_continuous:
                self.values(group)[:] = actions.sampled_values(group, now)
        self.episode["Samples"] += 1

    def verify_actions(self) -> None:
        if not self.has(CallFlag.STEP):
            return
        if self.episode["Ended"]:  # its actions are ignored
            if not self.has(CallFlag.AUTO_RESET):
                raise error_of(FaultKind.EPISODE_OVER, self.number)
            return
        for group in self.groups:
            if group.actions.branches:
                actions.verify_choices(group, self.number, self.choices(group))
            if group.actions.num_continuous:
                actions.verify_values(group, self.number, self.values(group))

    def run(self) -> None:
        episode, had_ended = self.episode, bool(self.episode["Ended"])
        plays = self.has(CallFlag.STEP) and not had_ended
        restarts = self._is_chosen() if not self.has(CallFlag.STEP) else had_ended
        were_alive = {group.name: self.alive(group).copy() for group in self.groups}
        for group in self.groups:
            self._prepare(group, plays)
        terminates = truncates = False
        if plays:
            episode["Time"] += 1
            terminates = bool(one_result(self.play("step")))
            truncates = bool(episode["Time"] >= self.memory.fields["max_episode_steps"])
        is_over = terminates or truncates
        keeps_final = is_over and self.has(CallFlag.KEEP_FINAL)

        # A replica that restarts without having played shows zeros; one that has just ended shows its totals.
        episode["Length"][:] = 0 if restarts else episode["Time"]
        episode["Terminated"][:], episode["Truncated"][:] = terminates, truncates
        episode["Ended"][...] = (is_over or had_ended) and not (restarts or keeps_final)
        totals = [(self[total], self[shown]) for total, shown in self.layout.metrics.values()]
        for group in self.groups:
            self._report(group, were_alive[group.name], terminates)
            totals.append((self.of(group, "Return"), self.of(group, "ReturnOut")))
        for total, shown in totals:
            shown[:] = 0 if restarts else total
            if restarts or keeps_final:
                total[...] = 0

        if self.has(CallFlag.CLEAR_FINAL):
            self._clear_final_outputs()
        if keeps_final:
            self._observe(is_final=True)
        if restarts or keeps_final:
            self._restart()
        self._observe(is_final=False)

    def _is_chosen(self) -> bool:
        """Whether a call without actions resets this replica. Its first input is a mask, or null."""
        if not self.has(CallFlag.RESET) or not self._inputs[0]:
            return self.has(CallFlag.RESET)
        return bool(_array_at(self._inputs[0], np.dtype(bool), (self.kernel.num_envs,))[self.number])

    def _prepare(self, group: GroupDescription, plays: bool) -> None:
        arrays = self.memory.arrays
        for member in ("reward", "shaped_reward"):
            arrays[group.name, member] = np.zeros(group.size, np.float32)
        self.of(group, "Illegal")[:] = False
        if plays and group.actions.branches:
            wanted = self.choices(group)
            arrays[group.name, "choices"] = played = actions.legal(group, self.last_mask(group), wanted)
            self.of(group, "Illegal")[:] = (played != wanted).any(1)
        if plays and group.actions.num_continuous:
            low, high = (np.array(bound, np.float32) for bound in (group.actions.low, group.actions.high))
            arrays[group.name, "values"] = self.values(group).clip(low, high)

    def _report(self, group: GroupDescription, was_alive: np.ndarray, terminates: bool) -> None:
        is_paid = was_alive | group.dead_earn
        reward = np.where(is_paid, self.memory.arrays[group.name, "reward"], 0)
        self.of(group, "RewardOut")[:] = reward
        self.of(group, "Return")[:] += reward
        if group.shaped:
            self.of(group, "ShapedOut")[:] = np.where(
                is_paid, self.memory.arrays[group.name, "shaped_reward"], 0
            )
        self.of(group, "AgentTerminated")[:] = was_alive & (terminates | ~self.alive(group))

    def _restart(self) -> None:
        self.episode["Time"][...] = 0
        self.episode["Episode"] += 1
        for group in self.groups:
            self.alive(group)[:] = True
        if self.layout.pool_size:
            start = Stream(self.moment("reset"), POOL_STREAM, 0).below(self.layout.pool_size)
            for name, pool in self.layout.pools.items():
                self.memory.fields[name][...] = self[pool][start]
        self.play("reset")

    def _observed(self) -> dict[tuple[str | None, str | None], Observed]:
        by_group = self.layout.observations
        parts: dict[tuple[str | None, str | None], Observed] = {
            (name, key): part for name in by_group for key, part in by_group[name].items()
        }
        return parts | ({(None, None): self.layout.global_state} if self.layout.global_state else {})

    def _clear_final_outputs(self) -> None:
        for part in self._observed().values():
            self[part.arrays["Final"]][:] = 0
        for group in self.groups:
            if group.actions.branches:
                self.of(group, "FinalMaskOut")[:] = 0

    def _observe(self, is_final: bool) -> None:
        parts, memory = self._observed(), self.memory
        for (name, key), part in parts.items():
            shape = (part.element.size,) if name is None else (part.count, part.element.size)
            memory.observations[name, key] = np.zeros(shape, part.element.dtype)
        for group in self.groups:
            memory.arrays[group.name, "mask"] = np.ones((group.size, group.actions.num_choices), bool)
        self.play("observe")
        for (name, key), part in parts.items():
            frame = memory.observations[name, key].ravel()
            self[part.arrays["Final" if is_final else "Out"]][:] = self._stacked(part, frame)
        for group in self.groups:
            if group.actions.branches:
                self._publish_mask(group, memory.arrays[group.name, "mask"], is_final)
            if not is_final:
                self.of(group, "AliveOut")[:] = self.alive(group)

    def _stacked(self, part: Observed, frame: np.ndarray) -> np.ndarray:
        """The latest frames, oldest first. Frame t lies in slot t % stack of the history."""
        if part.stack == 1 or not part.width:
            return frame
        history, t = self[part.arrays["History"]], int(self.episode["Time"])
        if t == 0:
            history[:] = 0
        history[t % part.stack] = frame
        return np.roll(history, -(t + 1), 0).reshape(part.stack, -1, part.run).swapaxes(0, 1).ravel()

    def _publish_mask(self, group: GroupDescription, mask: np.ndarray, is_final: bool) -> None:
        is_dead = ~self.alive(group)
        for branch, own in enumerate(actions.by_branch(group, mask)):
            own[is_dead] = np.arange(own.shape[1]) == group.dead_choice
            if not is_final and not self.episode["Ended"] and not own.any(1).all():
                raise error_of(
                    FaultKind.EMPTY_MASK, self.number, group.name, int(own.any(1).argmin()), branch
                )
        self.of(group, "FinalMaskOut" if is_final else "MaskOut")[:] = mask.ravel()
        if not is_final and (group.masked or group.mortal):
            self.of(group, "Mask")[:] = actions.packed(group, mask)
