"""The one place that acts: for training, evaluation and self-play."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpenv.policies import GroupActions
from warpenv.sim.step import RolloutStorage, Step, is_gone
from warpenv.train.collect.assessment import Assessment, Critic, assessment_of, seen_by_the_living
from warpenv.train.collect.rows import as_rows, each_part, take
from warpenv.train.distributions import Action, ActionDistribution
from warpenv.train.networks import Inputs
from warpenv.train.policy import PolicyNetwork
from warpenv.train.seeds import ONE_SEED, Seeds

SKIPPING_PAYS_BELOW = 0.5  # the share of rows that may be left, for picking them out to be worth it


class Situation(NamedTuple):
    """What one group's agents act on at one step. A row is one agent of one replica."""

    obs: Any  # (rows, *shape), or a dict of such
    mask: Tensor | None  # (rows, choices); None allows everything
    alive: Tensor | None  # (rows, 1); None where nobody dies


class Decision(NamedTuple):
    """Where a rollout keeps one step's draws."""

    action: Action  # (rows, ...)
    log_prob: Tensor  # (rows,)


def new_episodes(step: Step | RolloutStorage) -> Tensor:
    """Where an episode ends or starts, so that nothing is remembered from before: (..., envs)."""
    return step.terminated | step.truncated | (step.episode["length"] == 0)


class Actor:
    """Turns a `Step` into one group's actions, for a batch of `num_envs` replicas.

    If the network has memory, `memory` holds it as (num_envs * agents, memory_size); otherwise it is None.
    It is zero when an episode starts and when an agent spawns, so the actor must be shown every step.
    `behaviour` turns the policy's distribution into the one that a training rollout draws from.
    With several `seeds`, the network has their axis, and each seed's weights play its block of the replicas.
    """

    def __init__(self, network: PolicyNetwork, num_envs: int, seeds: Seeds = ONE_SEED) -> None:
        self.network, self.num_envs, self.seeds = network, num_envs, seeds
        self.agent = torch.arange(network.agents, device=network.device).repeat(num_envs)
        self.behaviour: Callable[[Any], ActionDistribution] | None = None
        self.memory: Tensor | None = None
        if network.memory_size:
            self.memory = torch.zeros(len(self.agent), network.memory_size, device=network.device)
        seeds.deal(self, "agent", "memory")

    @property
    def may_skip(self) -> bool:
        """Whether forced steps can be left out. Memory must see them too, and members take whole replicas."""
        has_members = self.network.members.axis or self.seeds.axis
        return self.network.may_be_forced and self.memory is None and not has_members

    def situation(self, step: Step) -> Situation:
        """The group's part of `step`, as views: they show whatever is later written to that step."""
        name, group = self.network.name, self.network.group
        return Situation(
            obs=as_rows(step.obs[name], 2),
            mask=as_rows(step.action_mask[name], 2) if group.actions.branches else None,
            alive=step.alive[name].reshape(-1, 1) if group.mortal else None,
        )

    def forget_past_episodes(self, step: Step) -> None:
        """Clear the memory in the replicas where `step` ends an episode or starts one."""
        if self.memory is not None:
            self.memory.view(self.num_envs, -1).masked_fill_(new_episodes(step)[:, None], 0)

    def choose(
        self, situation: Situation, rows: Tensor | None = None, greedy: bool = False, explore: bool = False
    ) -> tuple[Action, ActionDistribution]:
        """Draw actions for the agents numbered in `rows`, or for all, and move their memory on."""
        obs, mask, alive = situation
        agent, memory = self.agent, self.memory
        if rows is not None:
            obs, mask, alive, agent, memory = (take(each, rows) for each in (obs, mask, alive, agent, memory))
        inputs = Inputs(obs, agent, memory=memory, whole_replicas=rows is None)
        distribution, next_memory = self.network.decide(inputs, mask)
        if explore and self.behaviour is not None:
            distribution = self.behaviour(distribution)
        action = distribution.draw(greedy)
        # A dead agent's observation may hold anything, NaN included. Its mask already fixes its choices.
        if alive is not None and "continuous" in action:
            action["continuous"] = action["continuous"].where(alive, 0)
        if self.memory is not None and next_memory is not None:
            if alive is not None:
                next_memory = next_memory.where(alive, 0)
            if rows is None:
                self.memory.copy_(next_memory)
            else:
                self.memory.index_copy_(0, rows, next_memory.float())
        return action, distribution

    @torch.no_grad()
    def play(self, step: Step, greedy: bool = False) -> GroupActions:
        """The group's actions for `Simulator.step`, (envs, agents, ...): sampled, or the likeliest."""
        self.forget_past_episodes(step)
        choose = self.seeds.each_on_rows(lambda situation: self.choose(situation, greedy=greedy)[0])
        action = choose(self.situation(step))
        return self.for_simulator(each_part(action, lambda part: part.unflatten(0, (self.num_envs, -1))))

    def for_simulator(self, action: Action) -> GroupActions:
        """An action of all agents, (envs, agents, ...), laid out and scaled as `Simulator.step` takes it."""
        actions = self.network.for_simulator(action)
        if self.seeds.axis and "continuous" in action:  # a seed that has diverged must not stop the simulator
            return each_part(actions, torch.nan_to_num)
        return actions

    @torch.no_grad()
    def play_rows(self, step: Step, rows: Tensor, actions: Any) -> GroupActions:
        """Sample for the agents numbered in `rows` alone, into the group's contiguous `actions`."""
        self.forget_past_episodes(step)
        action, _ = self.choose(self.situation(step), rows)
        chosen: Any = self.network.for_simulator(action)
        if isinstance(actions, Tensor):
            pairs = [(actions, chosen)]
        else:
            pairs = [(actions[kind], chosen[kind]) for kind in actions]
        for target, values in pairs:
            target.view(-1, *target.shape[2:]).index_copy_(0, rows, values.to(target.dtype))
        return actions

    def record(self, situation: Situation, into: Decision) -> None:
        """Sample for every agent, and keep the actions and their log-probabilities."""
        action, distribution = self.choose(situation, explore=True)
        into.log_prob.copy_(distribution.log_prob(action))
        for kind, part in action.items():
            into.action[kind].copy_(part)

    def has_choice(self, mask: Tensor) -> Tensor:
        """Whether some branch of a (..., choices) mask allows more than one choice: (...)."""
        branches = len(self.network.actions.branches)
        if mask.shape[-1] < 256 and not torch.compiler.is_compiling():  # spares a widened copy of the mask
            return mask.view(torch.uint8).sum(-1, dtype=torch.uint8) > branches
        return mask.sum(-1) > branches


