"""The training loop's one step, for every group at once, and the state that a checkpoint keeps of it."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from warpenv.errors import KernelError
from warpenv.policies import Player
from warpenv.runtime import private, seeding
from warpenv.runtime.random_stream import RandomStream
from warpenv.sim.simulator import Simulator
from warpenv.sim.trees import flattened
from warpenv.train import distributed
from warpenv.train.execution import Execution
from warpenv.train.networks import ModelFactory
from warpenv.train.pinning import PinnedTensors
from warpenv.train.runs import resuming
from warpenv.train.runs.checkpoint import Checkpoint, CheckpointLike, as_checkpoint, prefixed
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.fingerprint import Fingerprint
from warpenv.train.runs.learning import DivergedError, Learning, copy_into
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.own_code import code_digests
from warpenv.train.runs.plan import changed_config, read_run_file
from warpenv.train.runs.state import RunState
from warpenv.train.runs.unused import refuse_unused
from warpenv.train.seeds import ONE_SEED
from warpenv.train.selfplay import SelfPlay

ConfigLike = TrainConfig | Mapping[str, Any] | str | os.PathLike[str] | None


class Trainer(RunState, Learning):
    """Trains a policy for each group of a simulator. Iterate over it for the metrics of each rollout.

    `config` is a `TrainConfig`, a dict of its settings, or a run file whose `train:` section is used.
    `models` maps groups to factories of your own torch models, and `players` maps groups to functions from
    a `Step` to actions. Under torch.distributed, `sim` holds this process's share of the replicas.

    `resume` is a checkpoint or its path. It gives the seed and the settings, unless they are passed or name
    code. `allow_changes` lets it go on although the rules, their files, a model or a script were edited.

    Raises ValueError for settings that do not fit the simulator, and for a checkpoint of another run.
    """

    def __init__(
        self,
        sim: Simulator,
        config: ConfigLike = None,
        seed: int | None = None,
        models: Mapping[str, ModelFactory] | None = None,
        players: Mapping[str, Player] | None = None,
        resume: CheckpointLike | None = None,
        allow_changes: bool = False,
    ) -> None:
        resumed = None if resume is None else as_checkpoint(resume)
        if seed is None:
            seed = resumed.header.seed if resumed else 0
        seed = seeding.checked(seed)
        settings = _fitted(_as_config(config, resumed), sim)
        models, players = models or {}, players or {}
        if unknown := {*settings.groups, *models, *players} - set(sim.groups):
            raise ValueError(f"there is no group {sorted(unknown)}; the groups are {list(sim.groups)}")
        self.leads = distributed.rank() == 0  # the one process that writes and prints

        env = resuming.first_environment(sim, resumed.header if resumed else None)
        fingerprint = Fingerprint.of(env, code_digests(settings, sim.groups, models, players))
        RunState.__init__(self, settings, seed, sim.num_envs * distributed.world_size(), env, fingerprint)
        if resumed is not None:
            self.require_same_run(resumed.header, allow_changes)

        sim.reset(seed=seed, first_replica=distributed.rank() * sim.num_envs)
        execution = Execution(settings.speed, sim.device, settings.total_steps * sim.spec.num_agents)
        with RandomStream(seed, torch.device("cpu")).active():  # for the first weights
            Learning.__init__(self, sim, ONE_SEED, [settings], [resumed], execution, models, players)
        if resumed is None:  # the first release stored such settings, and its runs must go on
            refuse_unused(settings, config if isinstance(config, Mapping) else {}, sim, self.policies)
        self._pinned = PinnedTensors(self._bound_tensors())
        self._hookable = [
            part for each in self.policies.values() for part in (*each.modules(), *each.parameters())
        ]
        self.self_play = self._start_self_play()

        own_seed = np.random.SeedSequence([seed, distributed.rank()]).generate_state(1, np.uint64).item()
        self._random = RandomStream(own_seed, sim.device)
        self.count_episodes(self.rollout.episode_keys, self.learners)
        if resumed is not None:
            self._restore(resumed, allow_changes)

    def _bound_tensors(self) -> dict[str, Tensor]:
        """The tensors within a user's reach whose memory the simulator, an optimiser or a graph holds."""
        stored = {name: part for name, part in vars(self.rollout.storage).items() if name != "out"}
        tensors = dict(flattened(stored, "rollout.storage"))
        for name, policy in self.policies.items():
            prefix = f"policies[{name!r}]"
            if name in self.learners or self.execution.graphs:
                tensors.update(policy.named_parameters(prefix))
            if self.execution.graphs or (name in self.learners and self.execution.cpu_graphs):
                tensors.update(policy.named_buffers(prefix))
        return tensors

    def _start_self_play(self) -> SelfPlay | None:
        if self.config.self_play is None:
            return None
        name = next(iter(self.learners))
        self.learners[name].check_self_play()
        self_play = SelfPlay(self.sim, self.policies[name], self.config.self_play, self.seed, self.execution)
        if not self_play.learning.all():
            self.share_group(name, self_play.play, self_play.learning, capturable=True)
        return self_play

    def share_group(self, name: str, player: Player, learning: Tensor, capturable: bool = False) -> None:
        """Let `player` act for the agents of a trained group where `learning`, (envs, agents), is false.

        They are left out of the loss and of the reported return. `capturable` promises that `player` can be
        part of a CUDA graph, as `Policy.play` can; change its weights in place from then on.
        Raises ValueError if `name` is not a trained group.
        """
        if name not in self.learners:
            raise ValueError(f"{name!r} is not a trained group; those are {list(self.learners)}")
        experience = self.rollout.experience[name]
        experience.learning.copy_(learning)
        experience.stand_in = player
        self._scripted |= not capturable
        self._bind_rollout()

    def close(self) -> None:
        """Free the CUDA graphs, which must not outlive a process group. The trainer stays usable."""
        self.execution.release_graphs()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Metrics]:
        try:
            while not self.finished:
                yield self.iterate()
        finally:
            if distributed.in_group():
                self.close()

    def iterate(self) -> Metrics:
        """Collect one rollout, learn from it, and return the metrics. Every process must call it.

        Raises DivergedError for a value that is not finite, and KernelError for a fault of the rules.
        Raises ValueError if a policy's parameter was replaced, or has another shape, type or device.
        """
        start = time.perf_counter()
        self._pinned.require_same(self._bound_tensors())
        self._pinned.bring_home()
        self.execution.enable_cpu_graphs(
            not any(map(private.has_hooks, self._hookable))
        )  # a replay calls none
        if self.self_play:
            self.self_play.draw_opponent(self.iteration)
        with self._random.active():
            self._before_rollout(self.progress)
            episode_totals = self._collect_finite()
            collected = time.perf_counter()
            results = self._update(self.progress)

        values = results.tolist()  # waits for the device
        values += [collected - start, time.perf_counter() - collected]
        if distributed.world_size() > 1:
            values = (distributed.total(results.new_tensor(values)) / distributed.world_size()).tolist()
        metrics = self._named(values)
        if reason := self._bad_loss(metrics):
            raise DivergedError.after(self.iteration, self._fault_of_any_process() or reason)

        metrics = self.advance(metrics, episode_totals, self.sim.spec.num_agents)
        if self.self_play:
            metrics |= self.self_play.metrics(self.iteration, self.finished)
        return metrics

    def _collect_finite(self) -> list[float]:
        """Collect a rollout, and return its episodes' totals. A bad value stops it before any update."""
        try:
            checksum, *episode_totals = distributed.total(self._collect()).tolist()
            self.sim.check_errors()
        except KernelError as error:  # a NaN observation gives a NaN action, which the simulator refuses
            if fault := self._own_fault():
                raise DivergedError.after(self.iteration, fault) from error
            raise
        if not math.isfinite(checksum) and (fault := self._fault_of_any_process()):
            raise DivergedError.after(self.iteration, fault)
        return episode_totals

    def _own_fault(self) -> str | None:
        return self.rollout.guard.first_fault(first_replica=distributed.rank() * self.sim.num_envs)

    def _fault_of_any_process(self) -> str | None:
        return next((fault for fault in distributed.gather(self._own_fault()) if fault), None)

    def _memories(self) -> dict[str, Tensor]:
        memory = self.self_play.actor.memory if self.self_play else None
        return super()._memories() | ({} if memory is None else {"past opponent": memory})

    def checkpoint(self) -> Checkpoint:
        """All that is needed to go on exactly from here. Every process must call it."""
        rank = distributed.rank()
        snapshot = self.sim.snapshot()  # raises any fault that a kernel has recorded
        own = prefixed(f"simulator/{rank}", snapshot.tensors) | self._played()
        own |= prefixed(f"random/{rank}", {self.sim.device.type: self._random.state})
        shares = distributed.gather((snapshot.layout, own))

        tensors: dict[str, Tensor] = {}
        for _, share in shares:
            tensors |= share
        for prefix, learned in self._learned().items():
            tensors |= prefixed(prefix, learned)
        if self.self_play:
            tensors |= prefixed("pool", self.self_play.pool)
        return self.checkpoint_with(
            tensors,
            policies=self._policy_records(),
            layouts=[layout for layout, _ in shares],
            win_rates=self.self_play.latest if self.self_play else {},
        )

    def _restore(self, checkpoint: Checkpoint, allow_changes: bool) -> None:
        for prefix, state in self._optimisers().items():
            copy_into(state, checkpoint.under(prefix))
        if self.self_play:
            copy_into(self.self_play.pool, checkpoint.under("pool"))
            self.self_play.latest = dict(checkpoint.header.win_rates)
        same_episodes = resuming.restore_simulator(self.sim, checkpoint, self.fingerprint, allow_changes)
        if same_episodes:
            self._restore_played(checkpoint)
        self.go_on_from(checkpoint, same_episodes)
        # A generator's state fits one kind of device. On another, or after a batch, the draws are fresh.
        stored = checkpoint.under(f"random/{distributed.rank()}")
        self._random.state = stored.get(self.sim.device.type, self._random.state)


