"""Parallelised Q-learning, PQN (Gallici et al., 2025), alone or with a mixer over a team's Q-values.

Many replicas take the place of a replay buffer, and layer norm that of a target network. Each rollout is
played ε-greedily, and the Q-values of its actions are regressed on Peng's Q(λ) returns.

A step is forced when the mask leaves one choice on each branch. No exploring happens there, so the return
passes through it whole.
"""

from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from warpenv.train.algorithms.algorithm import AlgorithmSettings, Fraction, Progress, Schedule, follow
from warpenv.train.algorithms.normalising import rows_to_show, update_normalisers
from warpenv.train.algorithms.on_rollouts import RolloutAlgorithm
from warpenv.train.algorithms.optimiser import FlatAdam
from warpenv.train.algorithms.scan import discounted_sums
from warpenv.train.collect.experience import Experience
from warpenv.train.collect.finite import survived
from warpenv.train.collect.packing import Batch, Packed, pack, unpack
from warpenv.train.collect.rows import as_rows, take
from warpenv.train.execution import Execution
from warpenv.train.heads import ActionValues
from warpenv.train.mixers import QMIX, VDN
from warpenv.train.networks import NetworkConfig, Width


def _probabilities(schedule: Schedule) -> Schedule:
    if max(schedule) > 1:
        raise ValueError("a probability is at most 1")
    return schedule


class PQNSettings(AlgorithmSettings):
    """The settings of PQN."""

    mixer: Literal["none", "vdn", "qmix"] = "none"
    mixer_width: Width = 32  # of QMIX's hidden layer
    epochs: PositiveInt = 4
    minibatches: PositiveInt = 8
    gamma: Fraction = 0.99  # the discount, applied at each step of the simulator
    q_lambda: Fraction = 0.85  # applied at each decision, and not at forced steps
    epsilon: Annotated[Schedule, AfterValidator(_probabilities)] = (1.0, 0.02)
    epsilon_decay: Annotated[float, Field(gt=0, le=1)] = 0.5  # the share of the run that `epsilon` spans
    learning_rate: Schedule = (3e-3, 0.0)
    max_grad_norm: PositiveFloat = 10.0
    forced_critic_stride: PositiveInt = 16  # Q-values are also trained on every n-th forced step


class Statistics(NamedTuple):
    """What an update reports. The first two are means over its minibatches."""

    loss: Tensor
    grad_norm: Tensor
    q_value: Tensor  # the mean of max Q(s, a) over the rollout, in the units of the reward
    epsilon: Tensor
    decision_share: Tensor  # of the samples


