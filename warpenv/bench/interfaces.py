"""The ways of stepping an environment that the benchmark times."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from warpenv.adapters.vector import VectorEnv
from warpenv.declare.environment import Environment
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Autoreset, Simulator
from warpenv.sim.step import Step

Tape = Sequence[ActionDict]  # the actions of consecutive steps; the runner refills the same tensors


@dataclass
class Driver:
    """An interface that has been reset. `load` is not timed, and returns the function that is."""

    sim: Simulator
    load: Callable[[Tape], Callable[[], object]]
    autoreset: Autoreset | None = None  # the mode that the timed loop amounts to, where it resets by itself


def _out(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    sim = Simulator(env, num_envs, device)
    step = sim.reset(seeds)

    def play(tape: Tape) -> None:
        for actions in tape:
            sim.step(actions, out=step)

    return Driver(sim, lambda tape: lambda: play(tape))


def _new(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    sim = Simulator(env, num_envs, device)
    sim.reset(seeds)
    return Driver(sim, lambda tape: replay(sim.step, tape))


def _graph(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    """One CUDA graph for the whole tape, each step writing its own row of rollout storage."""
    if device.type != "cuda":
        raise ValueError("the graph interface needs a GPU")
    sim, graph = Simulator(env, num_envs, device), torch.cuda.CUDAGraph()
    storage: list[Step] = []
    sim.reset(seeds)

    def load(tape: Tape) -> Callable[[], object]:
        if not storage:
            storage.extend(sim.rollout_storage(len(tape)).out[1:])
            with torch.cuda.device(device), torch.cuda.graph(graph):
                for actions, out in zip(tape, storage, strict=True):
                    sim.step(actions, out=out)
        return graph.replay

    return Driver(sim, load)


def _vector(
    env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray, tensors: bool = False
) -> Driver:
    envs = VectorEnv(env, num_envs, tensors=tensors, device=device)
    envs.reset(seed=seeds)
    return Driver(
        envs.sim, lambda tape: replay(envs.step, [envs.from_simulator(actions) for actions in tape])
    )


def replay(step: Callable[[Any], object], tape: Sequence[Any]) -> Callable[[], object]:
    """Steps through the tape, holding each result until the next has come, as a user's loop does."""

    def play() -> object:
        result = None
        for actions in tape:
            result = step(actions)
        return result

    return play


def _adapter(name: str) -> Callable[..., Driver]:
    return lambda *arguments: pkgutil.resolve_name(f"warpenv.bench.adapters:{name}")(*arguments)


INTERFACES: dict[str, Callable[[Environment, int, torch.device, np.ndarray], Driver]] = {
    "out": _out,
    "graph": _graph,
    "new": _new,
    "vector": _vector,
    "vector-tensors": partial(_vector, tensors=True),
    "group-tensors": _adapter("group_tensors"),
    **{name: _adapter(name) for name in ("group", "single", "pettingzoo", "sb3", "torchrl")},
}


def default_interfaces(device: torch.device) -> list[str]:
    return (
        ["out", "graph", "new", "vector-tensors", "vector"]
        if device.type == "cuda"
        else ["out", "new", "vector"]
    )
