"""What the trainer needs of a learning algorithm, and the kinds of setting that algorithms share."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeFloat
from torch import Tensor

from warpenv.train.collect.experience import Experience
from warpenv.train.execution import Execution

Fraction = Annotated[float, Field(ge=0, le=1)]
# One value, or several that are spread evenly over the run and joined by straight lines.
Schedule = Annotated[
    tuple[NonNegativeFloat, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
    Field(min_length=1),
]


def scheduled(schedule: Schedule, progress: float) -> float:
    """The value of a schedule when the share `progress` of the run is done."""
    return float(np.interp(progress * (len(schedule) - 1), range(len(schedule)), schedule))


class AlgorithmSettings(BaseModel):
    """The base of an algorithm's own settings. In a run file they stand beside the group's other ones."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Algorithm(ABC):
    """Improves one group's policy from the `Experience` that each rollout fills.

    Raises ValueError for a model that has memory, unless the algorithm `learns_memory`.
    """

    Settings: ClassVar[type[AlgorithmSettings]]
    statistics: ClassVar[tuple[str, ...]]  # what `update` returns; "loss" must be among them
    learns_memory: ClassVar[bool] = False

    def __init__(self, experience: Experience, settings: Any, execution: Execution) -> None:
        self.experience, self.policy = experience, experience.policy
        self.settings, self.execution = settings, execution
        if self.policy.memory_size and not self.learns_memory:
            raise ValueError(
                f"the model of {self.policy.name!r} has memory, which {type(self).__name__} cannot train"
            )

    @abstractmethod
    def update(self, progress: float) -> Tensor:
        """Learn from the rollout in storage, when the share `progress` of the run is done.

        Returns one float32 value for each of `statistics`, on the device. Every process must call it.
        """

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """What a checkpoint keeps besides the policy. Resuming writes into these very tensors."""
