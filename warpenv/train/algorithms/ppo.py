"""Proximal policy optimisation (Schulman et al., 2017) with generalised advantage estimation (2016).

A step is forced when the mask leaves one choice on each branch. It has no policy gradient, so the update
leaves it out, and its reward and discount go to the decision before it.

A policy with memory is trained on whole sequences, forced steps included, from the memory that it had when
the rollout began. With several members, the loss is the sum of what each would have alone.
"""

from typing import NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from warpenv.train.algorithms.algorithm import AlgorithmSettings, Fraction, Progress, Schedule, follow
from warpenv.train.algorithms.normalising import rows_to_show, update_normalisers
from warpenv.train.algorithms.on_rollouts import RolloutAlgorithm
from warpenv.train.algorithms.optimiser import FlatAdam
from warpenv.train.algorithms.scan import discounted_sums
from warpenv.train.collect.experience import Experience
from warpenv.train.collect.packing import Batch
from warpenv.train.collect.rows import take
from warpenv.train.execution import Execution
from warpenv.train.normalisers import VARIANCE_FLOOR, mean_and_variance


class PPOSettings(AlgorithmSettings):
    """The settings of PPO and A2C."""

    epochs: PositiveInt = 4
    minibatches: PositiveInt = 4
    clip: PositiveFloat = 0.2  # ε
    gamma: Fraction = 0.99  # the discount, applied at each step of the simulator
    gae_lambda: Fraction = 0.95  # applied at each decision, and not at forced steps
    learning_rate: Schedule = (1e-3,)
    entropy_weight: Schedule = (0.0,)
    value_weight: NonNegativeFloat = 0.5
    max_grad_norm: PositiveFloat = 0.5
    normalise_advantages: bool = True
    forced_critic_stride: PositiveInt = 16  # the critic is also trained on every n-th forced step


class Sample(NamedTuple):
    """What the loss needs of a row besides the experience. These are the columns of the training table."""

    old_log_prob: Tensor
    advantage: Tensor
    value_target: Tensor
    actor_weight: Tensor  # 0 where the actor is not trained; it sums to 1 over each member's rows
    critic_weight: Tensor  # the same for the critic


class LossStatistics(NamedTuple):
    """Of one minibatch. An update reports their means, over the minibatches and the members."""

    loss: Tensor
    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    kl: Tensor
    clip_fraction: Tensor


class RolloutStatistics(NamedTuple):
    """Of the whole rollout, before it is learned from."""

    explained_variance: Tensor
    decision_share: Tensor


