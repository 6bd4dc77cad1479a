"""One trained group's share of a rollout."""

from typing import Any

import torch
from torch import Tensor

from warpenv.policies import GroupActions, Player
from warpenv.sim.step import RolloutStorage
from warpenv.train.central import joined_observations
from warpenv.train.collect.actor import Actor, Decision, new_episodes
from warpenv.train.collect.packing import Batch, Packed
from warpenv.train.collect.rows import as_rows, take
from warpenv.train.collect.skipping import Skipper, can_skip
from warpenv.train.distributions import Action
from warpenv.train.execution import Execution
from warpenv.train.networks import Inputs


class Experience:
    """What a group saw, did and earned in a rollout, and the actor that fills it in.

    Tensors are (steps + 1, envs, agents, ...). Time t holds the state that step t acted in, with its
    `action` and `log_prob`; its `reward` and flags are at t + 1. A row is a position along those three axes,
    flattened.

    Algorithms learn from these, which allow for shaped rewards and for a group whose dead still earn:

    - `reward` includes the shaped reward, times `shaping_weight`.
    - `agent_terminated` is true where an agent's return ends with nothing to bootstrap from. If the dead
      earn, a death does not end it: the steps that follow are forced ones, with observations of zeros.
    - `earning` is true where a return goes on, so that a value is needed. It is `alive` unless the dead earn.

    With several `seeds`, the replicas are those of all of them, and `size` counts one seed's.
    """

    def __init__(self, storage: RolloutStorage, actor: Actor, execution: Execution) -> None:
        self.storage, self.actor, self.policy = storage, actor, actor.network
        self.seeds = seeds = actor.seeds
        name, actions = self.policy.name, self.policy.actions
        self.alive: Tensor = storage.alive[name]
        self.reward: Tensor = storage.reward[name]
        self.agent_terminated: Tensor = storage.agent_terminated[name]
        self.earning = self.alive
        self.size = self.alive[:-1].numel() // seeds.count  # rows in which an agent acted
        self.shaping_weight = self.reward.new_ones(seeds.axis)  # on the device, for a CUDA graph to follow
        seeds.own(self, "shaping_weight")
        if self.policy.group.shaped:
            self.reward = torch.zeros_like(self.reward)
        if self.policy.group.dead_earn:
            self.agent_terminated, self.earning = torch.zeros_like(self.alive), torch.ones_like(self.alive)
        self.log_prob = torch.zeros_like(self.reward)
        self.action: Action = {}
        if actions.branches:
            shape = (*self.reward.shape, len(actions.branches))
            self.action["discrete"] = self.reward.new_zeros(shape, dtype=torch.int32)
        if actions.num_continuous:
            self.action["continuous"] = self.reward.new_zeros(*self.reward.shape, actions.num_continuous)
        # (envs * agents, memory_size): what the actor remembered at time 0
        self.first_memory = None if actor.memory is None else torch.zeros_like(actor.memory)
        # A critic does not run while acting, so the algorithm moves its memory on to the end of each rollout.
        self.critic_memory = self.first_critic_memory = None
        if self.policy.critic_memory_size:
            self.critic_memory = self.reward.new_zeros(len(actor.agent), self.policy.critic_memory_size)
            self.first_critic_memory = torch.zeros_like(self.critic_memory)
        seeds.deal(self, "critic_memory")

        self.stand_in: Player | None = None
        self.learning = torch.ones_like(self.alive[0])  # (envs, agents): false where `stand_in` plays

        may_forbid = self.policy.group.masked or self.policy.group.mortal
        self.mask: Tensor | None = storage.action_mask[name] if actions.branches and may_forbid else None
        self.may_be_forced = self.policy.may_be_forced
        self._obs_rows = as_rows(storage.obs[name], 3)
        self._final_obs_rows = as_rows(storage.final_obs[name], 3)
        self._mask_rows = as_rows(self.mask, 3)
        self._action_rows = as_rows(self.action, 3)

        # Each step's views are made once, since slicing costs as much as a small layer.
        steps = range(len(storage.out) - 1)
        self.situations = [actor.situation(storage.out[t]) for t in steps]
        if self.mask is None:  # spares applying a mask that is all true
            self.situations = [situation._replace(mask=None) for situation in self.situations]
        self._step_actions = [{kind: part[t] for kind, part in self.action.items()} for t in steps]
        self.decisions = [
            Decision(as_rows(self._step_actions[t], 2), self.log_prob[t].view(-1)) for t in steps
        ]
        # Choices go to the simulator as views. Continuous actions must be scaled anew at each step.
        self._for_simulator = None
        if not actions.num_continuous:
            self._for_simulator = [self.policy.for_simulator(action) for action in self._step_actions]

        self._skipper = Skipper(actor, execution) if can_skip(actor, execution) else None
        self._record = execution.cpu_graphed(execution.compiled(seeds.each_on_rows(actor.record)))

    def act(self, t: int) -> GroupActions:
        """Draw and record the actions of step `t`, and return them for the simulator."""
        if self.first_memory is not None and self.actor.memory is not None:
            self.actor.forget_past_episodes(self.storage.out[t])
            if t == 0:
                self.first_memory.copy_(self.actor.memory)
        if t == 0 and self.first_critic_memory is not None and self.critic_memory is not None:
            self.first_critic_memory.copy_(self.critic_memory)
        situation, decision = self.situations[t], self.decisions[t]
        recorded = self._skipper is not None and self._skipper.record(situation, decision, self.learning)
        if not recorded:
            self._record(situation, decision)
        if self._for_simulator is not None:
            actions = self._for_simulator[t]
        else:
            actions = self.actor.for_simulator(self._step_actions[t])
        if self.stand_in is None:
            return actions
        return self._where_learning(actions, self.stand_in(self.storage.out[t]))

    def _where_learning(self, own: Any, others: Any) -> Any:
        if not isinstance(own, Tensor):
            return {kind: self._where_learning(part, others[kind]) for kind, part in own.items()}
        return torch.where(self.learning if own.ndim == 2 else self.learning[..., None], own, others)

    def assign_credit(self) -> None:
        """Work out `reward` and `agent_terminated` from a rollout that has just been played."""
        storage, name, group = self.storage, self.policy.name, self.policy.group
        if storage.shaped_reward and group.shaped:
            weight = self.seeds.by_replica(self.shaping_weight, self.actor.num_envs)
            torch.addcmul(storage.reward[name], weight, storage.shaped_reward[name], out=self.reward)
        if group.dead_earn:
            self.agent_terminated.copy_(storage.terminated[..., None])

    def decides(self) -> Tensor:
        """Where a living, learning agent had a choice to make: (steps + 1, envs, agents)."""
        acting = self.alive & self.learning
        if self.mask is None or not self.may_be_forced:
            return acting
        return acting & self.actor.has_choice(self.mask)

    def starts(self) -> Tensor:
        """Where memory is zero, since an episode starts or the agent was dead: (steps + 1, envs, agents)."""
        was_dead = torch.cat([torch.zeros_like(self.alive[:1]), ~self.alive[:-1]])
        return new_episodes(self.storage)[..., None] | was_dead

    def own_rows(self, alone: Tensor) -> Tensor:
        """Each seed's numbers, (*seeds, rows), of the rows that a run alone would number so."""
        return self.seeds.rows(alone, self.learning.numel())

    def by_seed(self, values: Tensor) -> Tensor:
        """One value for each row of the rollout, as each seed's own: (*seeds, rows)."""
        return self.seeds.split(values.flatten(), len(self.alive))

    def by_row(self, by_seed: Tensor) -> Tensor:
        """From each seed's own, (*seeds, rows, ...), back to (rows, ...) in the order of the rollout."""
        return self.seeds.join(by_seed, len(self.alive))

    def inputs(
        self, rows: Batch, final: bool = False, whole_replicas: bool = False, with_state: bool = True
    ) -> Inputs:
        """The model's inputs at `rows`; with `final`, those that the episodes ending there left.

        Rows of the shape (steps, sequences) begin at time 0, and come with their first memory and `starts`.
        `whole_replicas` promises that each replica's agents are side by side, in order.
        """
        flat, agents = rows.flatten(), self.policy.agents
        state = None
        if with_state and self.policy.config.central_critic:
            state = self.states(flat[::agents] if whole_replicas else flat, final)
        inputs = Inputs(self.observations(flat, final), flat % agents, state, whole_replicas=whole_replicas)
        if isinstance(rows, Packed):
            first = flat[: rows.batch_sizes[0]]
            return inputs._replace(
                memory=self._memory_at(first, self.first_memory),
                critic_memory=self._memory_at(first, self.first_critic_memory),
                batch_sizes=rows.batch_sizes,
            )
        if rows.ndim == 1:
            return inputs
        return inputs._replace(
            memory=take(self.first_memory, rows[0]),
            critic_memory=take(self.first_critic_memory, rows[0]),
            starts=self.starts().view(-1)[rows],
        )

    def _memory_at(self, rows: Tensor, first_memory: Tensor | None) -> Tensor | None:
        """The memory at `rows`, each of which is at time 0 or a start."""
        if first_memory is None:
            return None
        return take(first_memory, rows % len(first_memory)).masked_fill_(self.starts().view(-1, 1)[rows], 0)

    def observations(self, rows: Tensor, final: bool = False) -> Any:
        """The observations at `rows`, (rows, *shape) or a dict of such."""
        return take(self._final_obs_rows if final else self._obs_rows, rows)

    def states(self, rows: Tensor, final: bool = False) -> Any:
        """The `central_state` of the replica that each of `rows` is in, (rows, *shape) or a dict of such."""
        storage, replica_rows = self.storage, rows // self.policy.agents
        state = storage.final_global_state if final else storage.global_state
        if state is not None:
            return take(as_rows(state, 2), replica_rows)
        by_group = storage.final_obs if final else storage.obs
        seen = {name: take(as_rows(obs, 2), replica_rows) for name, obs in by_group.items()}
        return joined_observations(self.policy.state_schema, seen)

    def memory_before(self, rows: Tensor, memories: Tensor) -> Tensor:
        """What the agents at `rows`, after time 0, carry over from the step before, even if an episode ended.

        `memories` is the memory after every row, (steps or more, envs * agents, size). Gives (rows, size).
        """
        previous = (rows - memories.shape[1]).clamp(min=0)
        return take(memories.flatten(0, 1), previous).where(self.alive.view(-1, 1)[previous], 0)

    def choices(self, rows: Batch) -> tuple[Tensor | None, Action]:
        """The masks at `rows`, flattened, and the actions that were drawn under them."""
        return take(self._mask_rows, rows.flatten()), take(self._action_rows, rows.flatten())
