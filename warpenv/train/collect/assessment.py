"""What a trained policy makes of a step: its probabilities and its critic's values."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpenv.policies import GroupActions
from warpenv.sim.step import Step
from warpenv.train.central import joined_observations
from warpenv.train.collect.rows import as_rows, each_part
from warpenv.train.distributions import Action, ActionDistribution
from warpenv.train.heads import ActionValues
from warpenv.train.networks import Inputs
from warpenv.train.policy import PolicyNetwork


class Assessment(NamedTuple):
    """One group at one step. Tensors are (envs, agents, ...), and None where the policy has no such thing."""

    action: GroupActions  # as `Policy.play` gives it
    probabilities: Tensor | None  # (..., choices), laid out as the mask; each branch sums to 1
    mean: Tensor | None  # (..., continuous values): the greedy action, in the units of its range
    std: Tensor | None  # of the Gaussian, in those units, before any clipping or squashing
    value: Tensor | None  # the expected discounted return, in the units of the reward
    q_values: Tensor | None  # (..., choices), and -inf where the mask forbids the choice


def assessment_of(
    network: PolicyNetwork, action: Action, distribution: ActionDistribution, value: Tensor | None
) -> Assessment:
    """The `Assessment` of rows that are whole replicas."""
    member = network.members.of(torch.arange(distribution.rows, device=network.device))

    def by_replica(rows: Any) -> Any:
        return each_part(rows, lambda part: part.unflatten(0, (-1, network.agents)))

    return Assessment(*map(by_replica, assessment_of_rows(network, action, distribution, value, member)))


def assessment_of_rows(
    network: PolicyNetwork,
    action: Action,
    distribution: ActionDistribution,
    value: Tensor | None,
    member: Tensor | None,
) -> Assessment:
    """An `Assessment` whose tensors are (rows, ...). The value of Q-values is the best of them."""
    probabilities = mean = std = q_values = None
    if distribution.choices is not None:
        probabilities = distribution.choices.probabilities()
    if distribution.gaussian is not None:
        mean = torch.addcmul(network.centre, distribution.draw(greedy=True)["continuous"], network.half_width)
        std = (distribution.gaussian[1].exp() * network.half_width).expand_as(mean)
    if isinstance(distribution, ActionValues):
        value = network.value_moments.restore(distribution.best_value(), member)
        q_values = network.value_moments.restore(distribution.q_values().T, member).T
    return Assessment(network.for_simulator(action), probabilities, mean, std, value, q_values)


def seen_by_the_living(step: Step, name: str) -> Any:
    """A group's observations, with zeros for the dead as in training. Theirs may hold anything."""
    alive = step.alive[name]

    def blanked(obs: Tensor) -> Tensor:
        return obs.where(alive.view(*alive.shape, *[1] * (obs.ndim - 2)), 0)

    return each_part(step.obs[name], blanked)


class Critic:
    """Gives the values of `num_envs` replicas, step after step, and keeps the critic's own memory."""

    def __init__(self, network: PolicyNetwork, num_envs: int) -> None:
        self.network = network
        self.memory = torch.zeros(num_envs, network.agents, network.critic_memory_size, device=network.device)
        self.missed_steps = torch.zeros(num_envs, dtype=torch.bool, device=network.device)

    def skip(self) -> None:
        """Note a step that is played without the critic, whose memory is wrong until the episode ends."""
        self.missed_steps.fill_(self.network.critic_memory_size > 0)

    def values(self, step: Step, new_episode: Tensor, agent: Tensor, actor_memory: Tensor | None) -> Tensor:
        """V(s), (rows,). It is 0 for the dead, unless they earn. `new_episode` is (envs,).

        Raises ValueError if the critic has a memory that missed a step of an episode which still goes on.
        """
        network, alive = self.network, step.alive[self.network.name]
        self.missed_steps &= ~new_episode
        if self.missed_steps.any():
            raise ValueError(
                f"the critic of {network.name!r} has memory, and missed steps of this episode that were "
                "played without it: call `assess`, with its value, at every step of the episode"
            )
        self.memory.masked_fill_(new_episode[:, None, None], 0)
        obs = as_rows(seen_by_the_living(step, network.name), 2)
        memory = as_rows(self.memory, 2)
        inputs = Inputs(obs, agent, self._state(step), actor_memory, memory, whole_replicas=True)
        values, next_memory = network.value_and_memory(inputs)
        if network.critic_memory_size and next_memory is not None:
            memory.copy_(next_memory.where(alive.reshape(-1, 1), 0))
        return values if network.group.dead_earn else values.where(alive.reshape(-1), 0)

    def _state(self, step: Step) -> Any:
        if not self.network.config.central_critic:
            return None
        if step.global_state is not None:
            return step.global_state
        seen = {name: seen_by_the_living(step, name) for name in step.obs}
        return joined_observations(self.network.state_schema, seen)
