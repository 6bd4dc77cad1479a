"""The training loop's one step, for every group at once, and the state that a checkpoint keeps of it."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from warpenv.errors import KernelError, WarpenvError
from warpenv.policies import Player
from warpenv.runtime import private, seeding
from warpenv.runtime.random_stream import RandomStream
from warpenv.sim.simulator import Simulator
from warpenv.sim.trees import flattened
from warpenv.train import distributed
from warpenv.train.algorithms import Algorithm, algorithm_named
from warpenv.train.algorithms.algorithm import scheduled
from warpenv.train.collect.actor import Actor, Policy
from warpenv.train.collect.rollout import RecentEpisodes, Rollout
from warpenv.train.execution import Execution
from warpenv.train.networks import ModelFactory
from warpenv.train.pinning import PinnedTensors
from warpenv.train.runs import locations, resuming
from warpenv.train.runs.checkpoint import Checkpoint, CheckpointLike, Header, as_checkpoint, prefixed
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.fingerprint import Fingerprint
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.own_code import code_digests
from warpenv.train.runs.plan import changed_config, read_run_file
from warpenv.train.runs.players import fixed_player, load_policy, model_of, record_of
from warpenv.train.runs.unused import refuse_unused
from warpenv.train.selfplay import SelfPlay

ConfigLike = TrainConfig | Mapping[str, Any] | str | os.PathLike[str] | None

BUILT_IN_CODE = ("warpenv.", "torch.")
MIN_EPISODES = 100  # returns are averaged over the latest episodes: this many, or one for each replica


class DivergedError(WarpenvError):
    """An observation, a reward, the loss or its gradient is no longer finite."""


class Trainer:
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
        self.sim, self.seed = sim, seed
        self.config = _fitted(_as_config(config, resumed), sim)
        models, self.players = models or {}, dict(players or {})
        if unknown := {*self.config.groups, *models, *self.players} - set(sim.groups):
            raise ValueError(f"there is no group {sorted(unknown)}; the groups are {list(sim.groups)}")

        self.num_envs = sim.num_envs * distributed.world_size()
        self.steps_per_iteration = self.num_envs * self.config.rollout_length
        self.iterations = math.ceil(self.config.total_steps / self.steps_per_iteration)
        self.iteration, self.seconds, self.stopped = 0, 0.0, False
        self.leads = distributed.rank() == 0  # the one process that writes and prints
        self.execution = Execution(
            self.config.speed, sim.device, self.config.total_steps * sim.spec.num_agents
        )

        # The environment as the run found it identifies the run. Later changes are in the snapshot.
        self._first_env = resuming.first_environment(sim, resumed.header if resumed else None)
        code = code_digests(self.config, sim.groups, models, self.players)
        self._fingerprint = Fingerprint.of(self._first_env, code)
        if resumed is not None:
            resuming.require_same_run(resumed.header, self._describe_run(), self._first_env, allow_changes)

        sim.reset(seed=seed, first_replica=distributed.rank() * sim.num_envs)
        self.policies: dict[str, Policy] = {}
        self.actors: dict[str, Actor] = {}
        self._scripted = bool(self.players)
        with RandomStream(seed, torch.device("cpu")).active():  # for the first weights
            for name in sim.groups:
                self._cast(name, models.get(name), resumed)
            if len(self.players) == len(sim.groups):
                raise ValueError("no group is left to train")
            # A replay would freeze whatever a user's Python decides anew at each call.
            self.execution.cpu_graphs &= all(map(self._is_built_in, self.policies))
            self.rollout = Rollout(sim, self.config.rollout_length, self.actors, self.players, self.execution)
            self.learners = {name: self._learner(name) for name in self.rollout.experience}
        if resumed is None:  # the first release stored such settings, and its runs must go on
            refuse_unused(self.config, config if isinstance(config, Mapping) else {}, sim, self.policies)
        shaped = [name for name in self.learners if sim.groups[name].shaped]
        self._shaping = {name: self.config.for_group(name).shaping for name in shaped}
        self._pinned = PinnedTensors(self._bound_tensors())
        self._hookable = [
            part for each in self.policies.values() for part in (*each.modules(), *each.parameters())
        ]
        self._bind_rollout()
        self.self_play = self._start_self_play()

        own_seed = np.random.SeedSequence([seed, distributed.rank()]).generate_state(1, np.uint64).item()
        self._random = RandomStream(own_seed, sim.device)
        self._recent = RecentEpisodes(self.rollout.episode_keys, max(MIN_EPISODES, self.num_envs))
        if resumed is not None:
            self._restore(resumed, allow_changes)

    def _cast(self, name: str, model: ModelFactory | None, resumed: Checkpoint | None) -> None:
        """Give a group a player, a policy that learns, or a frozen policy that is its player."""
        config = self.config.for_group(name)
        if name in self.players or not config.has_network:
            if model is not None:
                raise ValueError(f"the group {name!r} is given a model, but no network plays it")
            if name not in self.players:
                self.players[name] = fixed_player(self.sim, name, config)
                self._scripted |= config.mode == "scripted"
            return
        model, source = model_of(config, model), resumed or config.load
        if source is None:
            policy = Policy(self.sim, name, config.network, model)
        else:
            policy = load_policy(self.sim, name, source, model)
        if self.execution.bfloat16:
            policy.use_bfloat16(self.config.speed.pad_layers and self.sim.device.type == "cuda")
        self.policies[name] = policy
        self.actors[name] = Actor(policy, self.sim.num_envs)
        if config.mode == "frozen":
            self.players[name] = self.actors[name].play

    def _is_built_in(self, name: str) -> bool:
        """Whether the group's algorithm, and every module of its policy, is torch's or ours."""
        algorithm = algorithm_named(self.config.for_group(name).algorithm)
        policy = self.policies[name]
        classes = [algorithm, *map(type, policy.modules())]
        return not policy.own_model and all(each.__module__.startswith(BUILT_IN_CODE) for each in classes)

    def _learner(self, name: str) -> Algorithm:
        config = self.config.for_group(name)
        return algorithm_named(config.algorithm)(
            self.rollout.experience[name], config.algorithm_settings, self.execution
        )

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

    def _bind_rollout(self) -> None:
        # A script may read from the device or branch on the data, which a graph would freeze in silence.
        collect = self.rollout.collect
        self._collect = collect if self._scripted else self.execution.graphed(collect)

    @property
    def steps(self) -> int:
        """The steps taken so far, summed over all replicas of all processes."""
        return self.iteration * self.steps_per_iteration

    @property
    def finished(self) -> bool:
        """Whether the steps or the time are spent, the target is reached, or `stop` was called."""
        out_of_time = self.seconds >= (self.config.max_seconds or math.inf)
        return self.stopped or self.iteration >= self.iterations or out_of_time or self._reached_target()

    def _reached_target(self) -> bool:
        target = self.config.target_return
        if target is None or self._recent.count < self._recent.window:
            return False
        means = self.episode_means()
        return all(means[f"return/{name}"] >= target for name in self.learners)

    def episode_means(self) -> Metrics:
        """Returns per agent, lengths and the environment's own metrics, over the latest episodes."""
        return self._recent.means()

    def stop(self) -> None:
        """End the training after the present iteration. In a loop of your own, call it in every process."""
        self.stopped = True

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
        progress = min(self.iteration / self.iterations, 1)
        for name, schedule in self._shaping.items():
            self.rollout.experience[name].shaping_weight.fill_(scheduled(schedule, progress))
        with self._random.active():
            for learner in self.learners.values():
                learner.before_rollout(progress)
            episode_totals = self._collect_finite()
            collected = time.perf_counter()
            results = torch.cat([_update(learner, progress) for learner in self.learners.values()])

        values = results.tolist()  # waits for the device
        values += [collected - start, time.perf_counter() - collected]
        if distributed.world_size() > 1:
            values = (distributed.total(results.new_tensor(values)) / distributed.world_size()).tolist()
        keys = [f"{key}/{name}" for name, learner in self.learners.items() for key in learner.statistics]
        metrics = dict(zip([*keys, "time/rollout", "time/update"], values, strict=True))
        self._require_finite_losses(metrics)

        seconds = metrics["time/rollout"] + metrics["time/update"]
        self.iteration += 1
        self.seconds += seconds
        self._recent.add(episode_totals)
        if self.self_play:
            metrics |= self.self_play.metrics(self.iteration, self.finished)
        metrics["speed/agent_steps_per_s"] = self.steps_per_iteration * self.sim.spec.num_agents / seconds
        position: Metrics = {"iteration": self.iteration, "steps": self.steps, "seconds": self.seconds}
        return position | self.episode_means() | metrics

    def _collect_finite(self) -> list[float]:
        """Collect a rollout, and return its episodes' totals. A bad value stops it before any update."""
        try:
            checksum, *episode_totals = distributed.total(self._collect()).tolist()
            self.sim.check_errors()
        except KernelError as error:  # a NaN observation gives a NaN action, which the simulator refuses
            if fault := self._own_fault():
                raise self._diverged(fault) from error
            raise
        if not math.isfinite(checksum) and (fault := self._fault_of_any_process()):
            raise self._diverged(fault)
        return episode_totals

    def _require_finite_losses(self, metrics: Metrics) -> None:
        for name in self.learners:
            loss, norm = metrics[f"loss/{name}"], metrics.get(f"grad_norm/{name}", 0)
            if not math.isfinite(loss + norm):
                raise self._diverged(
                    self._fault_of_any_process()
                    or f"the loss of {name!r} is NaN or infinite (loss {loss:g}, gradient norm {norm:g}). "
                    "Check the scale of the rewards and observations, and the learning rate"
                )

    def _own_fault(self) -> str | None:
        return self.rollout.guard.first_fault(first_replica=distributed.rank() * self.sim.num_envs)

    def _fault_of_any_process(self) -> str | None:
        return next((fault for fault in distributed.gather(self._own_fault()) if fault), None)

    def _diverged(self, reason: str) -> DivergedError:
        return DivergedError(f"training stopped in iteration {self.iteration + 1}: {reason}")

    def _describe_run(self) -> Header:
        """The header as far as it is known before any training."""
        env = self._first_env
        return Header(
            environment=type(env).__name__,
            source=locations.source_of(env),
            settings=locations.settings_of(env),
            num_envs=self.num_envs,
            seed=self.seed,
            config=self.config,
            iteration=0,
            seconds=0,
            policies={},
            layouts=[None] * distributed.world_size(),
            fingerprint=self._fingerprint,
        )

    def _memories(self) -> dict[str, Tensor]:
        actors = self.actors | ({"past opponent": self.self_play.actor} if self.self_play else {})
        memories = {name: actor.memory for name, actor in actors.items()}
        memories |= {f"{name}/critic": each.critic_memory for name, each in self.rollout.experience.items()}
        return {name: memory for name, memory in memories.items() if memory is not None}

    def checkpoint(self) -> Checkpoint:
        """All that is needed to go on exactly from here. Every process must call it."""
        rank = distributed.rank()
        snapshot = self.sim.snapshot()  # raises any fault that a kernel has recorded
        own = prefixed(f"simulator/{rank}", snapshot.tensors)
        own |= prefixed(f"random/{rank}", {self.sim.device.type: self._random.state})
        own |= prefixed(f"memory/{rank}", self._memories())
        for name, learner in self.learners.items():
            own |= prefixed(f"replay/{rank}/{name}", learner.replay_state())
        shares = distributed.gather((snapshot.layout, own))

        tensors = {"recent": torch.tensor(list(self._recent.totals), dtype=torch.float64)}
        for _, share in shares:
            tensors |= share
        for name, policy in self.policies.items():
            tensors |= prefixed(f"policy/{name}", policy.state_dict())
        for name, learner in self.learners.items():
            tensors |= prefixed(f"optimiser/{name}", learner.state())
        if self.self_play:
            tensors |= prefixed("pool", self.self_play.pool)

        now = {
            "iteration": self.iteration,
            "seconds": self.seconds,
            "layouts": [layout for layout, _ in shares],
            "win_rates": self.self_play.latest if self.self_play else {},
            "policies": {
                name: record_of(self.sim, name, policy.config, policy.own_model)
                for name, policy in self.policies.items()
            },
        }
        return Checkpoint(self._describe_run().model_copy(update=now), tensors)

    def _restore(self, checkpoint: Checkpoint, allow_changes: bool) -> None:
        header, rank = checkpoint.header, distributed.rank()
        self.iteration, self.seconds = header.iteration, header.seconds
        for name, learner in self.learners.items():
            _copy_into(learner.state(), checkpoint.under(f"optimiser/{name}"))
        if self.self_play:
            _copy_into(self.self_play.pool, checkpoint.under("pool"))
            self.self_play.latest = dict(header.win_rates)
        if resuming.restore_simulator(self.sim, checkpoint, self._fingerprint, allow_changes):
            _copy_into(self._memories(), checkpoint.under(f"memory/{rank}"))
            for name, learner in self.learners.items():
                learner.restore_replay(checkpoint.under(f"replay/{rank}/{name}"))
            self._recent.totals.extend(checkpoint.tensors["recent"].tolist())
        # A generator's state fits one kind of device. On another, the run goes on with fresh draws.
        self._random.state = checkpoint.under(f"random/{rank}").get(self.sim.device.type, self._random.state)


def _update(learner: Algorithm, progress: float) -> Tensor:
    values, names = learner.update(progress), learner.statistics
    if "loss" not in names or not isinstance(values, Tensor) or values.shape != (len(names),):
        raise ValueError(
            f"{type(learner).__name__}.update must return a tensor with a value for each of its statistics, "
            f"which must include 'loss'. They are {names}, and it returned {values!r}"
        )
    return values


def _copy_into(tensors: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(stored[name])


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
