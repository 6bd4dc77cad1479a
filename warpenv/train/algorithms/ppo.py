"""Proximal policy optimisation (Schulman et al., 2017) of one group's policy, with A2C as a setting."""

import math

import torch
from torch import Tensor

from warpenv.train.algorithms.advantages import accumulate_backwards, return_terms
from warpenv.train.algorithms.optimiser import FlatAdam
from warpenv.train.collect.rollout import SKIPPING_PAYS_BELOW, Experience
from warpenv.train.execution import Execution
from warpenv.train.normalisers import VARIANCE_FLOOR, mean_and_variance
from warpenv.train.runs.config import GroupConfig, scheduled

STATISTICS = (
    "loss",
    "policy_loss",
    "value_loss",
    "entropy",
    "kl",
    "clip_fraction",
    "grad_norm",
    "explained_variance",
    "decision_share",
)
MIN_BLOCKS = 256  # a minibatch is drawn from at least this many separate places
MOMENT_ROWS = 4096  # rows of a rollout that update the normalisers
MIN_PADDED_ROWS = 1024  # of a minibatch: a GPU is no quicker on fewer


class Learner:
    """Improves a policy from its group's `Experience`: choose rows, estimate returns, descend the loss."""

    def __init__(self, experience: Experience, config: GroupConfig, execution: Execution) -> None:
        self.experience, self.policy, self.config = experience, experience.policy, config
        self.execution = execution
        # One step from the policy that acted has a ratio of 1, where PPO's gradient is A2C's.
        self.epochs, self.minibatches = (
            (config.epochs, config.minibatches) if config.algorithm == "ppo" else (1, 1)
        )
        self.optimiser = FlatAdam(self.policy.parameters(), config.max_grad_norm, execution.speed.fused_adam)
        self.entropy_weight = self.optimiser.weights.new_zeros(())

        times, envs, agents = experience.alive.shape
        self.width, self.size = envs * agents, (times - 1) * envs * agents  # rows of a step, of a rollout
        if self.minibatches > self.size:
            raise ValueError(
                f"{self.size} samples of {self.policy.name!r} cannot make {self.minibatches} minibatches"
            )
        device = experience.alive.device
        self.last_rows = torch.arange(self.size, self.size + self.width, device=device)
        self.all_rows = self._whole_minibatches(torch.arange(self.size, device=device))
        # A rollout may end on a forced step, so the critic learns some: the first row's, and a lattice.
        t, replica = torch.arange(times, device=device).view(-1, 1, 1), torch.arange(envs, device=device)
        self.anchors = (t == 0) | ((t + replica[:, None]) % config.forced_critic_stride == 0)
        self.before_last = t < times - 1

        self.may_skip = execution.speed.skip_forced and experience.may_be_forced
        self._value = execution.compiled(self.value, self.may_skip)
        self._loss = execution.compiled(self.loss, self.may_skip)
        self._counted = execution.compiled(self.counted)
        self._return_terms = execution.compiled(self.return_terms)
        self._samples = execution.compiled(self.samples)
        self._learn = execution.graphed(self.learn)

    def update(self, progress: float) -> Tensor:
        """Learn from the rollout in storage, and return the values of `STATISTICS`."""
        self.optimiser.learning_rate.fill_(scheduled(self.config.learning_rate, progress))
        self.entropy_weight.fill_(scheduled(self.config.entropy_weight, progress))
        return self._learn(*self.choose_rows())

    def counted(self) -> tuple[Tensor, Tensor]:
        """Where the actor learns, and where the critic does."""
        experience = self.experience
        decides = experience.decides()
        valued = decides | (self.anchors & experience.alive & experience.learning)
        return decides & self.before_last, valued & self.before_last

    @torch.no_grad()
    def choose_rows(self) -> tuple[Tensor | None, Tensor]:
        """The rows to learn from (None for all of them), and the rows where a time limit cut an episode."""
        # The last row of the storage has no weight in the loss, so it can pad the others.
        rows, agents = None, self.policy.agents
        if self.may_skip:
            rows = self._counted()[1].view(-1).nonzero().squeeze(1)
            rows = self.execution.padded(rows, self.minibatches * MIN_PADDED_ROWS, filler=self.size)
            rows = self._whole_minibatches(rows) if len(rows) <= SKIPPING_PAYS_BELOW * self.size else None
        cut = self.experience.storage.truncated.view(-1).nonzero()
        cut = cut * agents + torch.arange(agents, device=cut.device) if agents > 1 else cut
        return rows, self.execution.padded(cut.view(-1), self.width, filler=0)

    def _whole_minibatches(self, rows: Tensor) -> Tensor:
        missing = -len(rows) % self.minibatches if len(rows) else self.minibatches
        return torch.nn.functional.pad(rows, (0, missing), value=self.size)

    def learn(self, rows: Tensor | None, cut: Tensor) -> Tensor:
        """The whole update. Every shape follows from those of the arguments, so it can be one CUDA graph."""
        rows = self.all_rows if rows is None else rows
        with torch.no_grad():
            actor_counts, critic_counts = self._counted()
            values, returns = self.returns(rows, cut, actor_counts)
            # What the normalisers learn from is drawn afresh, which keeps their cost apart from the batch's.
            seen = rows[torch.randint(len(rows), (min(len(rows), MOMENT_ROWS),), device=rows.device)]
            seen_counts = critic_counts.view(-1)[seen]
            if self.config.normalise_values:
                self.policy.value_moments.update(returns.view(-1)[seen], seen_counts)
            samples, summary = self._samples(values, returns, actor_counts, critic_counts)

        self.policy.model.train()
        terms, norms = [], []
        for _ in range(self.epochs):
            for minibatch in self.shuffled(rows):
                loss, minibatch_terms = self._loss(minibatch, samples)
                norms.append(self.optimiser.step(loss))
                terms.append(minibatch_terms)
        self.policy.model.eval()

        # Only now, so that the update saw the observations just as the rollout did.
        if self.config.normalise_observations:
            inputs = self.experience.inputs(seen)
            self.policy.observation_normaliser.update(inputs.obs, seen_counts)
            self.policy.state_normaliser.update(inputs.state, seen_counts)
        return torch.cat([torch.stack(terms).mean(0), torch.stack(norms).mean(0, keepdim=True), summary])

    def value(self, rows: Tensor, final: bool = False) -> Tensor:
        return self.policy.value(self.experience.inputs(rows, final))

    def returns(self, rows: Tensor, cut: Tensor, decides: Tensor) -> tuple[Tensor, Tensor]:
        """The critic's values and the λ-returns, each (steps + 1, envs, agents); right at `rows`."""
        values, final_values = (
            torch.zeros_like(self.experience.reward),
            torch.zeros_like(self.experience.reward),
        )
        for chunk in (*rows.view(self.minibatches, -1), self.last_rows):
            values.view(-1).scatter_(0, chunk, self._value(chunk))
        for chunk in cut.split(self.width) if len(cut) else ():
            final_values.view(-1).scatter_(0, chunk, self._value(chunk, True))
        returns = accumulate_backwards(*self._return_terms(values, final_values, decides))
        return values, torch.cat([returns, values[-1:]])

    def return_terms(self, values: Tensor, final_values: Tensor, decides: Tensor) -> tuple[Tensor, Tensor]:
        experience = self.experience
        return return_terms(
            experience.reward[1:],
            values[1:],
            final_values[1:],
            decides[1:],
            experience.agent_terminated[1:] | experience.storage.terminated[1:, :, None],
            experience.storage.truncated[1:, :, None],
            self.config.gamma,
            self.config.gae_lambda,
        )

    def samples(
        self, values: Tensor, returns: Tensor, actor_counts: Tensor, critic_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What the loss needs of each row, side by side for one gather, and the rollout's statistics."""
        decisions = actor_counts.sum()
        actor_weight = actor_counts / decisions.clamp(min=1)
        critic_weight = critic_counts / critic_counts.sum().clamp(min=1)
        errors = torch.where(critic_counts, returns - values, 0)
        returns = torch.where(critic_counts, returns, 0)
        unexplained = mean_and_variance(errors, critic_weight)[1]
        explained = 1 - unexplained / (mean_and_variance(returns, critic_weight)[1] + VARIANCE_FLOOR)
        advantages = errors
        if self.config.normalise_advantages:
            mean, variance = mean_and_variance(errors, actor_weight)
            advantages = (errors - mean) * (variance + VARIANCE_FLOOR).rsqrt()
        targets = self.policy.value_moments(returns)
        columns = [self.experience.log_prob, advantages, targets, actor_weight, critic_weight]
        return torch.stack(columns, -1).flatten(0, 2), torch.stack([explained, decisions / self.size])

    def shuffled(self, rows: Tensor) -> Tensor:
        """(minibatches, rows). A large batch moves in blocks, which are quicker to sort and to gather."""
        if self.minibatches == 1:
            return rows[None]
        length = len(rows) // self.minibatches
        block = math.gcd(
            length, self.execution.speed.shuffle_block, 1 << (length // MIN_BLOCKS // 2).bit_length()
        )
        blocks = rows.view(-1, block)
        # A sort of random keys is certain to be capturable; on a CPU it is the slower way.
        order = (
            torch.rand(len(blocks), device=rows.device).argsort()
            if rows.is_cuda
            else torch.randperm(len(blocks))
        )
        return blocks.index_select(0, order).view(self.minibatches, length)

    def loss(self, rows: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of a minibatch, and the first six of `STATISTICS`."""
        old_log_prob, advantage, target, actor_weight, critic_weight = samples.index_select(0, rows).unbind(1)
        mask, action = self.experience.choices(rows)
        distribution, value = self.policy(self.experience.inputs(rows), mask)
        # The weights sum to 1 over the rollout, and are 0 for dead agents and forced steps.
        actor_weight, critic_weight = actor_weight * self.minibatches, critic_weight * self.minibatches

        log_ratio = torch.where(actor_weight > 0, distribution.log_prob(action) - old_log_prob, 0)
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.config.clip, 1 + self.config.clip)
        policy_loss = -(actor_weight * torch.minimum(ratio * advantage, clipped * advantage)).sum()
        value_loss = (critic_weight * (value - target).square()).sum()
        loss = policy_loss + self.config.value_weight * value_loss
        rewards_entropy = any(self.config.entropy_weight)
        with torch.set_grad_enabled(rewards_entropy):
            entropy = (actor_weight * distribution.entropy()).sum()
        if rewards_entropy:
            loss = loss - self.entropy_weight * entropy

        with torch.no_grad():
            kl = (actor_weight * (ratio - 1 - log_ratio)).sum()
            clip_fraction = (actor_weight * (ratio != clipped)).sum()
            terms = torch.stack([loss, policy_loss, value_loss, entropy, kl, clip_fraction])
        return loss, terms
