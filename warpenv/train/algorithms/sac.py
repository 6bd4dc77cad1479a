"""Soft actor-critic with twin critics and a learned temperature (Haarnoja et al., 2018).

A central critic also sees the state and the joint action of the group. As in MADDPG (Lowe et al., 2017), each
agent has a Q-value of its own reward, and follows that value's gradient in its own action alone.

With memory, whole sequences are replayed from the memories that were stored with them.
"""

import copy
import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from warpenv.runtime.memory import room_for
from warpenv.train import distributed
from warpenv.train.agent_models import AgentModels
from warpenv.train.algorithms.algorithm import (
    Algorithm,
    AlgorithmSettings,
    Fraction,
    Progress,
    Schedule,
    follow,
)
from warpenv.train.algorithms.normalising import rows_to_show, update_normalisers
from warpenv.train.algorithms.optimiser import FlatAdam
from warpenv.train.collect.experience import Experience
from warpenv.train.collect.replay_buffer import ReplayBuffer
from warpenv.train.collect.transitions import Entries, Transitions
from warpenv.train.critics import TwinCritics
from warpenv.train.execution import Execution
from warpenv.train.networks import Inputs, ModelSpec


class SACSettings(AlgorithmSettings):
    """The settings of SAC."""

    gamma: Fraction = 0.99  # the discount
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01  # how far the target critics move at each gradient step
    learning_rate: Schedule = (1e-3,)  # of the actor, the critics and the temperature
    max_grad_norm: PositiveFloat = 10.0
    initial_temperature: PositiveFloat = 0.1  # α
    target_entropy: Annotated[
        float, Field(lt=math.log(2))
    ] = -1.0  # for each continuous value; uniform: log 2
    batch_size: PositiveInt = 256  # steps of one agent, or of one replica where its agents are kept together
    updates_per_step: PositiveFloat = 8.0  # gradient steps each time that all replicas have taken a step
    buffer_size: PositiveInt = 1_000_000  # agent-steps in each process; at least one rollout is kept
    warmup_size: NonNegativeInt = 1000  # agent-steps that the buffer must hold before anything is learned
    save_buffer: bool = True  # keep the buffer in checkpoints


class Statistics(NamedTuple):
    """Of one gradient step. An update reports their means."""

    loss: Tensor
    value_loss: Tensor
    policy_loss: Tensor
    entropy: Tensor
    temperature: Tensor
    grad_norm: Tensor


