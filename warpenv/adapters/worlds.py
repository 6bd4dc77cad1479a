"""Whole worlds in gymnasium's terms: the spaces and results that VectorEnv and SingleEnv share."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
import torch

from warpenv.adapters import spaces
from warpenv.adapters.transfer import Selection, Shape, open_transfer, to_numpy
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.trees import builder

_STATE_INFO = ("action_mask", "alive", "global_state")  # the rest of an info describes a step
_STEP_INFO = ("rewards", "shaped_reward", "shaped_rewards", "illegal", "agent_terminated", "metrics")
_first_row = itemgetter(0)


def _without_agent_axis(shape: Shape) -> Shape:
    return shape[0], *shape[2:]


class Worlds:
    """A lone agent has plain spaces, and several agents have dicts by group. The spaces are one world's.

    Without `batched`, the simulator has one replica, and actions and results have no axis of worlds.
    """

    def __init__(self, sim: Simulator, tensors: bool = False, batched: bool = True) -> None:
        self._sim, self._tensors, self._batched = sim, tensors, batched
        self._lone_group = next(iter(sim.groups)) if sim.spec.num_agents == 1 else None
        self._plain_action = self._lone_group is not None and len(sim.inputs.leaves) == 1
        self._same_step = sim.autoreset == "same_step"
        self.observation_space, self.action_space = self._spaces()
        selection = Selection(sim)
        build = builder(self._select(selection))
        self._build = build if batched else lambda arrays: build(list(map(_first_row, arrays)))
        self._transfer = open_transfer(sim, selection, self._action_shape, tensors=tensors)

    def reset(self, seed: Any, mask: Any) -> tuple[Any, dict[str, Any]]:
        """Observations and info, after `Simulator.reset` with this seed and mask."""
        shown = self._build(self._transfer.reset(seed, mask))
        return shown["obs"], {key: value for key, value in shown["info"].items() if key in _STATE_INFO}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Observations, rewards, terminated, truncated and info."""
        flat = [actions] if self._plain_action else self._flatten(actions)
        shown = self._build(self._transfer.step(flat))
        terminated, truncated, info = shown["terminated"], shown["truncated"], shown["info"]
        if self._same_step:
            info["_final_obs"] = info["_final_info"] = terminated | truncated
        reward = shown["reward"] if self._lone_group else self._world_reward(info["rewards"])
        return shown["obs"], reward, terminated, truncated, info

    def from_simulator(self, actions: ActionDict) -> Any:
        """A Simulator's actions, in the form that `step` takes."""
        parts = [part.reshape(self._action_shape(part.shape)) for part in self._sim.inputs.flatten(actions)]
        actions = self._sim.inputs.unflatten(parts if self._tensors else list(map(to_numpy, parts)))
        return actions[self._lone_group] if self._lone_group else actions

    def close(self) -> None:
        """Free the buffers, and close the simulator."""
        self._transfer.close()

    def _spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        groups = self._sim.groups
        if self._lone_group:
            group = groups[self._lone_group]
            observation = spaces.observation_space(group.observation, bounds=group.bounds)
            return observation, spaces.action_space(group.actions)
        observations = {name: spaces.group_space(group, (group.size,)) for name, group in groups.items()}
        actions = {name: spaces.action_space(group.actions, (group.size,)) for name, group in groups.items()}
        return spaces.ordered_dict(observations), spaces.ordered_dict(actions)

    def _action_shape(self, shape: Shape) -> Shape:
        if self._lone_group:
            shape = _without_agent_axis(shape)
        return shape if self._batched else shape[1:]

    def _flatten(self, actions: Any) -> list[Any]:
        return self._sim.inputs.flatten({self._lone_group: actions} if self._lone_group else actions)

    def _world_reward(self, rewards: Mapping[str, Any]) -> Any:
        # numpy's einsum adds up short rows several times as quickly as its sum.
        first, *others = (
            reward.sum(-1) if isinstance(reward, torch.Tensor) else np.einsum("...i->...", reward)
            for reward in rewards.values()
        )
        total, spec = sum(others, first), self._sim.spec
        return total / spec.num_agents if spec.world_reward == "mean" else total

    def _select(self, selection: Selection) -> dict[str, Any]:
        """What `step` returns, as a tree of places in the selection."""
        sim, outputs, lone = self._sim, self._sim.outputs.tree, self._lone_group
        tree = {flag: selection.add(outputs[flag]) for flag in ("terminated", "truncated")}
        info = {}
        if lone:
            tree["reward"] = selection.add(outputs["reward"][lone], _without_agent_axis)
            if sim.groups[lone].shaped:
                info["shaped_reward"] = selection.add(outputs["shaped_reward"][lone], _without_agent_axis)
            if sim.groups[lone].masked:
                info["illegal"] = selection.add(outputs["illegal"][lone], _without_agent_axis)
        else:
            info["rewards"] = selection.add(outputs["reward"])
            if "shaped_reward" in outputs:
                info["shaped_rewards"] = selection.add(outputs["shaped_reward"])
            info |= {key: selection.add(outputs[key]) for key in ("illegal", "alive", "agent_terminated")}
        if sim.spec.metrics:
            info["metrics"] = {name: selection.add(outputs["episode"][name]) for name in sim.spec.metrics}

        tree["obs"], state_info = self._select_state(selection, prefix="")
        tree["info"] = info | state_info
        if self._same_step:
            final_obs, final_state_info = self._select_state(selection, prefix="final_")
            step_info = {key: part for key, part in info.items() if key in _STEP_INFO}
            tree["info"] |= {"final_obs": final_obs, "final_info": step_info | final_state_info}
            if sim.global_state is not None:
                tree["info"]["final_global_state"] = final_state_info["global_state"]
        return tree

    def _select_state(self, selection: Selection, prefix: str) -> tuple[Any, dict[str, Any]]:
        """The observation and the info of the state to act in, or with "final_" of an episode's last."""
        sim, outputs, lone = self._sim, self._sim.outputs.tree, self._lone_group
        observations, masks = outputs[f"{prefix}obs"], outputs[f"{prefix}action_mask"]
        info = {}
        if lone:
            obs = selection.add(observations[lone], _without_agent_axis)
            if sim.groups[lone].masked:
                info["action_mask"] = selection.add(masks[lone], _without_agent_axis)
        else:
            obs = {name: {"observation": selection.add(observations[name])} for name in sim.groups}
            for name, mask in masks.items():
                obs[name]["action_mask"] = selection.add(mask)
        if sim.global_state is not None:
            info["global_state"] = selection.add(outputs[f"{prefix}global_state"])
        return obs, info
