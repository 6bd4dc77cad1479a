"""The policies, rollout and algorithms on one simulator: those of one run, or of a batch of seeds."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from warpenv.errors import WarpenvError
from warpenv.policies import Player
from warpenv.sim.simulator import Simulator
from warpenv.train import distributed
from warpenv.train.algorithms import Algorithm, algorithm_named
from warpenv.train.algorithms.algorithm import Progress, follow
from warpenv.train.collect.actor import Actor, Policy
from warpenv.train.collect.rollout import Rollout
from warpenv.train.execution import Execution
from warpenv.train.networks import ModelFactory
from warpenv.train.runs.checkpoint import Checkpoint, PolicyRecord, prefixed
from warpenv.train.runs.config import GroupConfig, TrainConfig
from warpenv.train.runs.metrics import Metrics
from warpenv.train.runs.players import fixed_player, load_policy, model_of, record_of
from warpenv.train.seeds import Seeds

BUILT_IN_CODE = ("warpenv.", "torch.")


class DivergedError(WarpenvError):
    """An observation, a reward, the loss or its gradient is no longer finite."""

    @classmethod
    def after(cls, iteration: int, reason: str) -> "DivergedError":
        """The error of a run that has finished so many iterations."""
        return cls(f"training stopped in iteration {iteration + 1}: {reason}")


class Learning:
    """Gives each group a player or a policy, and each trained group its algorithm.

    `configs` and `resumed` have an entry for each of the `seeds`, and the configs agree in all that shapes
    the work. Raises ValueError for settings that do not fit the simulator.
    """

    def __init__(
        self,
        sim: Simulator,
        seeds: Seeds,
        configs: Sequence[TrainConfig],
        resumed: Sequence[Checkpoint | None],
        execution: Execution,
        models: Mapping[str, ModelFactory],
        players: Mapping[str, Player],
    ) -> None:
        self.sim, self.seeds, self.execution, self.players = sim, seeds, execution, dict(players)
        self.policies: dict[str, Policy] = {}
        self.actors: dict[str, Actor] = {}
        self._scripted = bool(players)
        groups = {name: [config.for_group(name) for config in configs] for name in sim.groups}
        for name, (first, *_) in groups.items():
            self._cast(name, first, models.get(name), resumed)
        if len(self.players) == len(sim.groups):
            raise ValueError("no group is left to train")
        self.is_built_in = all(_is_built_in(groups[name][0], each) for name, each in self.policies.items())
        execution.cpu_graphs &= self.is_built_in  # a replay would freeze what a user's Python decides
        self.rollout = Rollout(sim, configs[0].rollout_length, self.actors, self.players, execution, seeds)
        self.learners = {name: self._learner(name, groups[name]) for name in self.rollout.experience}
        shaped = [name for name in self.learners if sim.groups[name].shaped]
        self._shaping = {name: seeds.listed([each.shaping for each in groups[name]]) for name in shaped}
        self._statistics = [
            f"{key}/{name}" for name, each in self.learners.items() for key in each.statistics
        ]
        self._bind_rollout()

    def _cast(
        self, name: str, config: GroupConfig, model: ModelFactory | None, resumed: Sequence[Checkpoint | None]
    ) -> None:
        """Give a group a player, a policy that learns, or a frozen policy that is its player."""
        if name in self.players or not config.has_network:
            if model is not None:
                raise ValueError(f"the group {name!r} is given a model, but no network plays it")
            if name not in self.players:
                self.players[name] = fixed_player(self.sim, name, config)
                self._scripted |= config.mode == "scripted"
            return
        model, network = model_of(config, model), config.network

        def first_policy(index: int) -> Policy:
            source = resumed[index] or config.load
            if source is None:
                return Policy(self.sim, name, network, model)
            return load_policy(self.sim, name, source, model)

        policy = self.seeds.built(first_policy)
        policy.draws = self.seeds.draws()
        if self.execution.bfloat16:
            policy.use_bfloat16(self.execution.speed.pad_layers and self.sim.device.type == "cuda")
        self.policies[name] = policy
        self.actors[name] = Actor(policy, self.sim.num_envs, self.seeds)
        if config.mode == "frozen":
            self.players[name] = self.actors[name].play

    def _learner(self, name: str, configs: Sequence[GroupConfig]) -> Algorithm:
        algorithm = algorithm_named(configs[0].algorithm)
        settings = algorithm.settings_of([each.algorithm_settings for each in configs], self.seeds)
        return algorithm(self.rollout.experience[name], settings, self.execution)

    def _bind_rollout(self) -> None:
        # A script may read from the device or branch on the data, which a graph would freeze in silence.
        collect = self.rollout.collect
        self._collect = collect if self._scripted else self.execution.graphed(collect)

    def _before_rollout(self, progress: Progress) -> None:
        for name, schedule in self._shaping.items():
            follow(self.rollout.experience[name].shaping_weight, schedule, progress)
        for learner in self.learners.values():
            learner.before_rollout(progress)

    def _update(self, progress: Progress) -> Tensor:
        """Let every algorithm learn from the rollout. Returns their statistics: (*seeds, statistics)."""
        results = []
        for learner in self.learners.values():
            values, names = learner.update(progress), learner.statistics
            is_whole = isinstance(values, Tensor) and values.shape == (*self.seeds.axis, len(names))
            if "loss" not in names or not is_whole:
                raise ValueError(
                    f"{type(learner).__name__}.update must return a tensor with a value for each of its "
                    f"statistics, which must include 'loss'. They are {names}, and it returned {values!r}"
                )
            results.append(values)
        return torch.cat(results, -1)

    def _named(self, values: Sequence[float]) -> Metrics:
        """One seed's statistics, followed by the seconds of the rollout and of the update, by name."""
        return dict(zip([*self._statistics, "time/rollout", "time/update"], values, strict=True))

    def _bad_loss(self, metrics: Metrics) -> str | None:
        """Words for a loss or a gradient that is not finite, if there is one."""
        for name in self.learners:
            loss, norm = metrics[f"loss/{name}"], metrics.get(f"grad_norm/{name}", 0)
            if not math.isfinite(loss + norm):
                return (
                    f"the loss of {name!r} is NaN or infinite (loss {loss:g}, gradient norm {norm:g}). "
                    "Check the scale of the rewards and observations, and the learning rate"
                )
        return None

    def _memories(self) -> dict[str, Tensor]:
        memories = {name: actor.memory for name, actor in self.actors.items()}
        memories |= {f"{name}/critic": each.critic_memory for name, each in self.rollout.experience.items()}
        return {name: memory for name, memory in memories.items() if memory is not None}

    def _played(self) -> dict[str, Tensor]:
        """Copies, named for a checkpoint, of what this process remembers of its episodes."""
        rank = distributed.rank()
        tensors = prefixed(f"memory/{rank}", self._memories())
        for name, learner in self.learners.items():
            tensors |= prefixed(f"replay/{rank}/{name}", learner.replay_state())
        return tensors

    def _restore_played(self, checkpoint: Checkpoint) -> None:
        rank = distributed.rank()
        copy_into(self._memories(), checkpoint.under(f"memory/{rank}"))
        for name, learner in self.learners.items():
            learner.restore_replay(checkpoint.under(f"replay/{rank}/{name}"))

    def _learned(self) -> dict[str, dict[str, Tensor]]:
        """The weights and the optimisers' states themselves, by their prefix in a checkpoint."""
        weights = {f"policy/{name}": policy.state_dict() for name, policy in self.policies.items()}
        return weights | self._optimisers()

    def _optimisers(self) -> dict[str, dict[str, Tensor]]:
        return {f"optimiser/{name}": learner.state() for name, learner in self.learners.items()}

    def _policy_records(self) -> dict[str, PolicyRecord]:
        policies = self.policies.items()
        return {name: record_of(self.sim, name, each.config, each.own_model) for name, each in policies}


def _is_built_in(config: GroupConfig, policy: Policy) -> bool:
    """Whether a group's algorithm, and every module of its policy, is torch's or ours."""
    classes = [algorithm_named(config.algorithm), *map(type, policy.modules())]
    return not policy.own_model and all(each.__module__.startswith(BUILT_IN_CODE) for each in classes)


def copy_into(tensors: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> None:
    """Give each of `tensors` the values that are stored under its name."""
    for name, tensor in tensors.items():
        tensor.copy_(stored[name])