class SAC(Algorithm):
    """Adds each rollout to a replay buffer, then takes gradient steps on batches that are drawn from it.

    Raises ValueError for a group that has discrete actions, and OutOfMemoryError for too large a buffer.
    """

    Settings = SACSettings
    settings: SACSettings
    statistics = Statistics._fields
    learns_memory = learns_members = True
    head = "squashed_gaussian"
    network_defaults = {"activation": "relu", "initial_std": 1.0}  # noqa: RUF012
    unused_network_settings = ("shared_trunk",)
    seed_settings = ("learning_rate", "gamma", "initial_temperature", "target_entropy")

    def __init__(self, experience: Experience, settings: SACSettings, execution: Execution) -> None:
        policy = experience.policy
        if policy.actions.branches:
            raise ValueError(
                f"`algorithm: sac` needs continuous actions alone, and the group {policy.name!r} has "
                "discrete ones: use `pqn` if all are discrete, or `ppo`"
            )
        super().__init__(experience, settings, execution)
        members, seeds, fused = policy.members, self.seeds, execution.speed.fused_adam
        self.sees_joint_action = policy.config.central_critic and policy.agents > 1
        self.critics = seeds.built(lambda _: self._build_critics())
        one_of_them: Any = self.critics.module if members.axis else self.critics
        if memory_size := one_of_them.trunk.memory_size:
            experience.critic_memory = experience.reward.new_zeros(experience.learning.numel(), memory_size)
            experience.first_critic_memory = torch.zeros_like(experience.critic_memory)
        self.critic_optimiser = FlatAdam(
            self.critics.parameters(), settings.max_grad_norm, fused, members.count, seeds
        )
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        seeds.own(self.target_critics)
        self.move_targets = get_ema_multi_avg_fn(1 - settings.tau)
        first = torch.as_tensor(settings.initial_temperature, dtype=torch.float64, device=policy.device)
        by_member = first.log().float().repeat_interleave(members.count).view((*seeds.axis, *members.axis))
        self.log_temperature = nn.Parameter(by_member)
        seeds.own(self, "log_temperature")
        self.optimiser = FlatAdam(
            [*policy.parameters(), self.log_temperature], settings.max_grad_norm, fused, members.count, seeds
        )

        self.entries = entries = Entries(experience, policy.config.central_critic or members.count > 1)
        self.entry_size = entries.steps * entries.agents  # in agent-steps
        self.acted_rows = experience.own_rows(torch.arange(experience.size, device=policy.device))
        self.buffer = self._build_buffer()
        wanted = settings.updates_per_step * (len(experience.alive) - 1)
        self.gradient_steps = round(wanted)
        if not math.isclose(wanted, self.gradient_steps, rel_tol=0.01):
            raise ValueError(
                f"updates_per_step × rollout_length is {wanted:g}, and no whole number of gradient steps"
            )

        # Each of these is the method that it is given, compiled or captured where the settings ask for that.
        self.graphed_gradient_step = execution.graphed(execution.cpu_graphed(self.gradient_step))
        self.compiled_critic_loss = execution.compiled(seeds.each(self.critic_loss))
        self.compiled_actor_loss = execution.compiled(seeds.each(self.actor_loss))

    @property
    def minibatch_rows(self) -> int:
        """The `batch_size`, in agent-steps."""
        return self.settings.batch_size * self.entries.agents

    def _build_critics(self) -> nn.Module:
        policy = self.policy
        spec = ModelSpec(policy.group.observation, policy.agents, 2, policy.state_schema, policy.config)
        action_size = policy.actions.num_continuous * (1 + policy.agents * self.sees_joint_action) + 1
        critics: Any = TwinCritics(spec, action_size)
        if policy.members.axis:
            critics = AgentModels(lambda: TwinCritics(spec, action_size), policy.members)
        return critics.to(policy.device)

    def _build_buffer(self) -> ReplayBuffer:
        capacity = max(self.settings.buffer_size // self.entry_size, self.entries.count)
        what = (
            f"the replay buffer of {self.policy.name!r}, for a buffer_size of {capacity * self.entry_size:,},"
        )
        buffer = ReplayBuffer(self.entries.of_rollout(), capacity, what, self.seeds)
        if self.settings.save_buffer:  # a checkpoint holds every process's buffer, and then the file's bytes
            copies = 2 * distributed.world_size()
            with room_for(
                f"unless save_buffer is false, saving {what}", copies * buffer.nbytes, torch.device("cpu")
            ):
                pass
        return buffer

    def update(self, progress: Progress) -> Tensor:
        """Store the rollout, and take its share of gradient steps. They are all 0 during the warm-up."""
        self.seeds.each(self.store)(self.entries.of_rollout(), self.acted_rows)
        total = self.experience.reward.new_zeros(*self.seeds.axis, len(self.statistics))
        warming_up = [self.warms_up(held) for held in self.buffer.size.view(-1).tolist()]
        if all(warming_up):
            return total
        for optimiser in self.optimiser, self.critic_optimiser:
            follow(optimiser.learning_rate, self.settings.learning_rate, progress)
        self.policy.model.train()
        with self.seeds.leaving_out(warming_up, [total, *self.policy.parameters(), *self.state().values()]):
            for _ in range(self.gradient_steps):
                total += self.graphed_gradient_step()
        self.policy.model.eval()
        return total / self.gradient_steps

    def warms_up(self, held: int) -> bool:
        """Whether so many entries are too few to learn from, and so are those of every other process."""
        held = distributed.largest(held, self.policy.device)
        return held * self.entry_size < self.settings.warmup_size and held < self.buffer.capacity

    @torch.no_grad()
    def store(self, entries: Mapping[str, Any], rows: Tensor) -> None:
        """Add a rollout's entries to the buffer, and show its rows to the normalisers."""
        experience, policy = self.experience, self.policy
        self.buffer.add(entries, kept=entries["earns"].flatten(1).any(1))

        earns, reward = (experience.earning & experience.learning).flatten(), experience.reward[1:].flatten()
        shown = rows_to_show(experience, rows)
        update_normalisers(experience, shown, earns[shown])
        if policy.config.normalise_values:
            policy.value_moments.update(reward[rows], earns[rows], policy.members.of(rows))
        if experience.critic_memory is not None:  # to where the next rollout begins
            batch = self.entries.as_rows(entries)
            _, memories = self.q_values(self.critics, self.inputs(batch), batch.action, batch.acts)
            last = slice(-len(experience.critic_memory), None)
            experience.critic_memory.copy_(_remembered(memories, batch)[last])

    def gradient_step(self) -> Tensor:
        """Step the critics, the actor and temperature, then the targets. Returns `Statistics`, stacked."""
        batch = self.seeds.each(self.replayed_batch)()
        value_loss = self.compiled_critic_loss(batch)
        grad_norm = self.critic_optimiser.step(value_loss)
        policy_loss, temperature_loss, entropy = self.compiled_actor_loss(batch)
        self.optimiser.step(policy_loss + temperature_loss)
        with torch.no_grad():
            self.move_targets([*self.target_critics.parameters()], [*self.critics.parameters()], 0)
            temperature = self.log_temperature.exp().view(*self.seeds.axis, -1).mean(-1)
            loss = value_loss + policy_loss
            statistics = Statistics(loss, value_loss, policy_loss, entropy, temperature, grad_norm)
            return torch.stack([*statistics], -1)

    def replayed_batch(self) -> Transitions:
        """The steps of one gradient step, drawn from the buffer."""
        count = math.ceil(self.settings.batch_size / self.entries.steps)
        return self.entries.as_rows(self.buffer.sample(count, self.policy.draws))

    def critic_loss(self, batch: Transitions) -> Tensor:
        """The mean of (Q(s, a) - y)² over the batch and both critics."""
        with torch.no_grad():
            targets = self.targets(batch)
        q_values, _ = self.q_values(self.critics, self.inputs(batch), batch.action, batch.acts)
        return _mean((q_values - targets[:, None]).square().mean(-1), batch.earns)

    def targets(self, batch: Transitions) -> Tensor:
        """y = r + γ [min Q̄(s', a') - α log π(a'|s')], with a' drawn from π and Q̄ the target critics."""
        after = Inputs(
            batch.next_obs, batch.agent, batch.next_state, whole_replicas=self.entries.whole_replicas
        )
        if batch.starts is not None:  # each s' is seen with the memory that its own s left
            before = self.inputs(batch)
            _, memory = self.policy.decide(before._replace(state=None), None, in_update=True)
            _, critic_memory = self.q_values(self.target_critics, before, batch.action, batch.acts)
            after = after._replace(
                memory=_remembered(memory, batch), critic_memory=_remembered(critic_memory, batch)
            )
        next_action, log_prob = self.sample(after)
        q_values, _ = self.q_values(self.target_critics, after, next_action, batch.acts_next)
        temperature = self.of_members(self.log_temperature, batch).exp()
        next_value = q_values.amin(-1) - temperature * log_prob.where(batch.acts_next, 0)
        return self.rewards(batch) + self.settings.gamma * next_value.where(batch.bootstraps, 0)

    def actor_loss(self, batch: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """The means of α log π(a|s) - min Q(s, a), of the temperature's loss, and of the entropy."""
        inputs = self.inputs(batch)
        action, log_prob = self.sample(inputs)
        q_values, _ = self.q_values(self.critics, inputs, action, batch.acts)
        log_temperature = self.of_members(self.log_temperature, batch)
        policy_loss = _mean(log_temperature.detach().exp() * log_prob - q_values.amin(-1), batch.acts)

        # The temperature falls while the entropy is above its target, and rises while it is below.
        entropy = -log_prob.detach()
        target_entropy = self.settings.target_entropy * self.policy.actions.num_continuous
        temperature_loss = _mean(log_temperature * (entropy - target_entropy), batch.acts)
        return policy_loss, temperature_loss, _mean(entropy, batch.acts)

    def sample(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """a ~ π(·|s), by the reparameterisation trick, and log π(a|s)."""
        distribution: Any = self.policy.decide(inputs._replace(state=None), None, in_update=True)[0]
        return distribution.rsample()

    def q_values(self, critics: Any, inputs: Inputs, action: Tensor, acts: Tensor) -> tuple[Tensor, Any]:
        """Both Q(s, a), (rows, 2), and the critics' memory after each row. a is 0 unless `acts`."""
        policy = self.policy
        action = action.where(acts[:, None], 0)
        parts = [action, acts[:, None].float()]
        if self.sees_joint_action:
            is_other = 1 - torch.eye(policy.agents, device=action.device)[..., None]
            joint_action = action.detach().reshape(-1, 1, policy.agents, action.shape[1])
            parts.append((joint_action * is_other).reshape(len(action), -1))
        inputs = inputs._replace(
            obs=policy.observation_normaliser(inputs.obs, policy.member_of(inputs)),
            state=None if inputs.state is None else policy.state_normaliser(inputs.state),
            memory=inputs.critic_memory,
            action=torch.cat(parts, -1),
        )
        with policy.precision():
            q_values, memories = critics.run("forward", inputs) if policy.members.axis else critics(inputs)
        return q_values.float(), memories

    def rewards(self, batch: Transitions) -> Tensor:
        """r, with today's weight on the shaped reward, over the root mean square of the run's rewards."""
        reward, moments = batch.reward, self.policy.value_moments
        if batch.shaped_reward is not None:
            reward = reward + self.experience.shaping_weight * batch.shaped_reward
        return reward / self.of_members(torch.hypot(moments.mean, moments.scale), batch)

    def inputs(self, batch: Transitions) -> Inputs:
        """s, as the networks take it."""
        starts = None if batch.starts is None else batch.starts.view(self.entries.steps, -1)
        memories, whole_replicas = (batch.memory, batch.critic_memory), self.entries.whole_replicas
        return Inputs(batch.obs, batch.agent, batch.state, *memories, starts, whole_replicas)

    def of_members(self, values: Tensor, batch: Transitions) -> Tensor:
        """A scalar as it is, or else the value of each row's member."""
        member = self.policy.members.of(batch.agent)
        return values if member is None else values.index_select(0, member)

    def state(self) -> dict[str, Tensor]:
        """The critics, their targets, the temperature, and both of Adam's states."""
        state = self.optimiser.state | {"log_temperature": self.log_temperature.data}
        state |= {f"critic_optimiser.{name}": part for name, part in self.critic_optimiser.state.items()}
        return (
            state
            | self.critics.state_dict(prefix="critics.")
            | self.target_critics.state_dict(prefix="targets.")
        )

    def replay_state(self) -> dict[str, Tensor]:
        """What the buffer holds, unless `save_buffer` is off."""
        return self.buffer.state() if self.settings.save_buffer else {}

    def restore_replay(self, stored: Mapping[str, Tensor]) -> None:
        """Fill the buffer as it was. Without a stored one, the run warms up again."""
        if stored:
            self.buffer.restore(stored)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return values.where(counted, 0).sum() / counted.sum().clamp(min=1)


def _remembered(memories: Tensor | None, batch: Transitions) -> Any:
    """The memory that each row hands on to the next step. The dead have none."""
    return None if memories is None else memories.float().where(batch.acts[:, None], 0)
