"""The ways of stepping an environment that the benchmark times."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from warpenv.adapters.vector import VectorEnv
from warpenv.bench import adapters
from warpenv.bench.driver import Driver, Tape, tape_player
from warpenv.declare.environment import Environment
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step


def _out(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    sim = Simulator(env, num_envs, device)
    step = sim.reset(seeds)

    def play(tape: Tape) -> None:
        for actions in tape:
            sim.step(actions, out=step)

    return Driver(sim, lambda tape: partial(play, tape))


def _new(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    sim = Simulator(env, num_envs, device)
    sim.reset(seeds)
    return Driver(sim, lambda tape: tape_player(sim.step, tape))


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
        envs.sim, lambda tape: tape_player(envs.step, [envs.from_simulator(actions) for actions in tape])
    )


INTERFACES: dict[str, Callable[[Environment, int, torch.device, np.ndarray], Driver]] = {
    "out": _out,
    "graph": _graph,
    "new": _new,
    "vector": _vector,
    "vector-tensors": partial(_vector, tensors=True),
    "group": adapters.group,
    "group-tensors": partial(adapters.group, tensors=True),
    "single": adapters.single,
    "pettingzoo": adapters.pettingzoo,
    "sb3": adapters.sb3,
    "torchrl": adapters.torchrl,
}


def default_interfaces(device: torch.device) -> list[str]:
    """Those that `warpenv bench` times when none is named."""
    if device.type == "cuda":
        return ["out", "graph", "new", "vector-tensors", "vector"]
    return ["out", "new", "vector"]
