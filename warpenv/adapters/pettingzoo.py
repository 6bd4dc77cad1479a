"""A PettingZoo ParallelEnv: one world, with a dict entry for each agent."""

from collections.abc import Iterable, Mapping
from itertools import compress, pairwise
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.utils import EzPickle

from warpenv.adapters import spaces
from warpenv.adapters.rendering import render_metadata
from warpenv.adapters.view import View, unbatch
from warpenv.declare.spec import Group
from warpenv.errors import WarpenvError
from warpenv.registry import EnvironmentLike, make
from warpenv.schema import Actions

_first = itemgetter(0)


def _samplers_masks(actions: Actions, masks: np.ndarray) -> Iterable[Any]:
    """From (agents, choices), each agent's mask as `action_space.sample(mask=…)` takes it."""
    each: Iterable[Any] = masks
    if len(actions.branches) > 1:
        each = zip(*(masks[:, start:end] for start, end in pairwise(actions.starts)), strict=True)
    return ({"discrete": mask, "continuous": None} for mask in each) if actions.num_continuous else each


def _stacked(actions: Actions, given: list[Any]) -> Any:
    """A group's actions for the simulator, from one for each agent, or None for an agent that has none."""
    kinds = {}
    if actions.branches:
        kinds["discrete"] = [0] * len(actions.branches) if len(actions.branches) > 1 else 0
    if actions.num_continuous:
        kinds["continuous"] = actions.low  # type: ignore[assignment]
    if len(kinds) == 1:
        (idle,) = kinds.values()
        return np.array([[idle if each is None else each for each in given]])
    return {kind: np.array([[(each or kinds)[kind] for each in given]]) for kind in kinds}


class ParallelEnv(pettingzoo.ParallelEnv, EzPickle):
    """Agent i of a group is named `group_i`. A masked agent's info holds its `action_mask`.

    PettingZoo lets no agent return once it has left. For rules that bring agents back, `keep_dead=True`
    lists every agent until the episode ends. Other keywords go to `make`.
    """

    def __init__(
        self,
        env: EnvironmentLike,
        render_mode: str | None = None,
        keep_dead: bool = False,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        EzPickle.__init__(self, env, render_mode, keep_dead, device, **options)
        self.sim = sim = make(env, 1, device, "disabled", **options)
        self.render_mode, self.keep_dead = render_mode, keep_dead
        self.metadata = {"name": type(sim.env).__name__, **render_metadata(sim.env, render_mode)}
        self.group_map = {name: [f"{name}_{i}" for i in range(g.size)] for name, g in sim.groups.items()}
        groups = {agent: sim.groups[name] for name, agents in self.group_map.items() for agent in agents}
        self.possible_agents = list(groups)
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: spaces.observation_space(g.observation, bounds=g.bounds) for agent, g in groups.items()
        }
        self.action_spaces = {agent: spaces.action_space(g.actions) for agent, g in groups.items()}

        outputs = sim.outputs.tree
        tree = {flag: outputs[flag] for flag in ("terminated", "truncated")}
        tree["groups"] = {
            name: {key: outputs[key][name] for key in self._outputs_of(g)} for name, g in sim.groups.items()
        }
        if sim.global_state is not None:
            self.state_space = spaces.observation_space(sim.global_state)
            tree["state"] = outputs["global_state"]
        self._view = View(sim, tree, numpy=True)
        self._shown: dict[str, Any] = {}
        self._left: set[str] = set()  # in this episode

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self._shown, self._left = self._view(self.sim.reset(seed), _first), set()
        self.agents = self._present()
        obs, _, infos = self._by_agent(self.agents)
        return obs, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        self.sim.running_engine()
        acting = self.agents
        if len(actions) != len(acting) or not all(map(actions.__contains__, acting)):
            self._check_names(actions)
        given = {
            name: _stacked(self.sim.groups[name].actions, list(map(actions.get, agents)))
            for name, agents in self.group_map.items()
        }
        self._shown = shown = self._view(self.sim.step(given), _first)
        terminated, truncated = bool(shown["terminated"]), bool(shown["truncated"])

        present = self._present()
        reported, leaving = acting, set()
        if present != acting:
            leaving = set(acting).difference(present)
            if not (terminated or truncated):
                reported = acting + self._newcomers(present, acting)
            self._left |= leaving
        self.agents = [] if terminated or truncated else present
        obs, rewards, infos = self._by_agent(reported)
        terminations = dict.fromkeys(reported, terminated) | dict.fromkeys(leaving, True)
        return obs, rewards, terminations, dict.fromkeys(reported, truncated), infos

    def state(self) -> np.ndarray:
        if self.sim.global_state is None:
            raise NotImplementedError(f"{self.metadata['name']} declares no global_state")
        self.sim.running_engine()
        return self._shown["state"].copy()

    def render(self) -> np.ndarray | None:
        return self.sim.render() if self.render_mode else None

    def close(self) -> None:
        self.sim.close()

    @staticmethod
    def _outputs_of(group: Group) -> list[str]:
        return ["obs", "reward", *["action_mask", "illegal"] * group.masked, *["alive"] * group.mortal]

    def _check_names(self, actions: Mapping[str, Any]) -> None:
        if unknown := [agent for agent in actions if agent not in self.action_spaces]:
            raise ValueError(f"no agent is named {unknown[0]!r}")
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise ValueError(f"there is no action for the agent {missing[0]!r}")

    def _present(self) -> list[str]:
        present: list[str] = []
        for name, agents in self.group_map.items():
            alive = self._shown["groups"][name].get("alive")
            present += agents if alive is None or self.keep_dead else compress(agents, alive.tolist())
        return present

    def _newcomers(self, present: list[str], acting: list[str]) -> list[str]:
        known = set(acting)
        new = [agent for agent in present if agent not in known]
        if returning := self._left.intersection(new):
            raise WarpenvError(
                f"{min(returning)!r} has come back to life, which PettingZoo forbids: pass keep_dead=True"
            )
        return new

    def _by_agent(self, reported: list[str]) -> tuple[dict, ...]:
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
            if self.keep_dead and "alive" in shown:
                for info, alive in zip(own, shown["alive"].tolist(), strict=True):
                    info["alive"] = alive
            infos.update(zip(agents, own, strict=True))
        tables: tuple[dict, ...] = obs, rewards, infos
        if len(reported) == len(obs):
            return tables
        return tuple({agent: table[agent] for agent in reported} for table in tables)
