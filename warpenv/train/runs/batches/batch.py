"""The training loop's one step for many runs at once, and each one's ordinary checkpoint."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from warpenv.runtime.seeding import Blocks
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot
from warpenv.train.execution import Execution
from warpenv.train.networks import ModelFactory
from warpenv.train.runs import resuming
from warpenv.train.runs.checkpoint import Checkpoint, prefixed
from warpenv.train.runs.learning import DivergedError, Learning, copy_into
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.state import RunState
from warpenv.train.seeds import SeedBatch


class CannotBatchError(Exception):
    """These runs must train apart. The message says why."""


class Start(NamedTuple):
    """A run, and the checkpoint that it goes on from, if any."""

    state: RunState
    resumed: Checkpoint | None = None


class Batch(Learning):
    """Trains runs whose shapes agree. `sim` has a block of replicas for each, and is reset here.

    Each run has its own position and schedules. One that is over keeps its place, so that the work of the
    others keeps its shapes and its bits. Raises CannotBatchError if resumed runs' simulators disagree.
    """

    seeds: SeedBatch

    def __init__(
        self,
        sim: Simulator,
        starts: Sequence[Start],
        models: Mapping[str, ModelFactory] | None = None,
        allow_changes: bool = False,
    ) -> None:
        self.runs = [start.state for start in starts]
        seeds = SeedBatch([run.seed for run in self.runs], sim.device)
        configs, resumed = [run.config for run in self.runs], [start.resumed for start in starts]
        execution = Execution(configs[0].speed.model_copy(update={"compile": False}), sim.device, 0)
        sim.reset(seed=Blocks(seeds.seeds))
        super().__init__(sim, seeds, configs, resumed, execution, models or {}, players={})
        for run in self.runs:
            run.count_episodes(self.rollout.episode_keys, self.learners)
        if any(resumed):
            self._restore(resumed, allow_changes)

    def iterate(self, running: Sequence[int]) -> list[Metrics | DivergedError]:
        """Collect one rollout and learn from it. Returns what came of it for each of the `running` runs.

        Raises KernelError for a fault of the rules.
        """
        start = time.perf_counter()
        progress = torch.tensor([run.progress for run in self.runs], dtype=torch.float64).to(self.sim.device)
        self.seeds.start_draws([run.iteration for run in self.runs])
        self._before_rollout(progress)
        totals = self._collect().tolist()
        self.sim.check_errors()
        collected = time.perf_counter()
        statistics = self._update(progress).tolist()
        seconds = [collected - start, time.perf_counter() - collected]
        return [self._outcome(i, totals[i], self._named(statistics[i] + seconds)) for i in running]

    def _outcome(self, index: int, totals: list[float], metrics: Metrics) -> Metrics | DivergedError:
        run, (checksum, *episode_totals) = self.runs[index], totals
        reason = self._bad_loss(metrics)
        if reason or not math.isfinite(checksum):
            reason = self.rollout.guard.first_fault(among=self._replicas(index)) or reason
        if reason:
            return DivergedError.after(run.iteration, reason)
        return run.advance(metrics, episode_totals, self.sim.spec.num_agents)

    def _replicas(self, index: int) -> slice:
        size = self.runs[index].num_envs
        return slice(index * size, (index + 1) * size)

    def _simulator_of(self, index: int, snapshot: Snapshot) -> dict[str, Tensor]:
        """Views of what a simulator of that run alone would have in its snapshot."""
        shared, own = self.sim.data.of_kind("constant"), self._replicas(index)
        return {name: part if name in shared else part[own] for name, part in snapshot.tensors.items()}

    def checkpoints(self, indices: Sequence[int]) -> list[Checkpoint]:
        """For each of these runs, the checkpoint of an ordinary run."""
        snapshot, learned, records = self.sim.snapshot(), self._learned(), self._policy_records()
        checkpoints = []
        for index in indices:
            tensors = prefixed("simulator/0", self._simulator_of(index, snapshot))
            with self.seeds.only(index):
                tensors |= self._played()
            for prefix, of_all in learned.items():
                tensors |= prefixed(prefix, _part_of(index, of_all))
            run = self.runs[index]
            checkpoints.append(run.checkpoint_with(tensors, policies=records, layouts=[snapshot.layout]))
        return checkpoints

    def _restore(self, resumed: Sequence[Checkpoint | None], allow_changes: bool) -> None:
        """Each run's simulator is restored as it would be alone, and then copied into its block."""
        sim, snapshot, optimisers = self.sim, self.sim.snapshot(), self._optimisers()
        with Simulator(sim.env, self.runs[0].num_envs, sim.device, stack=sim.stack) as alone:
            for index, (run, checkpoint) in enumerate(zip(self.runs, resumed, strict=True)):
                if checkpoint is None:
                    continue
                same_episodes = resuming.restore_simulator(alone, checkpoint, run.fingerprint, allow_changes)
                own = alone.snapshot().tensors
                if not all(
                    _same_bits(own[name], snapshot.tensors[name]) for name in sim.data.of_kind("constant")
                ):
                    raise CannotBatchError("a run has changed its environment's settings")
                copy_into(self._simulator_of(index, snapshot), own)
                for prefix, of_all in optimisers.items():
                    copy_into(_part_of(index, of_all), checkpoint.under(prefix))
                if same_episodes:
                    with self.seeds.only(index):
                        self._restore_played(checkpoint)
                run.go_on_from(checkpoint, same_episodes)
        sim.restore(snapshot)


def _part_of(index: int, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor[index] for name, tensor in tensors.items()}


def _same_bits(first: Tensor, second: Tensor) -> bool:
    return first.numpy().tobytes() == second.numpy().tobytes()  # a constant may hold NaN
