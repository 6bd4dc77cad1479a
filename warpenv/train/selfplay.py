"""Self-play: a group's agents compete, and some of them are played by the policy's own past checkpoints."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.evaluation import evaluate
from warpenv.policies import find_policy
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.train.collect.rollout import take
from warpenv.train.execution import RandomStream
from warpenv.train.networks import Inputs
from warpenv.train.policy import Parts, Policy, each_part
from warpenv.train.runs.config import SelfPlayConfig
from warpenv.train.runs.metrics import Metrics

if TYPE_CHECKING:
    from warpenv.train.runs.trainer import Trainer

TIE_TOLERANCE = 1e-3  # returns are float32 sums


class SelfPlay:
    """In a share of the replicas one agent learns, and a checkpoint from the pool plays the others.

    The checkpoint is drawn anew for each rollout. In the other replicas, all agents play the newest policy.
    """

    def __init__(self, trainer: "Trainer", config: SelfPlayConfig) -> None:
        self.trainer, self.config, sim = trainer, config, trainer.sim
        self.name, *others = sim.groups
        if others or sim.groups[self.name].size < 2:
            raise ValueError("self_play needs an environment whose one group has two agents or more")
        for opponent in config.against:
            find_policy(sim.env, opponent)
        self.policy = trainer.policies[self.name]
        self.opponent = copy.deepcopy(self.policy).requires_grad_(False)
        # (pool_size, ...) for each of the policy's tensors; slots are used from the first on.
        self.pool = {
            key: part.expand(config.pool_size, *part.shape).clone()
            for key, part in self.policy.state_dict().items()
        }
        self.latest: Metrics = {}

        learning = _seats(sim, self.name)
        learning[round(config.past_share * sim.num_envs) :] = True
        if not learning.all():
            rows, actions = (~learning).view(-1).nonzero().squeeze(1), sim.inputs.empty()[self.name]
            each_part(actions, torch.Tensor.zero_)
            trainer.share_group(
                self.name,
                lambda step: _play_rows(self.opponent, step, rows, actions),
                learning,
                capturable=True,
            )

    def draw_opponent(self) -> None:
        """Call before a rollout. The draws follow from seed and iteration, so a resumed run repeats them."""
        iteration, size = self.trainer.iteration, self.config.pool_size
        rng = np.random.default_rng([self.trainer.seed, iteration])
        earlier, since = divmod(iteration, self.config.save_every)
        if since == 0:  # once the pool is full, a new checkpoint replaces a random one, so some old ones last
            slot = earlier if earlier < size else int(rng.integers(size))
            for key, part in self.policy.state_dict().items():
                self.pool[key][slot] = part
        drawn = int(rng.integers(min(earlier + 1, size)))
        self.opponent.load_state_dict({key: parts[drawn] for key, parts in self.pool.items()})

    def metrics(self) -> Metrics:
        """Call after an update. The latest win rates, measured anew if that is due or the run is over."""
        trainer, config = self.trainer, self.config
        if trainer.iteration % config.measure_every == 0 or trainer.finished:
            seed, stack = trainer.seed + 1, trainer.config.stack  # not the episodes of the training
            self.latest = win_rates(trainer.sim.env, self.policy, config.against, config.games, seed, stack)
        return self.latest

    def restore(self, stored: Mapping[str, Tensor]) -> None:
        for key, parts in self.pool.items():
            parts.copy_(stored[key])


def win_rates(
    env: Environment, policy: Policy, against: Iterable[str], games: int = 256, seed: int = 0, stack: int = 1
) -> Metrics:
    """The shares of games that `policy` wins, and ties, against each fixed policy, taking each seat in turn.

    A win is a return above every other agent's. The policy samples its actions.
    """
    rates: Metrics = {}
    for name in against:
        fixed, device = find_policy(env, name), policy.centre.device
        with registry.make(env, games, str(device), "next_step", stack=stack, **fixed.settings) as sim:
            seats, opponent = _seats(sim, policy.name), fixed.build(sim)
            play = partial(_play_match, policy, opponent, seats.clone())
            with RandomStream(seed, device).active():
                returns = evaluate(sim, play, seed, record=()).returns[policy.name]
        own_seat = seats.cpu().numpy()
        lead = returns[own_seat] - np.where(own_seat, -np.inf, returns).max(1)
        lead[abs(lead) < TIE_TOLERANCE] = 0
        rates |= {f"win_rate/{name}": float((lead > 0).mean()), f"tie_rate/{name}": float((lead == 0).mean())}
    return rates


def _play_match(
    policy: Policy, opponent: Callable[[Step], ActionDict], seats: Tensor, step: Step
) -> ActionDict:
    seats &= ~(step.terminated | step.truncated)[:, None]  # only each replica's first game counts
    actions = dict(opponent(step))
    own = each_part(actions[policy.name], torch.clone)
    return actions | {policy.name: _play_rows(policy, step, seats.view(-1).nonzero().squeeze(1), own)}


def _seats(sim: Simulator, name: str) -> Tensor:
    """(envs, agents): true for one agent of each replica, each in turn."""
    agents = torch.arange(sim.groups[name].size, device=sim.device)
    return torch.arange(sim.num_envs, device=sim.device)[:, None] % len(agents) == agents


@torch.no_grad()
def _play_rows(policy: Policy, step: Step, rows: Tensor, actions: Parts) -> Parts:
    """Write the policy's choices into `actions` for the agents `rows`, counted through all replicas."""

    def at_rows(parts: Parts) -> Tensor:
        return take(each_part(parts, lambda part: part.flatten(0, 1)), rows)

    mask = at_rows(step.action_mask[policy.name]) if policy.actions.branches else None
    inputs = Inputs(at_rows(step.obs[policy.name]), rows % policy.agents)
    chosen: Any = policy.for_simulator(policy.distribution(inputs, mask).draw())
    pairs = (
        [(actions, chosen)]
        if isinstance(actions, Tensor)
        else [(actions[kind], chosen[kind]) for kind in actions]
    )
    for target, values in pairs:
        target.view(-1, *target.shape[2:]).index_copy_(0, rows, values.to(target.dtype))
    return actions
