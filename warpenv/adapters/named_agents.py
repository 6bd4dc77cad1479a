"""What the two PettingZoo adapters share: one world, with a dict entry for each agent."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import gymnasium
import numpy as np
import torch

from warpenv.adapters import spaces
from warpenv.adapters.attributes import SettingAttributes
from warpenv.adapters.options import for_one_world
from warpenv.adapters.rendering import render_metadata
from warpenv.adapters.transfer import Selection, Shape, open_transfer, unbatch
from warpenv.errors import WarpenvError
from warpenv.registry import EnvironmentLike, make, resolve
from warpenv.schema import Actions
from warpenv.sim.trees import builder

_REBUILT = ("sim", "_transfer", "_build")  # the attributes that a copy makes anew


def _one_world(shape: Shape) -> Shape:
    return shape[1:]


def _samplers_masks(actions: Actions, masks: np.ndarray) -> Iterable[Any]:
    """From (agents, choices), each agent's mask as `action_space.sample(mask=…)` takes it."""
    each: Iterable[Any] = masks
    if len(actions.branches) > 1:
        each = zip(*(masks[:, start:end] for start, end in pairwise(actions.starts)), strict=True)
    return ({"discrete": mask, "continuous": None} for mask in each) if actions.num_continuous else each


def _stack_actions(actions: Actions, given: list[Any]) -> list[np.ndarray]:
    """A group's discrete and continuous actions, from each agent's action, or None for an absent agent."""
    idle: dict[str, Any] = {}
    if actions.branches:
        idle["discrete"] = [0] * len(actions.branches) if len(actions.branches) > 1 else 0
    if actions.num_continuous:
        idle["continuous"] = actions.low
    if len(idle) == 1:
        (only_kind,) = idle.values()
        return [np.array([only_kind if each is None else each for each in given])]
    complete = [idle if each is None else each for each in given]
    return [np.array([each[kind] for each in complete]) for kind in idle]


