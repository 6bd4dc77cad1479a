"""Self-play: a group's agents compete, and some of them are played by the policy's own past checkpoints."""

import copy
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from torch import Tensor

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.evaluation import evaluate, try_out
from warpenv.policies import FixedPolicy, GroupActions, find_policy
from warpenv.seats import TIE_TOLERANCE
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.train.collect.actor import Actor, Decision
from warpenv.train.collect.rows import each_part
from warpenv.train.collect.skipping import Skipper, can_skip
from warpenv.train.execution import Execution
from warpenv.train.policy import PolicyNetwork


class SelfPlayConfig(BaseModel):
    """Play against past checkpoints of the policy, and measure its win rates."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    past_share: Annotated[float, Field(ge=0, le=1)] = 0.5  # of the replicas, which have a past opponent
    pool_size: Annotated[int, Field(ge=1, le=1024)] = 16  # checkpoints kept
    save_every: PositiveInt = 10  # iterations between additions to the pool
    against: tuple[str, ...] = ("random",)  # fixed policies to measure win rates against
    measure_every: PositiveInt = 50  # iterations between measurements
    games: PositiveInt = 256  # against each of them, in each measurement


class SelfPlay:
    """In a share of the replicas one agent learns, and a checkpoint from the pool plays the others.

    The checkpoint is drawn anew for each rollout. In the other replicas, all agents play the newest policy.
    Raises ValueError unless `sim` has one group, of two agents or more, that `config.against` can play.
    """

    def __init__(
        self, sim: Simulator, policy: PolicyNetwork, config: SelfPlayConfig, seed: int, execution: Execution
    ) -> None:
        if len(sim.groups) > 1 or policy.agents < 2:
            raise ValueError("self_play needs an environment whose one group has two agents or more")
        for name in config.against:
            try_out(sim.env, name, sim.device, stack=sim.stack)
        self.sim, self.policy, self.config, self.seed = sim, policy, config, seed
        self.opponent = copy.deepcopy(policy).requires_grad_(False)
        self.actor = Actor(self.opponent, sim.num_envs)
        # (pool_size, ...) for each of the policy's tensors; slots are used from the first on.
        self.pool = {
            key: part.expand(config.pool_size, *part.shape).clone()
            for key, part in policy.state_dict().items()
        }
        self.latest: dict[str, float] = {}  # the win and tie rates that were measured last

        self.learning = _seats(sim, policy.agents)  # (envs, agents): false where the opponent plays
        self.learning[round(config.past_share * sim.num_envs) :] = True
        self._opponent_rows = _rows(~self.learning)
        self._actions = each_part(sim.inputs.empty()[policy.name], torch.Tensor.zero_)
        self._skipper = Skipper(self.actor, execution) if can_skip(self.actor, execution) else None

    def play(self, step: Step) -> GroupActions:
        """The past opponent's actions, (envs, agents, ...). They mean nothing for the agents that learn."""
        if self._skipper is not None:
            rows = self.learning.numel()
            into = Decision({"discrete": self._actions.view(rows, -1)}, log_prob=torch.empty(rows))
            if self._skipper.record(self.actor.situation(step), into, among=~self.learning):
                return self._actions
        return self.actor.play_rows(step, self._opponent_rows, self._actions)

    def draw_opponent(self, iteration: int) -> None:
        """Call before a rollout. The draws follow from seed and iteration, so a resumed run repeats them."""
        rng, size = np.random.default_rng([self.seed, iteration]), self.config.pool_size
        newest, since_saved = divmod(iteration, self.config.save_every)  # checkpoints count from 0
        if since_saved == 0:
            # In a full pool a new checkpoint replaces a random one, so that some old ones last.
            slot = newest if newest < size else int(rng.integers(size))
            for key, part in self.policy.state_dict().items():
                self.pool[key][slot] = part
        drawn = int(rng.integers(min(newest + 1, size)))
        self.opponent.load_state_dict({key: parts[drawn] for key, parts in self.pool.items()})

    def metrics(self, iteration: int, finished: bool) -> dict[str, float]:
        """Call after an update. The latest win rates, measured anew if that is due or the run is over."""
        config = self.config
        if iteration % config.measure_every == 0 or finished:
            seed = self.seed + 1  # not the episodes of the training
            self.latest = win_rates(
                self.sim.env, self.policy, config.against, config.games, seed, self.sim.stack
            )
        return self.latest


def win_rates(
    env: Environment,
    policy: PolicyNetwork,
    against: Iterable[str],
    games: int = 256,
    seed: int = 0,
    stack: int = 1,
) -> dict[str, float]:
    """The shares of games that `policy` wins, and ties, against each fixed policy, taking each seat in turn.

    The keys are `win_rate/NAME` and `tie_rate/NAME`. A win is a return above every other agent's. The policy
    samples its actions. Raises ValueError for a name that is not a policy of `env`.
    """
    rates = {}
    for name in against:
        fixed = find_policy(env, name)
        with registry.make(env, games, policy.device, "next_step", stack=stack, **fixed.settings) as sim:
            returns = evaluate(sim, _Match(sim, policy, fixed), seed, record=()).returns[policy.name]
            own_seat = _seats(sim, policy.agents).cpu().numpy()
        best_of_others = np.where(own_seat, -np.inf, returns).max(1)
        lead = returns[own_seat] - best_of_others
        lead[abs(lead) < TIE_TOLERANCE] = 0
        rates[f"win_rate/{name}"] = float((lead > 0).mean())
        rates[f"tie_rate/{name}"] = float((lead == 0).mean())
    return rates


class _Match:
    """Plays one seat of each replica with `policy`, and the others with a fixed policy."""

    def __init__(self, sim: Simulator, policy: PolicyNetwork, fixed: FixedPolicy) -> None:
        self.name, self.actor = policy.name, Actor(policy, sim.num_envs)
        self.opponent = fixed.build(sim)
        self.seats = _seats(sim, policy.agents)

    def __call__(self, step: Step) -> ActionDict:
        self.seats &= ~(step.terminated | step.truncated)[:, None]  # only each replica's first game counts
        actions = dict(self.opponent(step))
        shared = each_part(actions[self.name], lambda part: part.clone(memory_format=torch.contiguous_format))
        plays = self.seats
        if self.actor.may_skip:  # the opponent has already found the forced moves
            plays = plays & self.actor.has_choice(step.action_mask[self.name])
            if not plays.any():
                return actions
        return actions | {self.name: self.actor.play_rows(step, _rows(plays), shared)}


def _seats(sim: Simulator, agents: int) -> Tensor:
    """(envs, agents): true for one agent of each replica, each in turn."""
    seat = torch.arange(sim.num_envs, device=sim.device) % agents
    return seat[:, None] == torch.arange(agents, device=sim.device)


def _rows(chosen: Tensor) -> Tensor:
    return chosen.view(-1).nonzero().squeeze(1)
