"""What PPO and PQN share: which rows of a rollout an update visits, in what batches, and their values."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from warpenv.train.algorithms.algorithm import Algorithm
from warpenv.train.collect.experience import Experience
from warpenv.train.collect.packing import Batch, pack
from warpenv.train.collect.samplers import RowSampler, SequenceSampler, runs_of_rows
from warpenv.train.execution import Execution, Function
from warpenv.train.networks import Inputs

# Of the rows, once padded. Two players who take turns need a little over half, with the forced steps' sample.
MOST_PICKED_SHARE = 5 / 8
MIN_PADDED_ROWS = 1024  # of a minibatch: a GPU is no quicker on fewer
PACKING_PAYS_FROM = 1 << 18  # values of memory in a minibatch; on fewer, a CPU graph saves more


class RolloutAlgorithm(Algorithm):
    """Learns from the latest rollout alone, in minibatches of rows or, with memory, of whole sequences.

    Tensors over the rollout are (steps + 1, envs, agents), and `rows` number the places in them.
    To make minibatches of one size, rows are padded with one of the last time, which has no weight in a loss.
    Its settings have `minibatches` and `forced_critic_stride`. In a batch, rows have the axis of seeds.
    """

    learns_memory = learns_members = True

    def __init__(
        self, experience: Experience, settings: Any, execution: Execution, whole_replicas: bool
    ) -> None:
        super().__init__(experience, settings, execution)
        minibatches = settings.minibatches
        whole_replicas = whole_replicas or self.policy.members.count > 1
        self.sampler = RowSampler(experience, minibatches, execution.speed.shuffle_block, whole_replicas)
        self.sequences = None
        if self.policy.memory_size:
            self.sequences = SequenceSampler(experience, minibatches, whole_replicas)

        times, envs, agents = experience.alive.shape
        device, envs_of_seed = experience.alive.device, envs // self.seeds.count
        t = torch.arange(times, device=device).view(-1, 1, 1)
        replica = torch.arange(envs, device=device).view(-1, 1) % envs_of_seed
        self.before_last = t < times - 1
        self.last_rows = experience.own_rows(
            experience.size + torch.arange(envs_of_seed * agents, device=device)
        )
        # A rollout may end on a forced step and bootstrap from its value. So the critic is trained on a
        # sample of forced steps: all at time 0, and every n-th one, staggered over the replicas.
        self.critic_sample = (t == 0) | ((t + replica) % settings.forced_critic_stride == 0)

        skips = execution.speed.skip_forced
        self.may_skip = skips and experience.may_be_forced and not self.sequences
        self.packs = skips and not self.seeds.axis and self._packing_pays()
        self.compiled_training_masks = execution.compiled(self.training_masks)
        self.compiled_value = self.cpu_graphed(execution.compiled(self.seeds.each(self.value), self.may_skip))

    @property
    def minibatch_rows(self) -> int:
        """The rows of a rollout, over the `minibatches`."""
        return self.experience.size // self.settings.minibatches

    def _packing_pays(self) -> bool:
        """Whether to pack sequences. Their shapes then vary, which suits neither a graph nor the compiler."""
        execution, policy = self.execution, self.policy
        is_eager = execution.device.type == "cpu" and not execution.compile
        can_pack = not (policy.own_model or self.network_takes_whole_replicas())
        is_large = self.minibatch_rows * policy.memory_size >= PACKING_PAYS_FROM
        return is_eager and can_pack and is_large

    def network_takes_whole_replicas(self) -> bool:
        """Whether the policy's network, and not only the loss, needs each replica's agents side by side."""
        return self.sampler.whole_replicas

    def cpu_graphed(self, function: Function) -> Function:
        """A function of minibatches as a CPU graph, unless they are packed."""
        return function if self.packs else self.execution.cpu_graphed(function)

    @abstractmethod
    def training_masks(self) -> tuple[Tensor, Tensor]:
        """Where a decision is trained, and where a value is. Neither is at the last time."""

    @abstractmethod
    def value(
        self, rows: Batch, final: bool = False, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The value of the state at `rows`, in the units of the reward, and the memory after them.

        With `final`, it is of the states in which episodes ended there, reached with this `memory`.
        """

    def inputs(self, rows: Batch, final: bool = False) -> Inputs:
        """The model's inputs at `rows`, which are grouped as the sampler groups them."""
        return self.experience.inputs(rows, final, self.sampler.whole_replicas)

    def epoch(self, rows: Tensor) -> Iterable[Batch]:
        """One pass: minibatches of `rows`, or with memory, of all sequences."""
        if self.sequences:
            return map(self.batch_of, self.batches(self.sequences.epoch))
        return self.batches(self.sampler.epoch, rows)

    def batches(self, sample: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        """The minibatches that a sampler's method gives each seed: (minibatches, *seeds, ...)."""
        return self.seeds.one_by_one(self.seeds.each(sample)(*arguments))

    def batch_of(self, sequences: Tensor) -> Batch:
        """Where it pays, the sequences without the rows of the dead and of the agents that do not learn.

        Of the dead that earn, the rows stay whose value is trained or bootstrapped from. Any other cancels.
        """
        if not self.packs:
            return sequences
        experience = self.experience
        is_valued = experience.earning & (self.critic_sample | ~self.before_last)
        counted = (experience.alive | is_valued) & experience.learning
        return pack(sequences, experience.starts().view(-1)[sequences], counted.view(-1)[sequences])

    def values(self, rows: Tensor, truncated_rows: Tensor) -> tuple[Tensor, Tensor]:
        """The values at `rows` and at the last time, and those of the final states at `truncated_rows`."""
        if self.sequences:
            needs_memories = truncated_rows.numel() > 0 or self.experience.critic_memory is not None
            values, memories = self.values_of_sequences(needs_memories)
        else:
            values, memories = self.values_of_rows(rows), None
        final_values = torch.zeros_like(values)
        if truncated_rows.numel():
            for chunk in map(Tensor.contiguous, truncated_rows.split(self.last_rows.shape[-1], -1)):
                flat = chunk.flatten()
                memory = None if memories is None else self.experience.memory_before(flat, memories)
                value, _ = self.compiled_value(chunk, True, self.seeds.split(memory))
                final_values.view(-1).scatter_(0, flat, value.flatten())
        return values, final_values

    def values_of_rows(self, rows: Tensor) -> Tensor:
        """V(s) at `rows` and at the last time."""
        # A forced step that is not among the rows keeps the value 0. With λ = 1 there, any value cancels.
        values = torch.zeros_like(self.experience.reward)
        chunks = self.seeds.one_by_one(rows.unflatten(-1, (self.settings.minibatches, -1)))
        for chunk in (*chunks, self.last_rows):
            values.view(-1).scatter_(0, chunk.flatten(), self.compiled_value(chunk)[0].flatten())
        return values

    def values_of_sequences(self, with_memories: bool = True) -> tuple[Tensor, Tensor | None]:
        """V(s) where it counts, and the critic's memory after each row: (steps + 1, sequences, size)."""
        assert self.sequences is not None
        experience, policy = self.experience, self.policy
        values = torch.zeros_like(experience.reward)
        size = policy.critic_memory_size or policy.memory_size
        memories = values.new_zeros(len(values), self.last_rows.numel(), size) if with_memories else None
        for chunk in map(self.batch_of, self.batches(self.sequences.in_order)):
            value, memory = self.compiled_value(chunk)
            assert memory is not None
            values.view(-1).scatter_(0, chunk.flatten(), value.flatten())
            if memories is not None:
                memories.view(-1, size).index_copy_(0, chunk.flatten(), memory.float().reshape(-1, size))
        if experience.critic_memory is not None and memories is not None:  # for the next rollout
            experience.critic_memory.copy_(experience.memory_before(self.last_rows.flatten(), memories))
        return values, memories

    def on_rows_that_count(self, learn: Callable[[Tensor | None, Tensor], Tensor]) -> Tensor:
        """The statistics that `learn(rows, truncated_rows)` gives, on the rows worth picking out."""
        truncated_rows = self.truncated_rows()
        if not (self.seeds.axis and self.may_skip):
            return learn(self.rows_to_learn(), truncated_rows)
        statistics = self.experience.reward.new_zeros(self.seeds.count, len(self.statistics))
        for rows, others in self.rows_of_each_size():
            changed = [statistics, *self.policy.state_dict().values(), *self.state().values()]
            with self.seeds.leaving_out(others, changed):
                statistics.copy_(learn(rows, truncated_rows))
        return statistics

    def rows_of_each_size(self) -> Iterator[tuple[Tensor | None, list[bool]]]:
        """The `rows_to_learn` of a batch, once for each size that some seed needs, and who needs another.

        A seed's rows are padded by their own number alone, so that no other has a say in its minibatches.
        """
        unit, smallest_size = self.sampler.unit, self._fewest_units()
        counts = self.experience.by_seed(self.compiled_training_masks()[1]).unflatten(1, (-1, unit)).any(2)
        doublings = [max(0, (count - 1) // smallest_size).bit_length() for count in counts.sum(1).tolist()]
        sizes = [smallest_size << each for each in doublings]
        sizes = [size if size * unit <= MOST_PICKED_SHARE * self.sampler.size else 0 for size in sizes]
        for size in sorted(set(sizes)):  # 0 stands for all rows
            rows = None
            if size:
                first_rows = _true_places(counts, size, self.sampler.padding_row // unit) * unit
                rows = self.experience.own_rows(runs_of_rows(first_rows, unit))
            yield rows, [own != size for own in sizes]

    def _fewest_units(self) -> int:
        return self.settings.minibatches * math.ceil(MIN_PADDED_ROWS / self.sampler.unit)

    def rows_to_learn(self) -> Tensor | None:
        """The rows that have weight in the loss, or None where picking them out would not pay."""
        if not self.may_skip:
            return None
        with torch.no_grad():
            _, trains_critic = self.compiled_training_masks()
        unit = self.sampler.unit
        counts = trains_critic.view(-1) if unit == 1 else trains_critic.view(-1, unit).any(1)
        rows = counts.nonzero().squeeze(1) * unit  # the first of each unit
        # Each size is captured or compiled anew, so the rows are padded to one of a few sizes.
        rows = self.execution.padded(rows, self._fewest_units(), self.sampler.padding_row)
        if len(rows) * unit > MOST_PICKED_SHARE * self.sampler.size:
            return None
        return self.sampler.padded(rows)

    def truncated_rows(self) -> Tensor:
        """The rows of every agent whose episode a time limit has just cut."""
        cut, agents = self.experience.storage.truncated, self.policy.agents
        envs = cut.shape[1] // self.seeds.count
        if self.seeds.axis:  # whole chunks, so that no other seed has a say in the shape of a seed's products
            size = math.ceil(int(self.seeds.totals(cut).max()) / envs) * envs
            replica_rows = _true_places(self.experience.by_seed(cut), size, padding=0)
        else:
            replica_rows = cut.view(-1).nonzero().squeeze(1)
        # Time 0 can pad them: no step leads to it, so its final values are never read.
        replica_rows = self.execution.padded(replica_rows, envs, padding_row=0)
        return self.experience.own_rows(runs_of_rows(replica_rows * agents, agents))


def _true_places(flags: Tensor, size: int, padding: int) -> Tensor:
    """The places of each seed's first `size` true flags, followed by `padding`: (seeds, size)."""
    ranks = flags.cumsum(1)
    ranks = ranks.where(flags & (ranks <= size), 0)  # the column 0 takes all others
    places = torch.arange(flags.shape[1], device=flags.device).expand_as(flags)
    return ranks.new_full((len(flags), 1 + size), padding).scatter_(1, ranks, places)[:, 1:]