class NamedAgents(SettingAttributes):
    """Agent i of a group is named `group_i`. Subclasses play through `_start` and `_advance`."""

    _FIXED = ("keep_dead", "possible_agents", "group_map")

    def __init__(
        self,
        env: EnvironmentLike,
        render_mode: str | None = None,
        keep_dead: bool = False,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        self._source, self._options = env, {"device": device, **options}  # for copies
        self._connect(env, self._options)
        sim = self.sim
        self.render_mode, self.keep_dead = render_mode, keep_dead
        self.metadata = {"name": type(sim.env).__name__, **render_metadata(sim.env, render_mode)}
        self.group_map = {
            name: [f"{name}_{i}" for i in range(group.size)] for name, group in sim.groups.items()
        }
        groups = {agent: sim.groups[name] for name, agents in self.group_map.items() for agent in agents}
        self.possible_agents = list(groups)
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: spaces.observation_space(group.observation, bounds=group.bounds)
            for agent, group in groups.items()
        }
        self.action_spaces = {agent: spaces.action_space(group.actions) for agent, group in groups.items()}
        self._shown: dict[str, Any] = {}  # the latest outputs
        self._left: frozenset[str] = frozenset()  # the agents that have left this episode
        self._prepare()
        self._guard_attributes()

    @property
    def max_cycles(self) -> int | None:
        """PettingZoo's name for the setting `max_episode_steps`."""
        return self.sim.env.max_episode_steps

    @max_cycles.setter
    def max_cycles(self, steps: int | None) -> None:
        self._change_setting("max_episode_steps", steps)

    def observation_space(self, agent: str) -> gymnasium.Space:
        """An agent's Box, or Dict of them. Raises KeyError for an unknown name."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        """An agent's Discrete, MultiDiscrete, Box or Dict. Raises KeyError for an unknown name."""
        return self.action_spaces[agent]

    @cached_property
    def state_space(self) -> gymnasium.Space:
        """The Box that holds `state()`."""
        if self.sim.global_state is not None:
            return spaces.observation_space(self.sim.global_state)
        lows, highs = [], []
        for group in self.sim.groups.values():
            box: Any = gymnasium.spaces.flatten_space(spaces.zero_padded_observation_space(group))
            lows.append(np.tile(box.low, group.size))
            highs.append(np.tile(box.high, group.size))
        low, high = np.concatenate(lows, dtype=np.float32), np.concatenate(highs, dtype=np.float32)
        return gymnasium.spaces.Box(low, high)

    def state(self) -> np.ndarray:
        """The declared global state, or else the observations of `possible_agents` in one float32 vector.

        There a dead agent's observation is zeros. Raises WarpenvError before the first reset.
        """
        self.sim.require_episode()
        if self.sim.global_state is not None:
            return self._shown["state"].copy()
        joined = []
        for shown in self._shown["groups"].values():
            parts = shown["obs"].values() if isinstance(shown["obs"], dict) else [shown["obs"]]
            rows = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)
            if "alive" in shown:
                rows[~shown["alive"]] = 0
            joined.append(rows.ravel())
        return np.concatenate(joined)

    def render(self) -> np.ndarray | None:
        """With the render mode "rgb_array", the world as (height, width, 3) bytes."""
        return self.sim.render() if self.render_mode else None

    def close(self) -> None:
        """Free the simulator's memory. Arrays that were handed out stay valid."""
        self._transfer.close()

    def __getstate__(self) -> dict[str, Any]:
        sim = self.sim
        return {
            "attributes": {name: value for name, value in vars(self).items() if name not in _REBUILT},
            "settings": {name: getattr(sim.env, name) for name in sim.env.model_fields_set},
            "snapshot": sim.snapshot() if self._shown else None,
            "data": {} if self._shown else {name: x.to("cpu", copy=True) for name, x in sim.data.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, settings = state["attributes"], state["settings"]
        options = {name: value for name, value in attributes["_options"].items() if name not in settings}
        self._connect(resolve(attributes["_source"], **settings), options)
        self.__dict__.update(attributes)
        if state["snapshot"] is not None:
            self.sim.restore(state["snapshot"])
        for name, tensor in state["data"].items():  # what was written before the first reset
            if not torch.equal(tensor, self.sim.data[name].cpu()):
                self.sim.data[name] = tensor

    def _connect(self, env: EnvironmentLike, options: Mapping[str, Any]) -> None:
        """Make the simulator, and select the outputs that are shown."""
        self.sim = sim = make(env, **for_one_world(options, type(self).__name__))
        outputs, selection = sim.outputs.tree, Selection(sim)
        tree = {flag: outputs[flag] for flag in ("terminated", "truncated")}
        tree["groups"] = {}
        for name, group in sim.groups.items():
            keys = ["obs", "reward"]
            if group.masked:
                keys += ["action_mask", "illegal"]
            if group.mortal:
                keys.append("alive")
            if group.shaped:
                keys.append("shaped_reward")
            tree["groups"][name] = {key: outputs[key][name] for key in keys}
        if sim.global_state is not None:
            tree["state"] = outputs["global_state"]
        self._build = builder(selection.add(tree, _one_world))
        self._transfer = open_transfer(sim, selection, _one_world)

    def _prepare(self) -> None:
        """Give a subclass's own attributes their first values. Later, new ones are refused."""

    def _start(self, seed: int | None) -> None:
        self._shown, self._left = self._build(self._transfer.reset(seed, None)), frozenset()
        self.agents = self._present()

    def _advance(self, actions: Mapping[str, Any]) -> tuple[dict[str, bool], dict[str, bool]]:
        """Step the world. An agent without an action gets its first allowed choice, or its lowest values.

        Returns the terminations and truncations of `agents`, and of any who have just joined.
        """
        acting, stacked = self.agents, []
        for name, agents in self.group_map.items():
            stacked += _stack_actions(self.sim.groups[name].actions, list(map(actions.get, agents)))
        self._shown = shown = self._build(self._transfer.step(stacked))
        terminated, truncated = bool(shown["terminated"]), bool(shown["truncated"])

        present = self._present()
        reported, leaving = acting, set()
        if present != acting:
            leaving = set(acting).difference(present)
            if not (terminated or truncated):
                reported = acting + self._newcomers(present, acting)
            self._left |= leaving
        self.agents = [] if terminated or truncated else present
        terminations = dict.fromkeys(reported, terminated) | dict.fromkeys(leaving, True)
        return terminations, dict.fromkeys(reported, truncated)

    def _lists_dead(self, group: str) -> bool:
        return self.keep_dead or self.sim.groups[group].dead_earn

    def _present(self) -> list[str]:
        present: list[str] = []
        for name, agents in self.group_map.items():
            alive = self._shown["groups"][name].get("alive")
            present += agents if alive is None or self._lists_dead(name) else compress(agents, alive.tolist())
        return present

    def _newcomers(self, present: list[str], acting: list[str]) -> list[str]:
        known = set(acting)
        new = [agent for agent in present if agent not in known]
        if returning := self._left.intersection(new):
            raise WarpenvError(
                f"{min(returning)!r} has come back to life, which PettingZoo forbids: pass keep_dead=True"
            )
        return new

    def _by_agent(self, reported: Collection[str]) -> tuple[dict, ...]:
        """Observations, rewards and infos."""
        obs: dict[str, Any] = {}
        rewards: dict[str, float] = {}
        infos: dict[str, dict[str, Any]] = {}
        for name, agents in self.group_map.items():
            shown = self._shown["groups"][name]
            obs.update(zip(agents, unbatch(shown["obs"]), strict=True))
            rewards.update(zip(agents, shown["reward"].tolist(), strict=True))
            own: list[dict[str, Any]] = [{} for _ in agents]
            if "action_mask" in shown:
                masks = _samplers_masks(self.sim.groups[name].actions, shown["action_mask"])
                own = [
                    {"action_mask": mask, "illegal": illegal}
                    for mask, illegal in zip(masks, shown["illegal"].tolist(), strict=True)
                ]
            if "shaped_reward" in shown:
                for info, shaped_reward in zip(own, shown["shaped_reward"].tolist(), strict=True):
                    info["shaped_reward"] = shaped_reward
            if "alive" in shown and self._lists_dead(name):
                for info, alive in zip(own, shown["alive"].tolist(), strict=True):
                    info["alive"] = alive
            infos.update(zip(agents, own, strict=True))
        tables: tuple[dict, ...] = obs, rewards, infos
        if len(reported) == len(obs):
            return tables
        return tuple({agent: table[agent] for agent in reported} for table in tables)