class PQN(RolloutAlgorithm):
    """Computes the λ-returns of a rollout, then descends the squared error of Q(s, a) for a few epochs.

    With a mixer, a replica's learning agents are one team, and each one's row holds the team's value, reward
    and flags. Raises ValueError for a group that has continuous actions.
    """

    Settings = PQNSettings
    settings: PQNSettings
    statistics = Statistics._fields
    head = "q_values"
    network_defaults = {"layer_norm": True, "activation": "relu"}  # noqa: RUF012
    unused_network_settings = ("shared_trunk", "central_critic", "initial_std")
    seed_settings = ("learning_rate", "gamma", "q_lambda", "epsilon", "epsilon_decay")

    @classmethod
    def network(cls, config: NetworkConfig, settings: PQNSettings) -> NetworkConfig:
        """QMIX is a central critic: it reads the state."""
        sees_state = settings.mixer == "qmix"
        return super().network(config, settings).model_copy(update={"central_critic": sees_state})

    def __init__(self, experience: Experience, settings: PQNSettings, execution: Execution) -> None:
        policy = experience.policy
        if policy.actions.num_continuous:
            raise ValueError(
                f"`algorithm: pqn` needs discrete actions alone, and the group {policy.name!r} has "
                "continuous ones: use `sac` if all are continuous, or `ppo`"
            )
        super().__init__(experience, settings, execution, whole_replicas=settings.mixer != "none")
        seeds = self.seeds
        self.mixer = None if settings.mixer == "none" else seeds.built(lambda _: self._build_mixer())
        # A dead agent observes nothing. What its team, or it, will still earn is one learned number.
        self.value_of_dead = nn.Parameter(experience.reward.new_zeros(*seeds.axis, policy.agents))
        self.own_weights = {"value_of_dead": self.value_of_dead}
        if self.mixer is not None:
            self.own_weights |= dict(self.mixer.named_parameters("mixer"))
        self.optimiser = FlatAdam(
            [*policy.parameters(), *self.own_weights.values()],
            settings.max_grad_norm,
            execution.speed.fused_adam,
            members=policy.members.count if self.mixer is None else 1,  # a team has one loss
            seeds=seeds,
        )
        self.epsilon = experience.reward.new_ones(seeds.axis)
        seeds.own(self, "value_of_dead", "epsilon")

        # Each of these is the method that it is given, compiled or captured where the settings ask for that.
        self.graphed_learn = execution.graphed(self.learn)
        self.graphed_descend = self.cpu_graphed(self.descend)
        self.compiled_loss = execution.compiled(seeds.each(self.loss, shared_from=1), self.may_skip)

    def _build_mixer(self) -> nn.Module:
        policy, settings = self.policy, self.settings
        if settings.mixer == "vdn":
            return VDN()
        if policy.state_schema is None:
            raise ValueError(
                f"`mixer: qmix` needs the state, which the loaded policy of {policy.name!r} lacks"
            )
        return QMIX(policy.state_schema, policy.agents, settings.mixer_width).to(policy.device)

    def check_self_play(self) -> None:
        """Raise ValueError under a mixer."""
        if self.mixer is not None:
            raise ValueError(
                f"`mixer: {self.settings.mixer}` makes the agents of {self.policy.name!r} one team, and "
                "under self_play they compete: set `mixer: none`"
            )

    def before_rollout(self, progress: Progress) -> None:
        """Move ε on."""
        follow(self.epsilon, self.settings.epsilon, progress / self.settings.epsilon_decay)

    def behaviour(self, distribution: ActionValues) -> ActionValues:
        """The ε-greedy policy."""
        return distribution.epsilon_greedy(self.epsilon)

    def update(self, progress: Progress) -> Tensor:
        """Move the learning rate on, pick the rows, and `learn` from them."""
        follow(self.optimiser.learning_rate, self.settings.learning_rate, progress)
        return self.on_rows_that_count(self.graphed_learn)

    def learn(self, rows: Tensor | None, truncated_rows: Tensor) -> Tensor:
        """The whole update. Every shape follows from those of the arguments, so it can be one CUDA graph."""
        policy, experience, each_seed = self.policy, self.experience, self.seeds.each
        rows = self.sampler.all_rows if rows is None else rows
        with torch.no_grad():
            decides, trained = self.compiled_training_masks()
            values, final_values = self.values(rows, truncated_rows)
            returns = self.lambda_returns(values, final_values, decides).where(trained, 0).view(-1)

            shown = each_seed(rows_to_show)(experience, rows)
            shown_counts = trained.view(-1)[shown]
            if policy.config.normalise_values:
                each_seed(self.update_value_moments)(returns[shown], shown, shown_counts)
            columns = map(experience.by_seed, (returns, values, trained))
            targets, weights, q_value = each_seed(self.targets_and_weights)(*columns)
            targets, weights = experience.by_row(targets), experience.by_row(weights)

        policy.model.train()
        losses, grad_norms = [], []
        for _ in range(self.settings.epochs):
            for minibatch in self.epoch(rows):
                loss, grad_norm = self.graphed_descend(minibatch, targets, weights)
                losses.append(loss)
                grad_norms.append(grad_norm)
        policy.model.eval()

        # Only now, so that the update saw the observations just as the rollout did.
        each_seed(update_normalisers)(experience, shown, shown_counts)
        loss, grad_norm = torch.stack(losses).mean(0), torch.stack(grad_norms).mean(0)
        decision_share = self.seeds.totals(experience.decides() & self.before_last) / experience.size
        return torch.stack([*Statistics(loss, grad_norm, q_value, self.epsilon, decision_share)], -1)

    def targets_and_weights(self, returns: Tensor, values: Tensor, trained: Tensor) -> tuple[Tensor, ...]:
        """Each row's return in normalised units and its weight in the loss, and the mean of the values."""
        every_row = torch.arange(len(returns), device=returns.device)
        targets = self.policy.value_moments(returns, self.policy.members.of(every_row))
        weights = trained / trained.sum().clamp(min=1)
        return targets, weights, (weights * values).sum()

    def lambda_returns(self, values: Tensor, final_values: Tensor, decides: Tensor) -> Tensor:
        """R(t) = r + γ [λ R(t + 1) + (1 - λ) max Q(s', a')], given those maxima. It is 0 at the last time."""
        experience, envs = self.experience, values.shape[1]
        gamma = self.seeds.by_replica(self.settings.gamma, envs)
        reward = experience.reward[1:]
        terminated = experience.storage.terminated[1:, :, None]
        truncated = experience.storage.truncated[1:, :, None]
        if self.mixer is None:
            terminated = terminated | experience.agent_terminated[1:]
        else:  # a team earns its agents' mean reward, and outlives any of them
            team_size = experience.learning.sum(-1, keepdim=True).clamp(min=1)
            reward = (reward * experience.learning).sum(-1, keepdim=True) / team_size

        # Where a time limit or the rollout's end leaves no R(t + 1), the maximum alone is bootstrapped.
        q_lambda = torch.where(decides[1:], self.seeds.by_replica(self.settings.q_lambda, envs), 1.0)
        q_lambda = q_lambda.where(self.before_last[1:] & ~truncated, 0.0)
        next_value = torch.where(truncated, final_values[1:], values[1:])
        bootstrapped = torch.where(terminated, 0.0, gamma * (1 - q_lambda) * next_value)
        returns = discounted_sums(reward + bootstrapped, torch.where(terminated, 0.0, gamma * q_lambda))
        return torch.cat([returns, torch.zeros_like(returns[:1])])

    def descend(self, rows: Batch, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step down a minibatch's loss. Returns that loss and the gradient's norm."""
        assert isinstance(rows, Tensor)  # see `batch_of`
        loss = self.compiled_loss(rows, targets, weights)
        return loss.detach(), self.optimiser.step(loss)

    def loss(self, rows: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The mean of (Q(s, a) - R)² over a minibatch of rows or of sequences, in normalised units."""
        flat = rows.flatten()
        own_values, _ = self.agent_values(rows, best=False)
        # Padding has no weight, and its action may be a forbidden one, whose Q-value is no number to use.
        weight = weights[flat] * self.settings.minibatches
        acted = self.experience.alive.view(-1)[flat] & (weight > 0)
        return (weight * (self.mixed(own_values, flat, acted) - targets[flat]).square()).sum()

    def value(
        self, rows: Batch, final: bool = False, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """max Q(s, a) over the allowed actions at `rows`, in the reward's units, and the memory after them.

        With `final`, it is of the states in which episodes ended there, reached with this `memory`.
        """
        assert isinstance(rows, Tensor)  # see `batch_of`
        policy, flat = self.policy, rows.flatten()
        own_values, next_memory = self.agent_values(rows, best=True, final=final, memory=memory)
        alive = survived(self.experience.storage, policy.name) if final else self.experience.alive
        best = self.mixed(own_values, flat, alive.view(-1)[flat], final)
        return policy.value_moments.restore(best, policy.members.of(flat)), next_memory

    def agent_values(
        self, rows: Tensor, best: bool, final: bool = False, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Each agent's own Q-value: of the action that it took, or of its `best`, with its memory after."""
        experience = self.experience
        batch: Batch = rows
        if self.packs and not final:
            counted = experience.alive & experience.learning
            batch = pack(rows, experience.starts().view(-1)[rows], counted.view(-1)[rows])
        inputs = experience.inputs(batch, final, self.network_takes_whole_replicas(), with_state=False)
        mask, action = experience.choices(batch)
        if final:
            inputs = inputs._replace(memory=memory)
            if mask is not None:
                mask = take(as_rows(experience.storage.final_action_mask[self.policy.name], 3), rows)

        q_values, memory = self.policy.decide(inputs, mask, in_update=True)
        assert isinstance(q_values, ActionValues)
        values, memory = (q_values.best_value(), memory) if best else (q_values.value_of(action), None)
        if isinstance(batch, Packed):
            return unpack(values, batch, rows), None if memory is None else unpack(memory, batch, rows)
        return values, memory

    def mixed(self, values: Tensor, rows: Tensor, alive: Tensor, final: bool = False) -> Tensor:
        """From each agent's own Q-value to the one that is trained: that of its team, under a mixer."""
        experience, agents = self.experience, self.policy.agents
        if self.policy.group.mortal:
            values = values.where(alive, self.value_of_dead.index_select(0, rows % agents))
        else:
            values = values.where(alive, 0)
        if self.mixer is None:
            return values
        in_team = experience.learning.view(-1)[rows % experience.learning.numel()]
        state = None
        if self.settings.mixer == "qmix":
            state = self.policy.state_normaliser(experience.states(rows[::agents], final))
        team_values = self.mixer(values.where(in_team, 0).view(-1, agents), state)
        return team_values[:, None].expand(-1, agents).flatten()

    def update_value_moments(self, returns: Tensor, rows: Tensor, counted: Tensor) -> None:
        """Add the returns at `rows` to the moments that standardise the targets."""
        members = self.policy.members
        member = members.of(rows)
        if self.mixer is not None and member is not None:  # the networks of a team must share their units
            member = torch.arange(members.count, device=rows.device).repeat_interleave(len(rows))
            returns, counted = returns.repeat(members.count), counted.repeat(members.count)
        self.policy.value_moments.update(returns, counted, member)

    def training_masks(self) -> tuple[Tensor, Tensor]:
        """Where there is a choice, and where Q-values are trained, which adds a sample of forced steps."""
        experience = self.experience
        decides, earning = experience.decides(), experience.earning & experience.learning
        if self.mixer is not None:
            decides = decides.any(-1, keepdim=True).expand_as(decides)
            earning = experience.learning.any(-1, keepdim=True)
        trained = decides | (self.critic_sample & earning)
        return decides & self.before_last, trained & self.before_last

    def network_takes_whole_replicas(self) -> bool:
        """A mixer needs them, but the network only if each agent has its own."""
        return self.policy.members.count > 1

    def batch_of(self, sequences: Tensor) -> Tensor:
        """Sequences stay whole for the mixer and the values of the dead. `agent_values` packs them."""
        return sequences

    def state(self) -> dict[str, Tensor]:
        """Adam's step count and moments, the mixer's weights, and the values of the dead."""
        return self.optimiser.state | {name: weight.data for name, weight in self.own_weights.items()}
