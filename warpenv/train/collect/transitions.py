"""A rollout as the entries of a replay buffer, and drawn entries as rows again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpenv.train.collect.experience import Experience
from warpenv.train.collect.finite import survived
from warpenv.train.collect.rows import each_part


class Transitions(NamedTuple):
    """Steps from s to s'. Tensors have a row for each agent at each step, unless they say otherwise.

    With memory, the rows are (steps, sequences), flattened, as in `Inputs`.
    """

    obs: Any
    next_obs: Any  # where a time limit cut the episode, its final observation
    state: Any  # for a central critic, with a row for each replica at each step
    next_state: Any
    agent: Tensor
    action: Tensor  # (rows, continuous values)
    reward: Tensor
    shaped_reward: Tensor | None  # kept apart, since its weight changes while it is in the buffer
    acts: Tensor  # the agent lives in s, and learns
    acts_next: Tensor  # the same in s'
    earns: Tensor  # it learns, and has a return to estimate, as the dead of some groups do
    bootstraps: Tensor  # that return goes on after s'
    starts: Tensor | None  # memory is zeroed before this step
    memory: Tensor | None  # (sequences, size): the actor's, before the first step
    critic_memory: Tensor | None


BEFORE_FIRST_STEP = ("memory", "critic_memory")


class Entries:
    """Cuts the rollouts of `experience` into `count` entries each, for each of its seeds.

    An entry has `steps` steps of `agents` agents. That is one step, or with memory a whole rollout, of one
    agent, or with `whole_replicas` of all those in a replica.
    """

    def __init__(self, experience: Experience, whole_replicas: bool) -> None:
        self.experience, self.whole_replicas = experience, whole_replicas
        acted = experience.alive[:-1]
        self.rows = torch.arange(acted.numel(), device=acted.device)
        self.has_memory = experience.first_memory is not None or experience.critic_memory is not None
        self.steps = len(acted) if self.has_memory else 1
        self.agents = experience.policy.agents if whole_replicas else 1
        self.count = experience.size // (self.steps * self.agents)

    def of_rollout(self) -> dict[str, Any]:
        """The fields of `Transitions`, with each tensor as (*seeds, entries, steps, agents, ...)."""
        seeds, length = self.experience.seeds, len(self.experience.alive) - 1
        entries = self.count * seeds.count

        def by_entry(part: Any, steps: int) -> Any:
            return each_part(part, lambda rows: rows.unflatten(0, (steps, entries, -1)).transpose(0, 1))

        fields = self.transitions()._asdict().items()
        of_all = {
            name: by_entry(part, 1 if name in BEFORE_FIRST_STEP else self.steps) for name, part in fields
        }
        return seeds.split(of_all, steps=length // self.steps)

    @staticmethod
    def as_rows(entries: Mapping[str, Any]) -> Transitions:
        """Any number of the entries that `of_rollout` gives, as rows."""

        def rows_of(part: Tensor) -> Tensor:
            return part.transpose(0, 1).flatten(0, 2)

        return Transitions(**{name: each_part(part, rows_of) for name, part in entries.items()})

    def transitions(self) -> Transitions:
        """Every step of the rollout."""
        experience, storage, name = self.experience, self.experience.storage, self.experience.policy.name
        rows, next_rows = self.rows, self.rows + experience.learning.numel()
        cut = storage.truncated[1:, :, None].expand_as(experience.alive[1:]).flatten()
        now = experience.inputs(rows, whole_replicas=self.whole_replicas)
        following = experience.inputs(next_rows, whole_replicas=self.whole_replicas)
        final = experience.inputs(next_rows, final=True, whole_replicas=self.whole_replicas)
        lives_next = torch.where(storage.truncated[..., None], survived(storage, name), experience.alive)[1:]
        terminated = experience.agent_terminated[1:] | storage.terminated[1:, :, None]
        shaped_reward = (storage.shaped_reward or {}).get(name)
        return Transitions(
            obs=now.obs,
            next_obs=_where(cut, final.obs, following.obs),
            state=now.state,
            next_state=_where(storage.truncated[1:].flatten(), final.state, following.state),
            agent=now.agent,
            action=experience.action["continuous"][:-1].flatten(0, 2),
            reward=storage.reward[name][1:].flatten(),
            shaped_reward=None if shaped_reward is None else shaped_reward[1:].flatten(),
            acts=(experience.alive[:-1] & experience.learning).flatten(),
            acts_next=(lives_next & experience.learning).flatten(),
            earns=(experience.earning[:-1] & experience.learning).flatten(),
            bootstraps=~terminated.flatten(),
            starts=experience.starts()[:-1].flatten() if self.has_memory else None,
            memory=experience.first_memory,
            critic_memory=experience.first_critic_memory,
        )


def _where(rows: Tensor, chosen: Any, otherwise: Any) -> Any:
    if isinstance(chosen, Mapping):
        return {name: _where(rows, part, otherwise[name]) for name, part in chosen.items()}
    return None if chosen is None else chosen.where(rows.view(-1, *[1] * (chosen.ndim - 1)), otherwise)
