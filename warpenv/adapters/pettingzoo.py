"""PettingZoo's two interfaces to one world: all agents act at once, or one after another."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from warpenv.adapters.named_agents import NamedAgents
from warpenv.errors import WarpenvError


class ParallelEnv(NamedAgents, pettingzoo.ParallelEnv):
    """Agent i of a group is named `group_i`. A masked agent's info holds its `action_mask`.

    PettingZoo lets no agent return once it has left. For rules that bring agents back, `keep_dead=True`
    lists every agent until the episode ends, as a group with `dead_earn` always does.
    Other keywords go to `make`. A copy, or a pickled one, goes on from the same state.
    """

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Start a new episode, and return observations and infos by agent. No option is read."""
        self._start(seed)
        obs, _, infos = self._by_agent(self.agents)
        return obs, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Returns observations, rewards, terminations, truncations and infos, each by agent.

        Raises ValueError if one of `agents` has no action, or an action's name, shape or choice is wrong.
        """
        self.sim.require_episode()
        if len(actions) != len(self.agents) or not all(map(actions.__contains__, self.agents)):
            self._check_names(actions)
        terminations, truncations = self._advance(actions)
        obs, rewards, infos = self._by_agent(terminations)
        return obs, rewards, terminations, truncations, infos

    def _check_names(self, actions: Mapping[str, Any]) -> None:
        if unknown := [agent for agent in actions if agent not in self.action_spaces]:
            raise ValueError(f"no agent is named {unknown[0]!r}")
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise ValueError(f"there is no action for the agent {missing[0]!r}")


class AECEnv(NamedAgents, pettingzoo.AECEnv):
    """Asks the agents on turn for their actions, one by one, and steps the world after the last of them.

    The field that `Spec.turn` names says who is on turn. Without one, every agent is.
    Its arguments, names, spaces and infos are those of a `ParallelEnv`.
    """

    def _prepare(self) -> None:
        self._turn_field = self.sim.env.declare().turn
        self.metadata["is_parallelizable"] = self._turn_field is None
        self.agent_selection = self.possible_agents[0]
        self.rewards: dict[str, float] = {}
        self.terminations: dict[str, bool] = {}
        self.truncations: dict[str, bool] = {}
        self.infos: dict[str, dict[str, Any]] = {}

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        """Start a new episode. No option is read."""
        self._start(seed)
        self._observations, _, infos = self._by_agent(self.possible_agents)
        self.infos = {agent: infos[agent] for agent in self.agents}
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self._skip_agent_selection = None  # PettingZoo's note of who follows the agents that have ended
        self._begin_turn()

    def observe(self, agent: str) -> Any:
        """What an agent saw after the world's latest step. Raises WarpenvError before the first reset."""
        self.sim.require_episode()
        return self._observations[agent]

    def step(self, action: Any) -> None:
        """Take the action of `agent_selection`, which is None if that agent is terminated or truncated.

        Raises ValueError for an action outside its space, and the agent may then try again.
        Raises WarpenvError unless an episode is under way.
        """
        self.sim.require_episode()
        if not self.agents:
            raise WarpenvError("every agent has left the episode: call reset()")
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._chosen[agent] = _copy_of_action(action, self.action_spaces[agent], agent)
        self._cumulative_rewards[agent] = 0.0
        if len(self._chosen) == len(self._on_turn):
            self._end_turn()
            return
        if len(self._chosen) == 1:
            self._clear_rewards()
        self.agent_selection = self._on_turn[len(self._chosen)]

    def _begin_turn(self) -> None:
        named = []
        if self._turn_field is not None:
            turn = self.sim.data[self._turn_field][0].cpu().numpy()
            flags = turn if turn.ndim else np.arange(len(self.possible_agents)) == turn
            present = set(self.agents)
            named = [agent for agent in compress(self.possible_agents, flags) if agent in present]
        self._on_turn: list[str] = named or list(self.agents)
        self._chosen: dict[str, Any] = {}
        if self._on_turn:
            self.agent_selection = self._on_turn[0]

    def _end_turn(self) -> None:
        self.terminations, self.truncations = self._advance(self._chosen)
        self._observations, rewards, infos = self._by_agent(self.possible_agents)
        for agent in self.terminations:
            self.rewards[agent] = rewards[agent]
            self._cumulative_rewards[agent] = self._cumulative_rewards.get(agent, 0.0) + rewards[agent]
            if agent in self.infos and agent not in self._chosen:
                _carry_over(self.infos[agent], infos[agent])
            self.infos[agent] = infos[agent]
        self._begin_turn()
        # Those who have ended stay listed, and each is asked once more, before the turn begins.
        self.agents = [agent for agent in self.possible_agents if agent in self.terminations]
        self._deads_step_first()


def _carry_over(earlier: Mapping[str, Any], info: dict[str, Any]) -> None:
    """While an agent waits, its info speaks of its latest action and all since, as its reward does."""
    if "illegal" in info:
        info["illegal"] = earlier["illegal"]
    if "shaped_reward" in info:
        info["shaped_reward"] += earlier["shaped_reward"]


def _copy_of_action(action: Any, space: gymnasium.Space, agent: str) -> Any:
    """Checked now, since the simulator would refuse it only once the other agents had acted too."""
    if isinstance(space, gymnasium.spaces.Dict):
        if isinstance(action, Mapping) and action.keys() == space.keys():
            return {kind: _copy_of_action(action[kind], part, agent) for kind, part in space.items()}
    elif (values := np.asarray(action)).shape == space.shape:
        if isinstance(space, gymnasium.spaces.Box):  # values beyond their range are clipped
            if values.dtype.kind in "biuf" and np.isfinite(values).all():
                return values.astype(np.float32)
        elif values.dtype.kind in "biu" and values.astype(np.int64) in space:
            return values.astype(np.int64)
    raise ValueError(f"the action of {agent!r} must be in {space}, got {action!r}")
