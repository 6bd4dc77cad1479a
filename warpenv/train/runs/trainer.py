"""The training loop's one step, for every group at once, and the state that a checkpoint keeps of it."""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from warpenv.errors import WarpenvError
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot
from warpenv.train import distributed
from warpenv.train.algorithms.ppo import STATISTICS, Learner
from warpenv.train.collect.rollout import Player, Rollout
from warpenv.train.execution import Execution, RandomStream
from warpenv.train.policy import ModelFactory, Policy
from warpenv.train.runs.checkpoint import Checkpoint, Header, prefixed, require_same, source_of
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.players import fixed_player, imported, load_policy, record_of
from warpenv.train.selfplay import SelfPlay

MIN_EPISODES = 100  # returns are averaged over the latest episodes: this many, or one for each replica
MAY_CHANGE_ON_RESUME = {
    *("total_steps", "target_return", "max_seconds", "speed"),
    *("checkpoint_seconds", "report_episodes", "baselines"),
}


class DivergedError(WarpenvError):
    """The loss or its gradient is no longer finite."""


class Trainer:
    """Trains a policy for each group of a simulator. Iterate over it for the metrics of each rollout.

    `models` maps groups to factories of your own torch models, and `players` maps groups to functions from
    a `Step` to actions. Under torch.distributed, `sim` holds this process's share of the replicas.
    """

    def __init__(
        self,
        sim: Simulator,
        config: TrainConfig | None = None,
        seed: int = 0,
        models: Mapping[str, ModelFactory] | None = None,
        players: Mapping[str, Player] | None = None,
        resume: Checkpoint | None = None,
    ) -> None:
        self.sim, self.config, self.seed = sim, config or TrainConfig(), seed
        self._first_env = sim.env  # identifies the run; later changes of setting are in the snapshot
        models, self.players = models or {}, dict(players or {})
        if sim.autoreset != "same_step":
            raise ValueError(f"training needs autoreset='same_step', not {sim.autoreset!r}")
        if unknown := {*self.config.groups, *models, *self.players} - set(sim.groups):
            raise ValueError(f"there is no group {sorted(unknown)}; the groups are {list(sim.groups)}")
        self.num_envs = sim.num_envs * distributed.world_size()
        self.steps_per_iteration = self.num_envs * self.config.rollout_length
        self.iterations = math.ceil(self.config.total_steps / self.steps_per_iteration)
        self.iteration, self.seconds = 0, 0.0
        self.leads = distributed.rank() == 0  # the one process that writes and prints
        self.agents = sim.spec.num_agents
        self.execution = Execution(self.config.speed, sim.device, self.config.total_steps * self.agents)
        if resume is not None:
            self._require_same_run(resume.header)

        sim.reset(seed=seed, first_replica=distributed.rank() * sim.num_envs)
        self.policies: dict[str, Policy] = {}
        self._scripted = bool(self.players)
        with RandomStream(seed, torch.device("cpu")).active():
            trained = self._cast_groups(models, resume)
        self.rollout = Rollout(sim, self.config.rollout_length, trained, self.players, self.execution)
        self.learners = {
            name: Learner(experience, self.config.for_group(name), self.execution)
            for name, experience in self.rollout.experience.items()
        }
        self._bind_rollout()
        self.self_play = self.config.self_play and SelfPlay(self, self.config.self_play)
        own_seed = np.random.SeedSequence([seed, distributed.rank()]).generate_state(1, np.uint64).item()
        self._random = RandomStream(own_seed, sim.device)
        self._recent: deque[list[float]] = deque()  # totals of the latest rollouts in which episodes ended
        if resume is not None:
            self._restore(resume)

    def _cast_groups(
        self, models: Mapping[str, ModelFactory], resume: Checkpoint | None
    ) -> dict[str, Policy]:
        """Give every group a policy or a player, and return the policies that learn."""
        trained = {}
        for name in (name for name in self.sim.groups if name not in self.players):
            config = self.config.for_group(name)
            if config.mode not in ("train", "frozen"):
                self.players[name] = fixed_player(self.sim, name, config)
                self._scripted |= config.mode == "scripted"
                continue
            model = models.get(name) or (imported(config.model) if config.model else None)
            source = resume or (Checkpoint.load(config.load) if config.load else None)
            policy = (
                load_policy(self.sim, name, source, model)
                if source
                else Policy(self.sim, name, config.network, model)
            )
            if self.execution.bfloat16:
                policy.use_bfloat16(self.config.speed.pad_layers and self.sim.device.type == "cuda")
            self.policies[name] = policy
            if config.mode == "train":
                trained[name] = policy
            else:
                self.players[name] = policy.play
        if not trained:
            raise ValueError("no group is left to train")
        return trained

    def share_group(self, name: str, player: Player, learning: Tensor, capturable: bool = False) -> None:
        """Let `player` act for the agents of a trained group where `learning`, (envs, agents), is false.

        They are left out of the loss and of the reported return. `capturable` promises that `player` can be
        part of a CUDA graph, as `Policy.play` can; change its weights in place from then on.
        """
        experience = self.rollout.experience[name]
        experience.stand_in = player
        experience.learning.copy_(learning)
        self._scripted |= not capturable
        self._bind_rollout()

    def _bind_rollout(self) -> None:
        # A script may read from the device or branch on the data, which a graph would freeze in silence.
        collect = self.rollout.collect
        self._collect = collect if self._scripted else self.execution.graphed(collect)

    @property
    def steps(self) -> int:
        return self.iteration * self.steps_per_iteration

    @property
    def finished(self) -> bool:
        """Whether the steps or the time are spent, or the target is reached. Every process agrees."""
        config, episodes = self.config, self.episode_means()
        target = config.target_return if episodes.get("episode/count", 0) >= self._window else None
        if target is not None and all(episodes[f"return/{name}"] >= target for name in self.learners):
            return True
        return self.iteration >= self.iterations or self.seconds >= (config.max_seconds or math.inf)

    def __iter__(self) -> Iterator[Metrics]:
        while not self.finished:
            yield self.iterate()

    def iterate(self) -> Metrics:
        """Collect one rollout and learn from it."""
        start = time.perf_counter()
        if self.self_play:
            self.self_play.draw_opponent()
        with self._random.active():
            totals = distributed.total(self._collect()).tolist()
            self.sim.check_errors()
            collected = time.perf_counter()
            progress = min(self.iteration / self.iterations, 1)
            results = torch.cat([learner.update(progress) for learner in self.learners.values()])
        values = results.tolist()
        values += [collected - start, time.perf_counter() - collected]
        if distributed.world_size() > 1:
            values = (distributed.total(results.new_tensor(values)) / distributed.world_size()).tolist()
        keys = [f"{statistic}/{name}" for name in self.learners for statistic in STATISTICS]
        metrics = dict(zip([*keys, "time/rollout", "time/update"], values, strict=True))
        for name in self.learners:
            loss, norm = metrics[f"loss/{name}"], metrics[f"grad_norm/{name}"]
            if not math.isfinite(loss + norm):
                raise DivergedError(
                    f"training stopped in iteration {self.iteration + 1}: the loss of {name!r} is NaN or "
                    f"infinite (loss {loss:g}, gradient norm {norm:g}). "
                    "Check the rewards, the observations and the learning rate"
                )

        seconds = metrics["time/rollout"] + metrics["time/update"]
        self.iteration, self.seconds = self.iteration + 1, self.seconds + seconds
        self._remember(totals)
        metrics |= self.self_play.metrics() if self.self_play else {}
        metrics["speed/agent_steps_per_s"] = self.steps_per_iteration * self.agents / seconds
        return (
            {"iteration": self.iteration, "steps": self.steps, "seconds": self.seconds}
            | self.episode_means()
            | metrics
        )

    @property
    def _window(self) -> int:
        return max(MIN_EPISODES, self.num_envs)

    def _remember(self, totals: list[float]) -> None:
        if totals[0]:
            self._recent.append(totals)
            count = sum(totals[0] for totals in self._recent)
            while count - self._recent[0][0] >= self._window:
                count -= self._recent.popleft()[0]

    def episode_means(self) -> Metrics:
        """Returns per agent, lengths and the environment's own metrics, over the latest episodes."""
        if not self._recent:
            return {}
        count, *sums = map(sum, zip(*self._recent, strict=True))
        means = {key: total / count for key, total in zip(self.rollout.episode_keys, sums, strict=True)}
        return means | {"episode/count": count}

    def _header(self, policies: Mapping[str, Policy], layouts: list) -> Header:
        return Header(
            environment=type(self._first_env).__name__,
            source=source_of(self._first_env),
            settings=self._first_env.model_dump(mode="json"),
            num_envs=self.num_envs,
            seed=self.seed,
            config=self.config,
            iteration=self.iteration,
            seconds=self.seconds,
            policies={
                name: record_of(self.sim, name, each.config, each.own_model)
                for name, each in policies.items()
            },
            layouts=layouts,
        )

    def checkpoint(self) -> Checkpoint:
        """All that is needed to go on exactly from here. Every process must call it."""
        snapshot = self.sim.snapshot()  # raises any fault that a kernel has recorded
        tensors = {"recent": torch.tensor(list(self._recent), dtype=torch.float64)}
        tensors |= prefixed("pool", self.self_play.pool) if self.self_play else {}
        for name, policy in self.policies.items():
            tensors |= prefixed(f"policy/{name}", policy.state_dict())
        for name, learner in self.learners.items():
            tensors |= prefixed(f"optimiser/{name}", learner.optimiser.state)
        own = prefixed(f"simulator/{distributed.rank()}", snapshot.tensors)
        own |= prefixed(f"random/{distributed.rank()}", {self.sim.device.type: self._random.state})
        shares = distributed.gather((snapshot.layout, own))
        for _, share in shares:
            tensors |= share
        return Checkpoint(self._header(self.policies, [layout for layout, _ in shares]), tensors)

    def _require_same_run(self, stored: Header) -> None:
        def identity(header: Header) -> dict:
            fixed = header.model_dump(mode="json", include={"environment", "settings", "num_envs", "seed"})
            train = header.config.model_dump(mode="json", exclude=MAY_CHANGE_ON_RESUME)
            return fixed | {"train": train, "processes": len(header.layouts)}

        require_same(
            identity(stored), identity(self._header({}, [None] * distributed.world_size())), "another run"
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        header, rank = checkpoint.header, distributed.rank()
        self.iteration, self.seconds = header.iteration, header.seconds
        if self.self_play:
            self.self_play.restore(checkpoint.under("pool"))
        self._recent.extend(checkpoint.tensors["recent"].tolist())
        for name, learner in self.learners.items():
            for key, stored in checkpoint.under(f"optimiser/{name}").items():
                learner.optimiser.state[key].copy_(stored)
        self.sim.restore(Snapshot(tensors=checkpoint.under(f"simulator/{rank}"), layout=header.layouts[rank]))
        # A generator's state fits one kind of device. On another, the run goes on with fresh draws.
        self._random.state = checkpoint.under(f"random/{rank}").get(self.sim.device.type, self._random.state)
