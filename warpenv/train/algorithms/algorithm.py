"""What the trainer needs of a learning algorithm, and the kinds of setting that algorithms share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeFloat
from torch import Tensor

from warpenv.train.collect.experience import Experience
from warpenv.train.distributions import ActionDistribution
from warpenv.train.execution import Execution
from warpenv.train.networks import Head, NetworkConfig
from warpenv.train.seeds import Seeds

Fraction = Annotated[float, Field(ge=0, le=1)]
# One value, or several that are spread evenly over the run and joined by straight lines.
Schedule = Annotated[
    tuple[NonNegativeFloat, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
    Field(min_length=1),
]
Progress = float | Tensor  # the share of the run that is done; in a batch, that of each seed


def scheduled(schedule: Schedule, progress: float) -> float:
    """The value of a schedule when the share `progress` of the run is done."""
    return float(np.interp(progress * (len(schedule) - 1), range(len(schedule)), schedule))


def follow(value: Tensor, schedule: Any, progress: Progress) -> None:
    """Write a schedule's present value into a tensor. In a batch, all three have an entry for each seed."""
    if isinstance(progress, Tensor):
        pairs = zip(schedule, progress.tolist(), strict=True)
        value.copy_(torch.tensor([scheduled(*pair) for pair in pairs]))
    else:
        value.fill_(scheduled(schedule, progress))


class AlgorithmSettings(BaseModel):
    """The base of an algorithm's own settings. In a run file they stand beside the group's other ones."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Algorithm(ABC):
    """Improves one group's policy from the `Experience` that each rollout fills.

    Raises ValueError for a loaded policy with another `head`, for a model that has memory unless the
    algorithm `learns_memory`, and for a network for each agent unless it `learns_members`.
    """

    Settings: ClassVar[type[AlgorithmSettings]]
    statistics: ClassVar[tuple[str, ...]]  # what `update` returns; "loss" must be among them
    learns_memory: ClassVar[bool] = False
    learns_members: ClassVar[bool] = False  # whether it keeps apart the networks of `share_weights: false`
    head: ClassVar[Head] = "actor_critic"  # what the outputs of its policies mean
    network_defaults: ClassVar[Mapping[str, Any]] = {}  # where they differ from those of `NetworkSettings`
    unused_network_settings: ClassVar[tuple[str, ...]] = ()  # giving one of these is refused
    # The settings in which the seeds of one batch may differ. A subclass is batched only if it sets this too.
    seed_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, experience: Experience, settings: Any, execution: Execution) -> None:
        self.experience, self.policy = experience, experience.policy
        self._settings, self.execution, self.seeds = settings, execution, experience.seeds
        self.seeds.own(settings, *[name for name, value in settings if isinstance(value, Tensor)])
        experience.actor.behaviour = self.behaviour
        if self.policy.config.head != self.head:
            raise ValueError(
                f"the loaded policy of {self.policy.name!r} has the head {self.policy.config.head!r}, and "
                f"{type(self).__name__} trains the head {self.head!r}: set the `algorithm` that made that "
                "policy, or `mode: frozen`"
            )
        if self.policy.memory_size and not self.learns_memory:
            raise ValueError(
                f"the model of {self.policy.name!r} has memory, which {type(self).__name__} cannot train"
            )
        if self.policy.members.count > 1 and not self.learns_members:
            raise ValueError(
                f"the group {self.policy.name!r} has `share_weights: false`, "
                f"which {type(self).__name__} cannot train"
            )

    @property
    def settings(self) -> Any:
        """They cannot be replaced, since a captured graph would not notice. What varies is a `Schedule`."""
        return self._settings

    @property
    def minibatch_rows(self) -> int:
        """About how many rows of a seed one gradient step passes through the network."""
        return self.experience.size

    @classmethod
    def network(cls, config: NetworkConfig, settings: Any) -> NetworkConfig:
        """The network that it trains, given the one that the group's settings describe."""
        return config.model_copy(update={"head": cls.head})

    @classmethod
    def settings_of(cls, of_each: Sequence[AlgorithmSettings], seeds: Seeds) -> AlgorithmSettings:
        """All seeds' settings as one. In a batch, the `seed_settings` are tensors, or lists of schedules.

        Within `seeds.each`, such a tensor is one seed's number again.
        """
        values = {name: [getattr(each, name) for each in of_each] for name in cls.seed_settings}
        numbers = [name for name, own in values.items() if not isinstance(own[0], tuple)]
        joined = {name: (seeds.tensor if name in numbers else seeds.listed)(values[name]) for name in values}
        return of_each[0].model_copy(update=joined)

    def check_self_play(self) -> None:  # noqa: B027
        """Raise ValueError if it cannot train agents that compete with each other."""

    def before_rollout(self, progress: Progress) -> None:  # noqa: B027
        """Called before each rollout, when the share `progress` of the run is done."""

    def behaviour(self, distribution: Any) -> ActionDistribution:
        """The distribution that training rollouts draw from, given the policy's own.

        It may be captured in a CUDA graph, so what varies must be a tensor that `before_rollout` fills.
        """
        return distribution

    @abstractmethod
    def update(self, progress: Progress) -> Tensor:
        """Learn from the rollout in storage, when the share `progress` of the run is done.

        Returns one float32 value for each of `statistics`, on the device: (*seeds, statistics). Every
        process must call it.
        """

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """What a checkpoint keeps besides the policy. Resuming writes into these very tensors."""

    def replay_state(self) -> dict[str, Tensor]:
        """The past experience of this process that a checkpoint keeps. Its shapes may vary over a run."""
        return {}

    def restore_replay(self, stored: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Take back a `replay_state`. It is not called if the environment was edited since."""
