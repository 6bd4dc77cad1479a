"""What an environment declares: its fields, its groups of agents and where its rules are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from warpenv.schema import Actions, Discrete, Observation, Ranges, stacked

C_TYPES = {
    np.dtype(np.bool_): "bool",
    np.dtype(np.int8): "int8_t",
    np.dtype(np.uint8): "uint8_t",
    np.dtype(np.int16): "int16_t",
    np.dtype(np.int32): "int",
    np.dtype(np.int64): "int64_t",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
}
MAX_AGENTS = 2**20
MAX_STACK = 1024

Dimension = str | int  # a name is that of a size, a group, or "everyone"


class Field:
    """A typed array. Python's `float` and `int` stand for the 32-bit types.

    Each of `dims` is a number, or the name of a size, of a group, or "everyone". With none it is a scalar.
    Raises ValueError for a type that a kernel cannot hold.
    """

    kind: ClassVar[str]
    value: np.ndarray | None = None

    def __init__(self, dtype: DTypeLike, *dims: Dimension) -> None:
        if dtype is float or dtype is int:
            dtype = np.float32 if dtype is float else np.int32
        self.dtype = np.dtype(dtype)
        if self.dtype not in C_TYPES:
            raise ValueError(
                f"a field cannot hold {self.dtype}; the types are {', '.join(map(str, C_TYPES))}"
            )
        self.dims = dims


class State(Field):
    """Per replica, and written afresh by each reset, which first copies in a row of any `pool`.

    `pool` is (starts, *dims). `sim.data` shows the field as (envs, *dims).
    """

    kind = "state"

    def __init__(self, dtype: DTypeLike, *dims: Dimension, pool: ArrayLike | None = None) -> None:
        super().__init__(dtype, *dims)
        self.pool = None if pool is None else np.asarray(pool)


class Parameter(Field):
    """Per replica, (envs, *dims), and kept across resets. It starts as `value`, which is broadcast."""

    kind = "parameter"

    def __init__(self, dtype: DTypeLike, *dims: Dimension, value: ArrayLike = 0) -> None:
        super().__init__(dtype, *dims)
        self.value = np.asarray(value)


class Constant(Field):
    """Shared by all replicas, and read-only in a kernel. Without `dims` it takes the shape of its value."""

    kind = "constant"

    def __init__(self, dtype: DTypeLike, *dims: Dimension, value: ArrayLike) -> None:
        self.value = np.asarray(value)
        super().__init__(dtype, *(dims or self.value.shape))


class Scratch(Field):
    """A team's working memory, which lasts for one call of `reset`, `step` or `observe`."""

    kind = "scratch"


@dataclass(frozen=True)
class Group:
    """`size` agents that share one observation schema and one set of actions.

    `observation` is a `warpenv.schema` element or a dict of them, and `action` is a `Discrete`, a `Ranges` or
    a dict of them. Raises ValueError for a size out of range, masks without a discrete action, a
    `dead_choice` that some branch lacks, or that or `dead_earn` in a group that is not mortal.
    """

    size: int
    observation: Observation
    action: Discrete | Ranges | Mapping[str, Discrete | Ranges] | Actions
    masked: bool = False  # the rules may forbid choices
    mortal: bool = False  # agents may leave and spawn
    bounds: tuple[ArrayLike, ArrayLike] | None = None  # of the observation's values, for its gymnasium space
    dead_earn: bool = False  # the dead still get the rewards that the rules write for them
    shaped: bool = False  # agents have a `shaped_reward`, which guides training and is no part of the return
    dead_choice: int = 0  # the one choice that the dead have, on each branch
    actions: Actions = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or not 1 <= self.size <= MAX_AGENTS:
            raise ValueError(f"a group has from 1 to {MAX_AGENTS:,} agents, got {self.size!r}")
        object.__setattr__(self, "actions", Actions(self.action))
        if self.masked and not self.actions.branches:
            raise ValueError("a masked group needs a Discrete action")
        if self.dead_earn and not self.mortal:
            raise ValueError("dead_earn=True needs mortal=True: nobody dies in a group that is not mortal")
        choices = min(self.actions.branches, default=1)
        if type(self.dead_choice) is not int or not 0 <= self.dead_choice < choices:
            raise ValueError(f"dead_choice must be an int from 0 to {choices - 1}, got {self.dead_choice!r}")
        if self.dead_choice and not self.mortal:
            raise ValueError("dead_choice needs mortal=True: nobody dies in a group that is not mortal")

    def stacked(self, frames: int) -> "Group":
        """The group as a policy sees it when the last `frames` observations are joined."""
        if frames == 1:
            return self
        return replace(self, observation=stacked(self.observation, frames), bounds=None)


