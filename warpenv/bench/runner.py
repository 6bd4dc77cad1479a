"""Times whole episodes of random legal actions through one interface."""

import functools
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from warpenv.bench.interfaces import INTERFACES, Driver
from warpenv.declare.environment import Environment
from warpenv.runtime import seeding
from warpenv.runtime.layout import nbytes
from warpenv.sim.simulator import Simulator

LONGEST_TAPE, TAPE_BYTES = 64, 4 << 30  # steps, and the memory of their actions and outputs
PATIENCE = 5  # times `seconds`: how long to go on for the sake of one whole episode a replica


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
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in info if line.startswith("model name")), platform.machine()
    )
    return f"{model}, {torch.get_num_threads()} thread(s)"


class _Recorder:
    """A twin of the timed simulator that plays ahead of it, to draw legal actions at no cost in time."""

    def __init__(self, driver: Driver, seeds: np.ndarray) -> None:
        timed = driver.sim
        self.sim = sim = Simulator(
            timed.env, timed.num_envs, timed.device, driver.autoreset or timed.autoreset
        )
        self.step = sim.reset(seeds)
        layout = sim.engine.layout
        length = TAPE_BYTES // (sim.num_envs * sum(map(nbytes, layout.inputs + layout.outputs)))
        self.tape = [sim.inputs.empty() for _ in range(max(2, min(LONGEST_TAPE, length)))]
        self.changed_bytes: list[float] = []

    def refill(self) -> None:
        state = list(self.sim.data.of_kind("state").values())
        before = [tensor.clone() for tensor in state] if len(self.changed_bytes) < 64 else None
        for actions in self.tape:
            self.sim.step(self.sim.sample_actions(out=actions), out=self.step)
            if before:
                changed = sum(
                    int((old != new).count_nonzero()) * new.itemsize
                    for old, new in zip(before, state, strict=True)
                )
                self.changed_bytes.append(changed / self.sim.num_envs)
                before = None

    def episodes(self) -> float:
        """Finished so far, by the mean replica."""
        return float(self.sim.data.tensors["_episode"].float().mean())

    def bytes_per_step(self) -> float:
        """Actions read, outputs written, and each value of the state that changes read and written once."""
        return self.sim.engine.layout.passed_bytes + 2 * float(np.mean(self.changed_bytes))


def measure(
    env: Environment, interface: str, num_envs: int, device: torch.device, seconds: float = 1.0, seed: int = 0
) -> dict[str, Any]:
    if interface not in INTERFACES:
        raise ValueError(f"no interface is named {interface!r}; they are {', '.join(INTERFACES)}")
    bandwidth = copy_bandwidth(device)
    seeds = seeding.consecutive(seed, num_envs)
    driver = INTERFACES[interface](env, num_envs, device, seeds)
    recorder = _Recorder(driver, seeds)

    def play() -> tuple[float, float]:
        recorder.refill()
        return _time(driver.load(recorder.tape), device)

    play()  # warms up
    steps, host, total, episodes_before = 0, 0.0, 0.0, recorder.episodes()
    while total < seconds or (total < PATIENCE * seconds and recorder.episodes() < episodes_before + 1):
        returned, finished = play()
        steps, host, total = steps + len(recorder.tape), host + returned, total + finished
    driver.sim.close()
    rate = steps * num_envs / total
    return {
        "interface": interface,
        "num_envs": num_envs,
        "env_steps_per_s": rate,
        "agent_steps_per_s": rate * driver.sim.spec.num_agents,
        "us_per_call": 1e6 * total / steps,
        "host_us_per_call": 1e6 * host / steps,
        "bytes_per_env_step": recorder.bytes_per_step(),
        "copy_bandwidth_share": rate * recorder.bytes_per_step() / bandwidth,
        "episodes_per_env": recorder.episodes() - episodes_before,
    }
