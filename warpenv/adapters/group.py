"""A gymnasium VectorEnv with a row for each agent of one group, whose other groups play by given policies."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from warpenv.adapters import spaces
from warpenv.adapters.transfer import Selection, Shape, open_transfer, to_numpy
from warpenv.adapters.vector import BaseVectorEnv
from warpenv.errors import WarpenvError
from warpenv.policies import find_policy
from warpenv.registry import EnvironmentLike
from warpenv.runtime import seeding
from warpenv.sim.inputs import ActionDict
from warpenv.sim.step import Step
from warpenv.sim.trees import builder

GroupPolicy = Callable[[Step], Any]  # gives one group's actions, as `Simulator.step` takes them


def _as_rows(shape: Shape) -> Shape:
    """(envs, agents, …) as (envs × agents, …)."""
    return shape[0] * shape[1], *shape[2:]


def _zero_rows(obs: Any, rows: Any) -> None:
    for part in obs.values() if isinstance(obs, dict) else [obs]:
        if isinstance(part, torch.Tensor):
            part.masked_fill_(rows.view(-1, *[1] * (part.ndim - 1)), 0)
        else:
            part[rows] = 0


class GroupVectorEnv(BaseVectorEnv):
    """Row `i * agents + j` is agent j of world i. The argument `num_envs` counts worlds; the attribute, rows.

    All the rows of a world end together. A dead agent's row sees zeros until then, and earns 0 unless its
    group declares `dead_earn`.
    `others` has a policy for each other group: a function of a Step, "random" or "constant:VALUE".
    The other keywords are those of VectorEnv.
    """

    _FIXED = (*BaseVectorEnv._FIXED, "group", "last_step")

    def __init__(
        self,
        env: EnvironmentLike,
        group: str | None = None,
        others: Mapping[str, GroupPolicy | str] | None = None,
        num_envs: int | None = None,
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
        self._agents, self._mortal = own.size, own.mortal
        self._death_ends_return = own.mortal and not own.dead_earn
        self.num_envs = sim.num_envs * own.size
        self.single_observation_space = spaces.zero_padded_observation_space(own)
        self.single_action_space = spaces.action_space(own.actions)
        self._own_slots = [slot for slot, leaf in enumerate(sim.inputs.leaves) if leaf.path[0] == self.group]

        selection = Selection(sim)
        self._build = builder(self._select(selection))
        self._transfer = open_transfer(sim, selection, tensors=self.tensors, keep_step=True)
        self._dead: Any = None  # by row, in the state to act in
        self._was_reset = False
        self._guard_attributes()

    @property
    def last_step(self) -> Step | None:
        """The latest Step of every group, or None before the first reset."""
        return self._transfer.last_step

    def reset(
        self, *, seed: seeding.Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """As `VectorEnv.reset`. A list of seeds has one for each world, and a mask chooses whole worlds."""
        mask = self._reset_mask(options)
        worlds = None if mask is None else self._whole_worlds(mask)
        shown = self._show(self._transfer.reset(self._seed_worlds(seed), worlds))
        self._was_reset = True
        return shown["obs"], {key: shown[key] for key in ("action_mask", "alive") if key in shown}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Returns observations, then rewards, terminated and truncated, each (rows,), and the info.

        `actions` are shaped as `action_space`. A wrong shape, type or choice raises ValueError.
        """
        if not self._was_reset:  # a reset of `sim` alone leaves no state for the other groups to act in
            raise WarpenvError("there is no episode yet: call this environment's reset() first")
        flat = self.sim.inputs.flatten({self.group: actions, **self._play_others()})
        for slot in self._own_slots:
            flat[slot] = self._by_world(flat[slot])
        was_dead = self._dead
        info = self._show(self._transfer.step(flat))
        terminated, truncated = self._by_row(info.pop("terminated")), self._by_row(info.pop("truncated"))
        if self._death_ends_return:
            # After a same-step reset, `alive` is already the new episode's.
            dead = was_dead | info["agent_terminated"]
            terminated = terminated | (truncated & dead)  # nothing is left to bootstrap from
        if "final_obs" in info:
            info["_final_obs"] = info["_final_info"] = terminated | truncated
        return info.pop("obs"), info.pop("reward"), terminated, truncated, info

    def from_simulator(self, actions: ActionDict) -> Any:
        def rows(part: torch.Tensor) -> Any:
            return part.flatten(0, 1) if self.tensors else to_numpy(part.flatten(0, 1))

        own = actions[self.group]
        return {kind: rows(part) for kind, part in own.items()} if isinstance(own, dict) else rows(own)

    def close_extras(self, **kwargs: Any) -> None:
        """Close the simulator. Gymnasium's `close` calls this."""
        if hasattr(self, "_transfer"):  # gymnasium also closes one whose constructor failed
            self._transfer.close()

    def _select(self, selection: Selection) -> dict[str, Any]:
        """The outputs that `step` needs, as a tree of places in the selection."""
        outputs = self.sim.outputs.tree

        def own(*keys: str) -> dict[str, Any]:
            present = [key for key in keys if self.group in outputs.get(key, ())]
            return {key: selection.add(outputs[key][self.group], _as_rows) for key in present}

        tree = own("obs", "reward", "shaped_reward", "action_mask", "alive", "illegal", "agent_terminated")
        tree |= {flag: selection.add(outputs[flag]) for flag in ("terminated", "truncated")}
        if self.sim.autoreset == "same_step":
            last = own("final_action_mask", "shaped_reward", "illegal", "agent_terminated")
            tree |= own("final_obs")
            tree["final_info"] = {key.removeprefix("final_"): place for key, place in last.items()}
        return tree

    def _show(self, arrays: list[Any]) -> dict[str, Any]:
        shown = self._build(arrays)
        if self._mortal:
            self._dead = ~shown["alive"]
            _zero_rows(shown["obs"], self._dead)
        return shown

    def _play_others(self) -> ActionDict:
        if not self.others:
            return {}
        self.sim.require_episode()
        step = self._transfer.last_step
        assert step is not None
        with torch.no_grad():
            return {name: self._policy(name, policy)(step) for name, policy in self.others.items()}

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
