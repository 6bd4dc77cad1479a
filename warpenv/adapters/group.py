"""A gymnasium VectorEnv with a row for each agent of one group, whose other groups play by given policies."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from warpenv.adapters import spaces
from warpenv.adapters.vector import VectorEnv, reset_mask
from warpenv.adapters.view import View, map_leaves
from warpenv.policies import find_policy
from warpenv.registry import EnvironmentLike
from warpenv.runtime import seeding
from warpenv.sim.inputs import ActionDict
from warpenv.sim.step import Step

GroupPolicy = Callable[[Step], Any]  # gives one group's actions, as `Simulator.step` takes them


def _rows(x: Any) -> Any:
    """(envs, agents, …) as (envs × agents, …). What belongs to a whole world stays (envs,)."""
    return x.reshape(-1, *x.shape[2:])


def _zero_rows(obs: Any, rows: Any) -> None:
    for part in obs.values() if isinstance(obs, dict) else [obs]:
        if isinstance(part, torch.Tensor):
            part.masked_fill_(rows.view(-1, *[1] * (part.ndim - 1)), 0)
        else:
            part[rows] = 0


class GroupVectorEnv(VectorEnv):
    """Row `i * agents + j` is agent j of world i. The argument `num_envs` counts worlds; the attribute, rows.

    All the rows of a world end together. A dead agent's row sees zeros and earns 0 until then.
    `others` has a policy for each other group: a function of a Step, "random" or "constant:VALUE".
    """

    def __init__(
        self,
        env: EnvironmentLike,
        group: str | None = None,
        others: Mapping[str, GroupPolicy | str] | None = None,
        num_envs: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(env, num_envs, **options)
        sim, names, others = self.sim, list(self.sim.groups), others or {}
        self.group = names[0] if group is None and len(names) == 1 else str(group)
        if self.group not in names:
            raise ValueError(f"group must be one of {', '.join(names)}, got {group!r}")
        names.remove(self.group)
        if set(others) != set(names):
            raise ValueError(f"others must have a policy for each of the groups {names}, got {list(others)}")
        self.others = {name: self._policy(name, others[name]) for name in names}

        own = sim.groups[self.group]
        self._agents, self._mortal, self.num_envs = own.size, own.mortal, sim.num_envs * own.size
        bounds = own.bounds
        if bounds is not None and own.mortal:
            bounds = np.minimum(bounds[0], 0), np.maximum(bounds[1], 0)
        self.single_observation_space = spaces.observation_space(own.observation, bounds=bounds)
        self.single_action_space = spaces.action_space(own.actions)

        outputs = sim.outputs.tree
        keys = ["obs", "reward", "action_mask", "alive", "illegal", "agent_terminated"]
        keys += ["final_obs"] * (self.autoreset_mode is AutoresetMode.SAME_STEP)
        tree = {key: outputs[key][self.group] for key in keys if self.group in outputs[key]}
        tree |= {flag: outputs[flag] for flag in ("terminated", "truncated")}
        self._view = View(sim, tree, numpy=not self.tensors)
        self.last_step: Step | None = None  # of every group
        self._dead: Any = None  # by row, in the state to act in

    def reset(
        self, *, seed: seeding.Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if isinstance(seed, int | np.integer):
            seed = seeding.consecutive(seed, self.sim.num_envs)
        mask = reset_mask(options)
        shown = self._show(self.sim.reset(seed, None if mask is None else self._whole_worlds(mask)))
        return shown["obs"], {key: shown[key] for key in ("action_mask", "alive") if key in shown}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.sim.running_engine()
        assert self.last_step is not None
        everyone = {self.group: map_leaves(self._by_world, actions)}
        if self.others:
            with torch.no_grad():
                everyone |= {name: policy(self.last_step) for name, policy in self.others.items()}
        was_dead = self._dead
        info = self._show(self.sim.step(everyone))
        terminated, truncated = self._by_row(info.pop("terminated")), self._by_row(info.pop("truncated"))
        if self._mortal:
            # After a same-step reset, `alive` is already the new episode's.
            dead = was_dead | info["agent_terminated"]
            terminated = terminated | (truncated & dead)  # nothing is left to bootstrap from
        if "final_obs" in info:
            info["_final_obs"] = terminated | truncated
        return info.pop("obs"), info.pop("reward"), terminated, truncated, info

    def from_simulator(self, actions: ActionDict) -> Any:
        return map_leaves(lambda x: _rows(x if self.tensors else x.cpu().numpy()), actions[self.group])

    def render(self) -> tuple[Any, ...] | None:
        if not self.render_mode:
            return None
        frames = map(self.sim.render, range(self.sim.num_envs))
        return tuple(frame for frame in frames for _ in range(self._agents))

    def _show(self, step: Step) -> dict[str, Any]:
        self.last_step, shown = step, self._view(step, _rows)
        if self._mortal:
            self._dead = ~shown["alive"]
            _zero_rows(shown["obs"], self._dead)
        return shown

    def _policy(self, name: str, policy: GroupPolicy | str) -> GroupPolicy:
        if callable(policy):
            return policy
        kind, _, value = str(policy).partition(":")
        if policy != "random" and kind != "constant":
            raise ValueError(
                f"{name!r} needs a function of a Step, 'random' or 'constant:VALUE', got {policy!r}"
            )
        play = find_policy(self.sim.env, f"constant:{name}={value}" if value else kind).build(self.sim)
        return lambda step: play(step)[name]

    def _by_row(self, flags: Any) -> Any:
        if self._agents == 1:
            return flags
        return flags.repeat_interleave(self._agents) if self.tensors else flags.repeat(self._agents)

    def _by_world(self, rows: Any, what: str = "actions") -> Any:
        rows = rows if isinstance(rows, torch.Tensor) else np.asarray(rows)
        if rows.shape[:1] != (self.num_envs,):
            raise ValueError(f"{what} must have {self.num_envs} rows, got the shape {tuple(rows.shape)}")
        return rows.reshape(-1, self._agents, *rows.shape[1:])

    def _whole_worlds(self, mask: Any) -> Any:
        mask = self._by_world(mask, "reset_mask")
        if (mask != mask[:, :1]).any():
            raise ValueError(
                f"reset_mask must choose all the {self._agents} rows of a world, or none of them"
            )
        return mask[:, 0]
