"""The adapters as benchmark interfaces. Each is driven as its own library's trainers drive it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from warpenv.adapters.group import GroupPolicy, GroupVectorEnv
from warpenv.adapters.single import SingleEnv
from warpenv.adapters.transfer import to_numpy, unbatch
from warpenv.bench.driver import Driver, Tape, tape_player
from warpenv.declare.environment import Environment
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator


class _OtherGroups:
    """The largest group has the rows, and the other groups' policies read their actions off the tape."""

    def __init__(self, env: Environment) -> None:
        groups = env.declare().groups
        self.learning_group = max(groups, key=lambda name: groups[name].size)
        self.now: ActionDict = {}
        self.policies = {name: self._reader(name) for name in groups if name != self.learning_group}

    def _reader(self, name: str) -> GroupPolicy:
        return lambda step: self.now[name]

    def load(self, rows: GroupVectorEnv, step: Callable[[Any], object], tape: Tape) -> Callable[[], object]:
        def play(entry: tuple[ActionDict, Any]) -> object:
            self.now, own = entry
            return step(own)

        return tape_player(play, [(actions, rows.from_simulator(actions)) for actions in tape])


def _one_world(sim: Simulator, actions: ActionDict) -> ActionDict:
    return sim.inputs.unflatten([to_numpy(part[0]) for part in sim.inputs.flatten(actions)])


def _only_seed(seeds: np.ndarray) -> int:
    if len(seeds) != 1:
        raise ValueError("the single and pettingzoo interfaces hold one replica: pass --num-envs 1")
    return int(seeds[0])


def group(
    env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray, tensors: bool = False
) -> Driver:
    """A GroupVectorEnv over the largest group."""
    others = _OtherGroups(env)
    envs = GroupVectorEnv(
        env, others.learning_group, others.policies, num_envs, tensors=tensors, device=device
    )
    envs.reset(seed=seeds)
    return Driver(envs.sim, lambda tape: others.load(envs, envs.step, tape))


def sb3(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    """An SB3VecEnv over the largest group."""
    from warpenv.adapters.sb3 import SB3VecEnv

    others = _OtherGroups(env)
    envs = SB3VecEnv(env, others.learning_group, others.policies, num_envs, device=device)
    envs.seed(int(seeds[0]))
    envs.reset()
    return Driver(envs.sim, lambda tape: others.load(envs.rows, envs.step, tape))


def single(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    """A SingleEnv that is reset when its episode ends. Raises ValueError for more than one replica."""
    world = SingleEnv(env, device=str(device))
    world.reset(seed=_only_seed(seeds))

    def shaped(actions: ActionDict) -> Any:
        by_group = _one_world(world.sim, actions)
        if world.sim.spec.num_agents > 1:
            return by_group
        (own,) = by_group.values()
        return unbatch(own)[0]

    def step(action: Any) -> object:
        result = world.step(action)
        return world.reset() if result[2] or result[3] else result

    return Driver(world.sim, lambda tape: tape_player(step, list(map(shaped, tape))), "same_step")


def pettingzoo(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    """A ParallelEnv that is reset when no agent is left. Raises ValueError for more than one replica."""
    from warpenv.adapters.pettingzoo import ParallelEnv

    world = ParallelEnv(env, device=str(device))
    world.reset(_only_seed(seeds))

    def shaped(actions: ActionDict) -> dict[str, Any]:
        return {
            agent: action
            for name, own in _one_world(world.sim, actions).items()
            for agent, action in zip(world.group_map[name], unbatch(own), strict=True)
        }

    def step(actions: dict[str, Any]) -> object:
        result = world.step(actions)
        return result if world.agents else world.reset()

    return Driver(world.sim, lambda tape: tape_player(step, list(map(shaped, tape))), "same_step")


def torchrl(env: Environment, num_envs: int, device: torch.device, seeds: np.ndarray) -> Driver:
    """A TorchRLEnv, stepped as a collector steps it."""
    from warpenv.adapters.torchrl import TorchRLEnv

    envs = TorchRLEnv(env, num_envs, device=device)
    state = envs.reset()
    envs.sim.reset(seeds)  # TorchRL has no seed for each replica

    def step(actions: Any) -> object:
        nonlocal state
        result, state = envs.step_and_maybe_reset(state.update(actions))
        return result

    return Driver(envs.sim, lambda tape: tape_player(step, list(map(envs.from_simulator, tape))), "same_step")