def _as_config(config: ConfigLike, resumed: Checkpoint | None) -> TrainConfig:
    if isinstance(config, TrainConfig):
        TrainConfig.checked(config.model_dump())  # a checkpoint's may name an algorithm that is missing
        return config
    if isinstance(config, str | os.PathLike):
        return TrainConfig.checked(read_run_file(os.fspath(config)).get("train", {}))
    if not isinstance(config, Mapping | None):
        raise TypeError(f"expected a TrainConfig, a dict of its settings or a run file, got {config!r}")
    stored = {}
    if resumed is not None and not resumed.header.config.named_code():  # a checkpoint never chooses code
        stored = resumed.header.config.model_dump(exclude={"stack"})
    return changed_config(stored, config or {})


def _fitted(config: TrainConfig, sim: Simulator) -> TrainConfig:
    """The config with the simulator's `stack`. Raises ValueError if it asks for what `sim` does not do."""
    if sim.autoreset != "same_step":
        raise ValueError(f"training needs autoreset='same_step', not {sim.autoreset!r}")
    if config.stack == sim.stack:
        return config
    if "stack" in config.model_fields_set:
        raise ValueError(
            f"the training settings have stack={config.stack}, and the simulator has stack={sim.stack}: "
            f"make it with warpenv.make(..., stack={config.stack})"
        )
    return config.model_copy(update={"stack": sim.stack})
