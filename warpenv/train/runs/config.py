"""The settings of a training run: the `train:` section of a run file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

Width = Annotated[int, Field(ge=1, le=16_384)]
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


def explain(error: ValidationError) -> str:
    """A validation error on one line."""
    faults = (
        [".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")]
        for each in error.errors()
    )
    return "; ".join(": ".join(filter(None, fault)) for fault in faults)


class NetworkConfig(BaseModel):
    """What a policy is built from. A checkpoint keeps it beside the weights."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    hidden: tuple[Width, ...] = (64, 64)  # widths of the hidden layers
    activation: Literal["tanh", "relu"] = "tanh"
    shared_trunk: bool = False  # actor and critic share the encoder and hidden layers
    agent_embedding: Width | Literal[0] = 0  # width of an embedding of the agent's index
    central_critic: bool = False  # the critic also sees the whole replica
    normalise_observations: bool = True
    normalise_values: bool = True
    initial_std: PositiveFloat = 0.6  # of continuous actions, in half-widths of the range
    model: str | None = None  # `module:factory` of your own torch model

    @model_validator(mode="after")
    def _check_trunk(self) -> Self:
        if self.shared_trunk and self.central_critic:
            raise ValueError("a central critic cannot share its trunk with the actor")
        return self


class GroupConfig(NetworkConfig):
    """How one group is played, and how it learns."""

    mode: Literal["train", "frozen", "random", "constant", "scripted"] = "train"
    load: Path | None = None  # a run or checkpoint to take this group's policy from
    action: float = 0  # what a constant group plays
    script: str | None = None  # `module:function` that plays a scripted group

    algorithm: Literal["ppo", "a2c"] = "ppo"  # a2c: one step on the whole rollout
    epochs: PositiveInt = 4
    minibatches: PositiveInt = 4
    clip: PositiveFloat = 0.2
    gamma: Fraction = 0.99  # discount per step of the simulator
    gae_lambda: Fraction = 0.95  # applied once per decision, not on forced steps
    learning_rate: Schedule = (1e-3,)
    entropy_weight: Schedule = (0.0,)
    value_weight: NonNegativeFloat = 0.5
    max_grad_norm: PositiveFloat = 0.5
    normalise_advantages: bool = True
    forced_critic_stride: PositiveInt = 16  # the critic learns one forced step in so many

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if (self.mode == "scripted") != (self.script is not None):
            raise ValueError("`mode: scripted` and `script` go together")
        if self.load is not None and self.mode not in ("train", "frozen"):
            raise ValueError(f"`load` needs `mode: train` or `mode: frozen`, not `mode: {self.mode}`")
        return self

    @property
    def network(self) -> NetworkConfig:
        return NetworkConfig(**self.model_dump(include=set(NetworkConfig.model_fields)))


class SpeedConfig(BaseModel):
    """How the work is run. None of it changes what is optimised."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # auto: bfloat16 where it pays
    cuda_graphs: bool = True
    compile: bool | Literal["auto", "autotune"] = "auto"  # auto: in long runs
    pad_layers: bool = True  # pad bfloat16 products on a GPU to multiples of 8
    fused_adam: bool = True
    skip_forced: bool = True  # leave forced steps and dead agents out of the batches
    shuffle_block: PositiveInt = 32  # large batches are shuffled in runs of this length


class SelfPlayConfig(BaseModel):
    """Play against past checkpoints of the policy, and measure its win rates."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    past_share: Fraction = Field(0.5, description="Share of the replicas with a past opponent.")
    pool_size: Annotated[int, Field(ge=1, le=1024)] = Field(16, description="Checkpoints kept.")
    save_every: PositiveInt = Field(10, description="Iterations between additions to the pool.")
    against: tuple[str, ...] = Field(("random",), description="Fixed policies to measure win rates against.")
    measure_every: PositiveInt = Field(50, description="Iterations between measurements.")
    games: PositiveInt = Field(256, description="Games against each of them, in each measurement.")


class TrainConfig(GroupConfig):
    """A whole run. The fields it inherits are the defaults of every group."""

    total_steps: PositiveInt = 1_000_000  # steps of one replica, summed over all of them
    rollout_length: PositiveInt = 32
    stack: PositiveInt = 1  # observations stacked for the policy
    groups: dict[str, dict[str, Any]] = {}  # what differs for each group
    speed: SpeedConfig = SpeedConfig()
    self_play: SelfPlayConfig | None = None
    target_return: float | None = None  # stop once every trained group averages this
    max_seconds: PositiveFloat | None = None  # stop after this long
    checkpoint_seconds: NonNegativeFloat = 60  # time between checkpoints
    report_episodes: NonNegativeInt = 64  # episodes of each policy in the final report
    baselines: tuple[str, ...] = ("random",)  # fixed policies that the report also shows

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        for name in self.groups:
            try:
                self.for_group(name)
            except ValidationError as error:
                raise ValueError(f"in the group {name!r}: {explain(error)}") from None
        return self

    def for_group(self, name: str) -> GroupConfig:
        defaults = self.model_dump(include=set(GroupConfig.model_fields))
        return GroupConfig.model_validate(defaults | self.groups.get(name, {}))

    def named_code(self) -> list[str]:
        """The models and scripts that these settings would import."""
        groups = [self, *map(self.for_group, self.groups)]
        return sorted({name for group in groups for name in (group.model, group.script) if name})