class PPO(RolloutAlgorithm):
    """Estimates advantages over the rollout, then descends the clipped objective for a few epochs."""

    Settings = PPOSettings
    settings: PPOSettings
    statistics = (*LossStatistics._fields, "grad_norm", *RolloutStatistics._fields)
    seed_settings = ("learning_rate", "entropy_weight", "clip", "gamma", "gae_lambda", "value_weight")

    def __init__(self, experience: Experience, settings: PPOSettings, execution: Execution) -> None:
        super().__init__(experience, settings, execution, experience.policy.config.central_critic)
        self.members, seeds, fused = self.policy.members, self.seeds, execution.speed.fused_adam
        self.optimiser = FlatAdam(
            self.policy.parameters(), settings.max_grad_norm, fused, self.members.count, seeds
        )
        self.entropy_weight = self.optimiser.weights.new_zeros(seeds.axis)
        self.has_entropy_bonus = bool(seeds.axis) or any(settings.entropy_weight)
        seeds.own(self, "entropy_weight")

        # Each of these is the method that it is given, compiled or captured where the settings ask for that.
        self.graphed_learn = execution.graphed(self.learn)
        self.graphed_descend = self.cpu_graphed(self.descend)
        self.compiled_td_errors = execution.compiled(self.td_errors)
        self.compiled_training_table = execution.compiled(seeds.each(self.training_table))
        self.compiled_loss = execution.compiled(seeds.each(self.loss, shared_from=1), self.may_skip)

    def update(self, progress: Progress) -> Tensor:
        """Move the schedules on, pick the rows, and `learn` from them."""
        follow(self.optimiser.learning_rate, self.settings.learning_rate, progress)
        follow(self.entropy_weight, self.settings.entropy_weight, progress)
        return self.on_rows_that_count(self.graphed_learn)

    def learn(self, rows: Tensor | None, truncated_rows: Tensor) -> Tensor:
        """The whole update. Every shape follows from those of the arguments, so it can be one CUDA graph."""
        policy, experience, each_seed = self.policy, self.experience, self.seeds.each
        rows = self.sampler.all_rows if rows is None else rows
        with torch.no_grad():
            trains_actor, trains_critic = self.compiled_training_masks()
            advantages, returns = self.advantages(rows, truncated_rows, trains_actor)
            shown = each_seed(rows_to_show)(experience, rows)
            shown_counts = trains_critic.view(-1)[shown]
            if policy.config.normalise_values:
                each_seed(self.update_value_moments)(returns.view(-1)[shown], shown, shown_counts)
            columns = experience.log_prob, advantages, returns, trains_actor, trains_critic
            table, rollout_statistics = self.compiled_training_table(*map(experience.by_seed, columns))
            table = experience.by_row(table)

        policy.model.train()
        loss_statistics, grad_norms = [], []
        for _ in range(self.settings.epochs):
            for minibatch in self.epoch(rows):
                statistics, grad_norm = self.graphed_descend(minibatch, table)
                loss_statistics.append(statistics)
                grad_norms.append(grad_norm)
        policy.model.eval()

        # Only now, so that the update saw the observations just as the rollout did.
        each_seed(update_normalisers)(experience, shown, shown_counts)
        mean_grad_norm = torch.stack(grad_norms).mean(0)[..., None]
        return torch.cat([torch.stack(loss_statistics).mean(0), mean_grad_norm, rollout_statistics], -1)

    def update_value_moments(self, returns: Tensor, rows: Tensor, counted: Tensor) -> None:
        """Add the returns at `rows` to the moments that standardise the critic's targets."""
        self.policy.value_moments.update(returns, counted, self.members.of(rows))

    def descend(self, rows: Batch, table: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step down a minibatch's loss. Returns its `LossStatistics` and the gradient's norm."""
        loss, statistics = self.compiled_loss(rows, table)
        return statistics, self.optimiser.step(loss)

    def advantages(self, rows: Tensor, truncated_rows: Tensor, decides: Tensor) -> tuple[Tensor, Tensor]:
        """The advantages, A(t) = δ(t) + γ λ A(t + 1), and the λ-returns. They are right at `rows`."""
        values, final_values = self.values(rows, truncated_rows)
        td_errors, discounts = self.compiled_td_errors(values, final_values, decides)
        advantages = discounted_sums(td_errors, discounts)
        advantages = torch.cat([advantages, torch.zeros_like(advantages[:1])])  # nobody acts at the last time
        return advantages, advantages + values

    def td_errors(self, values: Tensor, final_values: Tensor, decides: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's δ = r + γ V(s') - V(s), and its discount γ λ. Both are (steps, envs, agents)."""
        experience, envs = self.experience, values.shape[1]
        gamma = self.seeds.by_replica(self.settings.gamma, envs)
        reward = experience.reward[1:]
        terminated = experience.agent_terminated[1:] | experience.storage.terminated[1:, :, None]
        truncated = experience.storage.truncated[1:, :, None]

        # After a time limit, bootstrap from the episode's final state. After a termination, do not.
        next_value = torch.where(truncated, final_values[1:], values[1:])
        next_value = torch.where(terminated, 0.0, next_value)
        td_error = reward + gamma * next_value - values[:-1]

        gae_lambda = torch.where(decides[1:], self.seeds.by_replica(self.settings.gae_lambda, envs), 1.0)
        return td_error, torch.where(terminated | truncated, 0.0, gamma * gae_lambda)

    def value(
        self, rows: Batch, final: bool = False, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """V(s) at `rows`, and the critic's memory after them.

        With `final`, it is of the states in which episodes ended there, reached with this `memory`.
        """
        inputs = self.inputs(rows, final)
        if final:
            inputs = inputs._replace(memory=memory, critic_memory=memory)
        return self.policy.value_and_memory(inputs)

    def training_table(
        self,
        log_prob: Tensor,
        advantages: Tensor,
        returns: Tensor,
        trains_actor: Tensor,
        trains_critic: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Each row's `Sample`, as a table that one gather reads, and the `RolloutStatistics`, stacked."""
        # These are (turns, members, run), so that each member's sums are over its own rows.
        log_prob, advantages, returns, trains_actor, trains_critic = map(
            self.members.by_turn, (log_prob, advantages, returns, trains_actor, trains_critic)
        )
        own_rows = (0, 2)
        actor_weight = trains_actor / trains_actor.sum(own_rows, keepdim=True).clamp(min=1)
        critic_weight = trains_critic / trains_critic.sum(own_rows, keepdim=True).clamp(min=1)
        advantages = torch.where(trains_critic, advantages, 0)
        returns = torch.where(trains_critic, returns, 0)

        _, unexplained = mean_and_variance(advantages, critic_weight, own_rows)
        _, return_variance = mean_and_variance(returns, critic_weight, own_rows)
        explained_variance = (1 - unexplained / (return_variance + VARIANCE_FLOOR)).mean()

        if self.settings.normalise_advantages:
            mean, variance = mean_and_variance(advantages, actor_weight, own_rows)
            advantages = (advantages - mean) * (variance + VARIANCE_FLOOR).rsqrt()
        member = torch.arange(self.members.count, device=returns.device)[:, None]
        value_targets = self.policy.value_moments(returns, member)
        samples = Sample(log_prob, advantages, value_targets, actor_weight, critic_weight)
        statistics = RolloutStatistics(explained_variance, trains_actor.sum() / self.sampler.size)
        return torch.stack([*samples], -1).flatten(0, 2), torch.stack([*statistics])

    def loss(self, rows: Batch, table: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of a minibatch of rows or of sequences, and its `LossStatistics`, stacked."""
        settings = self.settings
        sample = Sample(*take(table, rows.flatten()).unbind(1))
        # Each weight sums to 1 over the rollout, so these weighted sums are means over the minibatch.
        actor_weight = sample.actor_weight * settings.minibatches
        critic_weight = sample.critic_weight * settings.minibatches
        mask, action = self.experience.choices(rows)
        distribution, value = self.policy(self.inputs(rows), mask)

        # The clipped surrogate objective: min(r A, clip(r, 1 - ε, 1 + ε) A), with r = π(a|s) / π_old(a|s).
        log_ratio = torch.where(actor_weight > 0, distribution.log_prob(action) - sample.old_log_prob, 0)
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        surrogate = torch.minimum(ratio * sample.advantage, clipped_ratio * sample.advantage)
        policy_loss = -(actor_weight * surrogate).sum()

        value_loss = (critic_weight * (value - sample.value_target).square()).sum()
        loss = policy_loss + settings.value_weight * value_loss

        with torch.set_grad_enabled(self.has_entropy_bonus):
            entropy = (actor_weight * distribution.entropy()).sum()
        if self.has_entropy_bonus:
            loss = loss - self.entropy_weight * entropy

        with torch.no_grad():
            kl = (actor_weight * (ratio - 1 - log_ratio)).sum()  # an estimate that is never negative
            clip_fraction = (actor_weight * (ratio != clipped_ratio)).sum()
            statistics = LossStatistics(loss, policy_loss, value_loss, entropy, kl, clip_fraction)
            return loss, torch.stack([*statistics]) / self.members.count

    def training_masks(self) -> tuple[Tensor, Tensor]:
        """Where the actor is trained, and where the critic is. Neither is at the last time."""
        experience = self.experience
        decides = experience.decides()
        sampled = self.critic_sample & experience.earning & experience.learning
        return decides & self.before_last, (decides | sampled) & self.before_last

    def state(self) -> dict[str, Tensor]:
        """Adam's step count and moments."""
        return self.optimiser.state


class A2C(PPO):
    """One step on the whole rollout. The ratio is then 1, and PPO's gradient is the plain one."""

    seed_settings = PPO.seed_settings

    def __init__(self, experience: Experience, settings: PPOSettings, execution: Execution) -> None:
        super().__init__(experience, settings.model_copy(update={"epochs": 1, "minibatches": 1}), execution)
