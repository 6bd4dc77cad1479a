"""Playing the simulator into rollout storage, which never leaves the device."""

from collections import deque
from collections.abc import Mapping

import torch
from torch import Tensor

from warpenv.policies import Player
from warpenv.runtime.cores import share_cores
from warpenv.sim.simulator import Simulator
from warpenv.train.collect.actor import Actor
from warpenv.train.collect.experience import Experience
from warpenv.train.collect.finite import FiniteGuard
from warpenv.train.execution import Execution
from warpenv.train.seeds import ONE_SEED, Seeds


class Rollout:
    """Steps the simulator `length` times. Time t + 1 of `storage` holds the outcome of step t.

    The groups in `players` are played by those functions. Each other group is played by its actor, and
    its `experience` is kept. Raises ValueError if a user's model among those hides memory.
    """

    def __init__(
        self,
        sim: Simulator,
        length: int,
        actors: Mapping[str, Actor],
        players: Mapping[str, Player],
        execution: Execution,
        seeds: Seeds = ONE_SEED,
    ) -> None:
        self.sim, self.length, self.players, self.seeds = sim, length, players, seeds
        self.storage = sim.rollout_storage(length)
        trained = [name for name in actors if name not in players]
        self.experience = {name: Experience(self.storage, actors[name], execution) for name in trained}
        networks = {name: actor.network for name, actor in actors.items()}
        self.guard = FiniteGuard(sim, self.storage, networks, trained, seeds)
        self._totals = execution.compiled(self._episode_totals)
        for experience in self.experience.values():
            if experience.policy.own_model and not seeds.axis:  # before a batch, one of its runs is tried
                self._refuse_hidden_memory(experience)

    def _refuse_hidden_memory(self, experience: Experience) -> None:
        self.sim.observe(out=self.storage.out[0])
        first_rows = torch.arange(experience.alive[0].numel(), device=self.sim.device)
        experience.policy.refuse_hidden_memory(experience.inputs, first_rows)

    @torch.no_grad()
    def collect(self) -> Tensor:
        """Fill the storage from where the simulator stands.

        Returns the guard's checksum, the number of episodes that ended, and then the sum over those episodes
        of each of `episode_keys`: (*seeds, 2 + keys).
        """
        out = self.storage.out
        self.sim.observe(out=out[0])
        for t in range(self.length):
            share_cores()
            actions = {name: player(out[t]) for name, player in self.players.items()}
            for name, experience in self.experience.items():
                actions[name] = experience.act(t)
            self.sim.step(actions, out=out[t + 1])
        self.guard.blank_the_dead()
        for experience in self.experience.values():
            experience.assign_credit()
        return torch.cat([self.guard.checksum()[..., None], self._totals()], -1)

    @property
    def episode_keys(self) -> list[str]:
        """The names of an episode's figures: `return/GROUP`, `episode/length` and `episode/METRIC`."""
        return list(self._episode_figures())

    def _episode_figures(self) -> dict[str, Tensor]:
        episode = self.storage.episode
        figures = {f"return/{name}": returns for name, returns in episode["return"].items()}
        return figures | {f"episode/{name}": values for name, values in episode.items() if name != "return"}

    def _episode_totals(self) -> Tensor:
        ended = (self.storage.terminated | self.storage.truncated)[1:]
        figures = self._episode_figures()
        for name, experience in self.experience.items():
            if experience.stand_in is not None:  # weights that make the mean one of the learning agents alone
                learning_share = experience.learning.float().mean(-1, keepdim=True)
                weight = experience.learning / learning_share.clamp(min=1e-9)
                figures[f"return/{name}"] = figures[f"return/{name}"] * weight
        by_replica = [values.mean(-1) if values.ndim == 3 else values for values in figures.values()]
        of_ended = [values[1:].float().where(ended, 0) for values in by_replica]
        return torch.stack([self.seeds.totals(ended).float(), *map(self.seeds.totals, of_ended)], -1)


class RecentEpisodes:
    """Means over the latest rollouts: as few of them as hold `window` episodes."""

    def __init__(self, keys: list[str], window: int) -> None:
        self.keys, self.window = keys, window
        self.totals: deque[list[float]] = deque()  # of each rollout: its episodes, then the sum of each key

    @property
    def count(self) -> float:
        """The number of episodes that the means are over."""
        return sum(totals[0] for totals in self.totals)

    def add(self, totals: list[float]) -> None:
        """Add a rollout's totals, and drop the oldest ones that are no longer needed."""
        if not totals[0]:
            return
        self.totals.append(totals)
        count = self.count
        while count - self.totals[0][0] >= self.window:
            count -= self.totals.popleft()[0]

    def means(self) -> dict[str, float]:
        """The mean of each key, and `episode/count`. Empty until an episode has ended."""
        if not self.totals:
            return {}
        count, *sums = (sum(column) for column in zip(*self.totals, strict=True))
        means = {key: total / count for key, total in zip(self.keys, sums, strict=True)}
        return means | {"episode/count": count}
