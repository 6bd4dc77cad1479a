"""A gymnasium VectorEnv: one row a world, with the agents in named groups."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from warpenv.adapters import spaces
from warpenv.adapters.transfer import HostTransfer, Shown, Transfer
from warpenv.registry import EnvironmentLike, make
from warpenv.runtime import seeding
from warpenv.sim.inputs import ActionDict
from warpenv.sim.step import builder, nest


def _mode(mode: AutoresetMode | str) -> AutoresetMode:
    for known in AutoresetMode:
        if mode in (known, known.value, known.name.lower()):
            return known
    raise ValueError(
        f"autoreset_mode must be next_step, same_step, disabled or an AutoresetMode, got {mode!r}"
    )


def reset_mask(options: Mapping[str, Any] | None) -> Any:
    """The one option of a reset. Ignoring a misspelling of it would restart every world."""
    if unknown := [key for key in options or () if key != "reset_mask"]:
        raise ValueError(f"reset has no option {unknown[0]!r}; the only one is 'reset_mask'")
    return options["reset_mask"] if options else None


class VectorEnv(gymnasium.vector.VectorEnv):
    """Returns new numpy arrays, or with `tensors=True` new tensors on the simulator's device.

    An environment with a single agent has plain spaces, as gymnasium's own do. Other keywords go to `make`.
    """

    def __init__(
        self,
        env: EnvironmentLike,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        tensors: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', got {render_mode!r}")
        self.autoreset_mode = _mode(options.pop("autoreset", autoreset_mode))
        options["autoreset"] = self.autoreset_mode.name.lower()
        self.sim = sim = make(env, num_envs, **options)
        self.num_envs, self.render_mode, self.tensors = sim.num_envs, render_mode, tensors
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": ["rgb_array"],
            "render_fps": sim.env.render_fps,
        }
        self._single = sim.spec.num_agents == 1
        self._same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        if self._single:
            (group,) = sim.groups.values()
            self.single_observation_space = spaces.observation_space(group.observation, bounds=group.bounds)
            self.single_action_space = spaces.action_space(group.actions)
        else:
            groups = sim.groups.items()
            self.single_observation_space = spaces.ordered_dict(
                {name: spaces.group_space(g, (g.size,)) for name, g in groups}
            )
            self.single_action_space = spaces.ordered_dict(
                {name: spaces.action_space(g.actions, (g.size,)) for name, g in groups}
            )

        self._shown: list[Shown] = []
        tree = self._plan()
        self._build = builder(tree)
        shapes = [(self.num_envs, *leaf.shape[self._single :]) for leaf in sim.inputs.leaves]
        self._transfer = (
            HostTransfer(sim, self._shown, shapes)
            if sim.device.type == "cpu" and not tensors
            else Transfer(sim, self._shown, shapes, numpy=not tensors)
        )
        self._plain_action = self._single and len(shapes) == 1
        self._group_names = list(sim.groups)

    # The bounds of a batched Box take more memory than the batch, so they wait until someone asks.
    @cached_property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> gymnasium.Space:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: seeding.Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        seeds, mask = seed, reset_mask(options)
        if isinstance(seed, int | np.integer):
            seeds = seeding.consecutive(seed, self.num_envs)
            super().reset(seed=int(seed))
        shown = self._build(self._transfer.reset(seeds, mask))
        return shown["obs"], {key: value for key, value in shown["info"].items() if key in _STATE_INFO}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._plain_action:
            flat = [actions]
        else:
            flat = self.sim.inputs.flatten({self._group_names[0]: actions} if self._single else actions)
        shown = self._build(self._transfer.step(flat))
        terminated, truncated, info = shown["terminated"], shown["truncated"], shown["info"]
        if self._same_step:
            info["_final_obs"] = terminated | truncated
        reward = shown["reward"] if self._single else self._world_reward(info["rewards"])
        return shown["obs"], reward, terminated, truncated, info

    def sample_actions(self) -> Any:
        """Uniformly random legal actions, shaped as `action_space`, which cannot sample under a mask."""
        return self.from_simulator(self.sim.sample_actions())

    def from_simulator(self, actions: ActionDict) -> Any:
        """A Simulator's actions, in the form that `step` takes."""
        drawn = self.sim.inputs.flatten(actions)
        drawn = [each[:, 0] if self._single else each for each in drawn]
        actions = nest(
            (leaf.path for leaf in self.sim.inputs.leaves),
            drawn if self.tensors else (x.cpu().numpy() for x in drawn),
        )
        return actions[self._group_names[0]] if self._single else actions

    def render(self) -> tuple[Any, ...] | None:
        return tuple(map(self.sim.render, range(self.num_envs))) if self.render_mode else None

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_transfer"):  # gymnasium also closes one whose constructor failed
            self._transfer = Transfer(
                self.sim, [], self._transfer.action_shapes, numpy=False
            )  # frees the buffers
            self.sim.close()

    def _world_reward(self, rewards: Mapping[str, Any]) -> Any:
        first, *others = (
            x.sum(1) if isinstance(x, torch.Tensor) else np.einsum("ij->i", x) for x in rewards.values()
        )
        total = sum(others, first)
        return total / self.sim.spec.num_agents if self.sim.spec.world_reward == "mean" else total

    def _plan(self) -> dict[str, Any]:
        """What `step` returns, as a tree of indices into the outputs that are shown."""
        sim, outputs = self.sim, self.sim.outputs.tree
        finals = [""] + ["final_"] * self._same_step

        def show(node: Any, dtype: type | None = None, agents: bool = True) -> Any:
            if isinstance(node, dict):
                return {key: show(child, dtype, agents) for key, child in node.items()}
            leaf = sim.outputs.leaves[node]
            shape = (self.num_envs, *leaf.shape[self._single and agents :])
            self._shown.append(Shown(leaf, shape, np.dtype(dtype or leaf.dtype)))
            return len(self._shown) - 1

        tree = {flag: show(outputs[flag], agents=False) for flag in ("terminated", "truncated")}
        info = tree["info"] = {}
        if self._single:
            ((name, group),) = sim.groups.items()
            tree["reward"] = show(outputs["reward"][name])
            observations = [show(outputs[f"{final}obs"][name]) for final in finals]
            if group.masked:
                info["action_mask"] = show(outputs["action_mask"][name], np.int8)
                info["illegal"] = show(outputs["illegal"][name])
        else:
            info["rewards"] = show(outputs["reward"])
            info |= {key: show(outputs[key]) for key in ("illegal", "alive", "agent_terminated")}
            observations = []
            for final in finals:
                masks = show(outputs[f"{final}action_mask"], np.int8)
                observations.append(
                    {
                        name: {"observation": obs} | ({"action_mask": masks[name]} if name in masks else {})
                        for name, obs in show(outputs[f"{final}obs"]).items()
                    }
                )
        tree["obs"] = observations[0]
        if self._same_step:
            info["final_obs"] = observations[1]
        if sim.global_state is not None:
            info |= {
                f"{final}global_state": show(outputs[f"{final}global_state"], agents=False)
                for final in finals
            }
        if sim.spec.metrics:
            info["metrics"] = {
                name: show(outputs["episode"][name], agents=False) for name in sim.spec.metrics
            }
        return tree


_STATE_INFO = ("action_mask", "alive", "global_state")  # the rest of an info describes a step
