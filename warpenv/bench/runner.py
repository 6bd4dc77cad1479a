"""Times whole episodes of random legal actions through one interface."""

import functools
import math
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from warpenv.bench.driver import Driver
from warpenv.bench.interfaces import INTERFACES
from warpenv.declare.environment import Environment
from warpenv.runtime import seeding
from warpenv.runtime.plan.layout import nbytes
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator

LONGEST_TAPE, TAPE_BYTES = 64, 4 << 30  # steps, and the memory of their actions and outputs
PATIENCE = 5  # times `seconds`: how long to go on for the sake of one whole episode a replica
TURNS = 5  # that each of two environments gets, so that a change in the machine's speed meets both
STATE_SAMPLES = 64  # steps in which the changes to the state are counted


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _time(action: Callable[[], object], device: torch.device) -> tuple[float, float]:
    """Seconds until the call returned, and until the device had finished."""
    _wait(device)
    began = time.perf_counter()
    action()
    returned = time.perf_counter()
    _wait(device)
    return returned - began, time.perf_counter() - began


@functools.cache
def copy_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written a second, in the best of several copies far larger than any cache."""
    source = torch.rand(2**28 if device.type == "cuda" else 2**26, device=device)
    target = source.clone()
    return 2 * source.nbytes / min(_time(lambda: target.copy_(source), device)[1] for _ in range(5))


def hardware(device: torch.device) -> str:
    """The GPU's name, or the CPU's with torch's number of threads."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in info if line.startswith("model name")), platform.machine()
    )
    return f"{model}, {torch.get_num_threads()} thread(s)"


class _Twin:
    """A copy of the timed simulator that plays ahead of it, to draw legal actions at no cost in time."""

    def __init__(self, driver: Driver, seeds: np.ndarray) -> None:
        timed = driver.sim
        autoreset = driver.autoreset or timed.autoreset
        self.sim = sim = Simulator(timed.env, timed.num_envs, timed.device, autoreset)
        self._step = sim.reset(seeds)
        step_bytes = sim.num_envs * sum(map(nbytes, sim.layout.inputs + sim.layout.outputs))
        length = max(2, min(LONGEST_TAPE, TAPE_BYTES // step_bytes))
        self.tape = [sim.inputs.empty() for _ in range(length)]
        self._changed_bytes: list[float] = []  # of a replica's state, in the first step of each early tape

    def refill(self) -> None:
        """Play on, and leave the actions on the tape."""
        first, *rest = self.tape
        if len(self._changed_bytes) < STATE_SAMPLES:
            self._changed_bytes.append(self._bytes_changed_by(first))
        else:
            self._play(first)
        for actions in rest:
            self._play(actions)

    def resets(self) -> int:
        """How many there have been since the first, over all replicas."""
        return int(self.sim.episode_numbers.sum())

    def bytes_per_step(self) -> float:
        """Actions read, outputs written, and each value of the state that changes read and written once."""
        return self.sim.layout.passed_bytes + 2 * float(np.mean(self._changed_bytes))

    def _play(self, actions: ActionDict) -> None:
        self.sim.step(self.sim.sample_actions(out=actions), out=self._step)

    def _bytes_changed_by(self, actions: ActionDict) -> float:
        before = {name: tensor.clone() for name, tensor in self.sim.data.of_kind("state").items()}
        self._play(actions)
        after = self.sim.data.of_kind("state")
        changed = sum(
            int((old != after[name]).count_nonzero()) * old.itemsize for name, old in before.items()
        )
        return changed / self.sim.num_envs


def measure(
    env: Environment, interface: str, num_envs: int, device: torch.device, seconds: float = 1.0, seed: int = 0
) -> dict[str, Any]:
    """One row of `warpenv bench`. Raises ValueError for an unknown interface, or a time that is not positive.

    In next-step mode a call that only resets a replica takes time, but is not counted as a step of it.
    """
    if interface not in INTERFACES:
        raise ValueError(f"no interface is named {interface!r}; they are {', '.join(INTERFACES)}")
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be a positive, finite number, got {seconds}")
    bandwidth = copy_bandwidth(device)
    seeds = seeding.consecutive(seed, num_envs)
    driver = INTERFACES[interface](env, num_envs, device, seeds)
    twin = _Twin(driver, seeds)

    def play() -> tuple[float, float]:
        twin.refill()
        return _time(driver.load(twin.tape), device)

    play()  # warms up
    resets_before = twin.resets()
    calls = resets = 0
    host_seconds = total_seconds = 0.0
    while total_seconds < seconds or (total_seconds < PATIENCE * seconds and resets < num_envs):
        returned, finished = play()
        host_seconds += returned
        total_seconds += finished
        calls += len(twin.tape)
        resets = twin.resets() - resets_before
    driver.sim.close()

    steps = calls * num_envs
    if twin.sim.autoreset == "next_step":
        steps -= resets
    rate = steps / total_seconds
    return {
        "interface": interface,
        "num_envs": num_envs,
        "env_steps_per_s": rate,
        "agent_steps_per_s": rate * driver.sim.spec.num_agents,
        "us_per_call": 1e6 * total_seconds / calls,
        "host_us_per_call": 1e6 * host_seconds / calls,
        "bytes_per_env_step": twin.bytes_per_step(),
        "copy_bandwidth_share": rate * twin.bytes_per_step() / bandwidth,
        "episodes_per_env": resets / num_envs,
    }


def measure_against(
    env: Environment,
    other: Environment,
    interface: str,
    num_envs: int,
    device: torch.device,
    seconds: float,
    seed: int,
) -> dict[str, Any]:
    """The best row of `env`, with its speed as a ratio to the best of `other`. The two take turns."""
    turns = [
        [measure(each, interface, num_envs, device, seconds / TURNS, seed) for each in (env, other)]
        for _ in range(TURNS)
    ]
    own, theirs = (max(rows, key=lambda row: row["env_steps_per_s"]) for rows in zip(*turns, strict=True))
    return own | {"speed_ratio": own["env_steps_per_s"] / theirs["env_steps_per_s"]}