def _can_hold_turn(declared: Field | None) -> bool:
    if not isinstance(declared, State):
        return False
    return (
        declared.dims == ("everyone",)
        if declared.dtype == bool
        else (not declared.dims and declared.dtype.kind != "f")
    )


@dataclass(frozen=True, kw_only=True)
class Spec:
    """An environment under fixed settings.

    Rules in C++ are in the file `source`, or in the string `code`. With neither, the rules are the
    environment's methods `reset`, `step` and `observe`.
    docs/declarations.md describes each argument. Raises ValueError for one that is invalid.
    """

    source: str | Path | None = None
    code: str | None = None
    groups: Mapping[str, Group]
    fields: Mapping[str, Field] = field(default_factory=dict)
    sizes: Mapping[str, int | bool] = field(default_factory=dict)  # compile-time constants
    metrics: Sequence[str] = ()  # totals of an episode, which the rules add to
    global_state: Any = None  # a schema element, for a centralised critic
    world_reward: Literal["sum", "mean"] = "sum"  # how a VectorEnv joins the agents' rewards
    turn: str | None = None  # the State field that says whose turn it is
    team_size: int | None = None  # GPU threads a replica: 1, or a multiple of 32. None picks by size
    check_indices: bool = True  # False lets an index out of range corrupt memory, except under `debug`

    def __post_init__(self) -> None:
        if self.source is not None and self.code is not None:
            raise ValueError("a Spec takes either source= (a .cu file) or code= (its text), and not both")
        if not self.groups:
            raise ValueError("a Spec needs at least one group")
        for entries, kind in ((self.groups, Group), (self.fields, Field), (self.sizes, int)):
            for name, entry in entries.items():
                if not isinstance(entry, kind):
                    raise ValueError(f"{name!r} must be of type {kind.__name__}, got {entry!r}")
        for name, size in self.sizes.items():
            agents = self.groups[name].size if name in self.groups else self.num_agents
            if name in (*self.groups, "everyone") and size != agents:
                raise ValueError(
                    f"as a dimension, {name!r} would be both {agents} agents and the size {size}"
                )
        if isinstance(self.metrics, str) or {"return", "length"} & set(self.metrics):
            raise ValueError(f"metrics is a list of names other than return and length, got {self.metrics!r}")
        if self.world_reward not in ("sum", "mean"):
            raise ValueError(f"world_reward must be sum or mean, got {self.world_reward!r}")
        if self.team_size not in (None, 1, *range(32, 1025, 32)):
            raise ValueError(f"team_size must be 1 or a multiple of 32 up to 1024, got {self.team_size!r}")
        if self.turn is not None and not _can_hold_turn(self.fields.get(self.turn)):
            raise ValueError(
                "turn must name a field that is State(int), for an agent's id, or "
                f'State(bool, "everyone"), got {self.turn!r}'
            )

    @property
    def has_python_rules(self) -> bool:
        """Whether the rules are the environment's methods, and have not been translated."""
        return self.source is None and self.code is None

    @property
    def num_agents(self) -> int:
        """In all groups together."""
        return sum(group.size for group in self.groups.values())

    def shape_of(self, name: str) -> tuple[int, ...]:
        """A field's shape, without the axis of replicas."""
        known = {
            "everyone": self.num_agents,
            **{key: group.size for key, group in self.groups.items()},
            **self.sizes,
        }
        shape = tuple(known.get(dim, dim) if isinstance(dim, str) else dim for dim in self.fields[name].dims)
        for dim in shape:
            if not isinstance(dim, int) or dim < 1:
                raise ValueError(
                    f"field {name!r} has the dimension {dim!r}, which is neither a positive integer "
                    f"nor one of {', '.join(known)}"
                )
        return tuple(map(int, shape))


@dataclass(frozen=True, kw_only=True)
class TranslatedSpec(Spec):
    """A Spec whose `code` was translated from Python, with the scratch that it needs among the fields."""

    cpu_team_size: int = 1  # may be wide where `team_size` is 1, since serial rules suit that layout on a CPU
    files: tuple[str, ...] = ()  # those that hold the rules
    loops_in_order: tuple[str, ...] = ()  # a message for each loop of the author's that is not parallel
    ingredients: tuple[tuple[str, str], ...] = ()  # the name and content of each function that was read
