"""Which run this is, and how far it has come."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from warpenv.declare.environment import Environment
from warpenv.train import distributed
from warpenv.train.collect.rollout import RecentEpisodes
from warpenv.train.runs import locations, resuming
from warpenv.train.runs.checkpoint import Checkpoint, Header
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.fingerprint import Fingerprint
from warpenv.train.runs.metrics import Metrics

MIN_EPISODES = 100  # returns are averaged over the latest episodes: this many, or one for each replica


class RunState:
    """The settings, seed and position of one run, on `num_envs` replicas over all processes.

    `env` is the environment as the run found it, which identifies the run. Later changes are in its snapshot.
    """

    def __init__(
        self, config: TrainConfig, seed: int, num_envs: int, env: Environment, fingerprint: Fingerprint
    ) -> None:
        self.config, self.seed, self.num_envs = config, seed, num_envs
        self.steps_per_iteration = num_envs * config.rollout_length
        self.iterations = math.ceil(config.total_steps / self.steps_per_iteration)
        self.iteration, self.seconds, self.stopped = 0, 0.0, False
        self.first_env, self.fingerprint = env, fingerprint
        self.recent = RecentEpisodes([], max(MIN_EPISODES, num_envs))
        self._trained: list[str] = []

    def count_episodes(self, keys: list[str], trained: Iterable[str]) -> None:
        """Say what the totals of each rollout's episodes are, and which groups must reach the target."""
        self.recent.keys, self._trained = keys, list(trained)

    @property
    def steps(self) -> int:
        """The steps taken so far, summed over all replicas of all processes."""
        return self.iteration * self.steps_per_iteration

    @property
    def progress(self) -> float:
        """The share of the run that is done, from 0 to 1."""
        return min(self.iteration / self.iterations, 1)

    @property
    def finished(self) -> bool:
        """Whether the steps or the time are spent, the target is reached, or `stop` was called."""
        out_of_time = self.seconds >= (self.config.max_seconds or math.inf)
        return self.stopped or self.iteration >= self.iterations or out_of_time or self._reached_target()

    def _reached_target(self) -> bool:
        target = self.config.target_return
        if target is None or self.recent.count < self.recent.window:
            return False
        means = self.episode_means()
        return all(means[f"return/{name}"] >= target for name in self._trained)

    def episode_means(self) -> Metrics:
        """Returns per agent, lengths and the environment's own metrics, over the latest episodes."""
        return self.recent.means()

    def stop(self) -> None:
        """End the training after the present iteration. In a loop of your own, call it in every process."""
        self.stopped = True

    def advance(self, metrics: Metrics, episode_totals: list[float], agents: int) -> Metrics:
        """Count an iteration, and return its metrics with the position, the episodes and the speed."""
        seconds = metrics["time/rollout"] + metrics["time/update"]
        self.iteration += 1
        self.seconds += seconds
        self.recent.add(episode_totals)
        position: Metrics = {"iteration": self.iteration, "steps": self.steps, "seconds": self.seconds}
        speed = {"speed/agent_steps_per_s": self.steps_per_iteration * agents / seconds}
        return position | self.episode_means() | metrics | speed

    def require_same_run(self, stored: Header, allow_changes: bool) -> None:
        """Raise ValueError, with the differences, unless this run may go on from that checkpoint."""
        present = self._header(policies={}, layouts=[None] * distributed.world_size())
        resuming.require_same_run(stored, present, self.first_env, allow_changes)

    def checkpoint_with(self, tensors: dict[str, Tensor], **header: Any) -> Checkpoint:
        """A checkpoint of this state, with the tensors and the fields of the header that others keep."""
        recent = torch.tensor(list(self.recent.totals), dtype=torch.float64)
        return Checkpoint(self._header(**header), {"recent": recent} | tensors)

    def go_on_from(self, checkpoint: Checkpoint, same_episodes: bool) -> None:
        """Take a checkpoint's position and, if its episodes go on, their latest totals."""
        self.iteration, self.seconds = checkpoint.header.iteration, checkpoint.header.seconds
        if same_episodes:
            self.recent.totals.extend(checkpoint.tensors["recent"].tolist())

    def _header(self, **others: Any) -> Header:
        env = self.first_env
        return Header(
            environment=type(env).__name__,
            source=locations.source_of(env),
            settings=locations.settings_of(env),
            num_envs=self.num_envs,
            seed=self.seed,
            config=self.config,
            iteration=self.iteration,
            seconds=self.seconds,
            fingerprint=self.fingerprint,
            **others,
        )