class Policy(PolicyNetwork):
    """One group's policy: its network, and an actor of its own to play with."""

    _followers: Mapping[int | None, tuple[Actor, Critic]] = MappingProxyType({})  # by a Step's origin

    def play(self, step: Step, greedy: bool = False) -> GroupActions:
        """This group's actions for `Simulator.step`, (envs, agents, ...): sampled, or the likeliest.

        Masks hold either way. A policy that has memory keeps one for each simulator that it plays, and must
        be shown each of their steps once.
        """
        actor, critic = self._following(step)
        critic.skip()
        return actor.play(step, greedy)

    @torch.no_grad()
    def assess(self, step: Step, greedy: bool = False, with_value: bool = True) -> Assessment:
        """Like `play`, in whose place it is called, with the probabilities and values beside the actions.

        Raises ValueError if the critic has a memory of its own, and `play` or a call without `with_value`
        took an earlier step of the same episode.
        """
        actor, critic = self._following(step)
        actor.forget_past_episodes(step)
        value = None
        if with_value and self.config.head == "actor_critic":
            value = critic.values(step, new_episodes(step), actor.agent, actor.memory)
        else:
            critic.skip()
        situation = actor.situation(step)._replace(obs=as_rows(seen_by_the_living(step, self.name), 2))
        assessment = assessment_of(self, *actor.choose(situation, greedy=greedy), value)
        if assessment.q_values is not None and assessment.value is not None:  # the dead have no Q-values
            return assessment._replace(value=assessment.value.where(step.alive[self.name], 0))
        return assessment

    def _following(self, step: Step) -> tuple[Actor, Critic]:
        """The actor and critic that hold the memory of the batch which `step` is from."""
        num_envs, kept = len(step.terminated), self._followers.get(step.origin)
        if kept is not None and kept[0].num_envs == num_envs and kept[0].agent.device == self.device:
            return kept
        followers = Actor(self, num_envs), Critic(self, num_envs)
        if self.memory_size:
            others = {origin: each for origin, each in self._followers.items() if not is_gone(origin)}
            self._followers = others | {step.origin: followers}
        return followers
