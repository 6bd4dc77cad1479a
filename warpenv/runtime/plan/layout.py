"""Where every array of a simulator lives: the tables that the kernel's arguments point into."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from warpenv.declare.description import FieldDescription, GroupDescription, describe
from warpenv.declare.spec import MAX_STACK, Spec, State, TranslatedSpec
from warpenv.runtime.plan import staging
from warpenv.runtime.plan.geometry import SHARED_MEMORY, Target, Tiling, default_team_size
from warpenv.schema import Element, Grid, Image, stacked

PREFETCHED_BYTES = 32  # an agent or a thread: a longer array is seldom read whole in a step
MAX_VALUES = 2**25  # in one replica's array, so that indices within a tile fit 32 bits
MAX_ARRAYS = 480  # a kernel's arguments have 4 kB
VECTOR_BYTES = 64  # working arrays start on such a boundary, and a transpose reads this far past the last
CHOICES_PER_WORD = 32


@dataclass(frozen=True)
class DataArray:
    """An array of the data manager. Names that start with `_` are the framework's own."""

    name: str
    kind: str  # state, parameter, constant, random, or scratch that found no room in shared memory
    dtype: np.dtype
    shape: tuple[int, ...]  # without the axis of replicas
    value: np.ndarray | None = None
    interleaved: bool = False  # replicas are the innermost axis in memory


@dataclass(frozen=True)
class Leaf:
    """One tensor of a Step or of the actions, by its path of keys."""

    path: tuple[str, ...]
    dtype: np.dtype
    shape: tuple[int, ...]  # without the axis of replicas


@dataclass(frozen=True)
class Location:
    """Where a kernel finds an array. The kinds are those of cuda_src/warpenv/engine/tile.cuh."""

    kind: Literal["Stored", "StoredRows", "Shared", "Output", "Input", "Local"]
    dtype: np.dtype  # as the kernel reads it
    position: int  # a slot in one of the arguments' tables, or for Local a byte of the working memory
    width: int  # values a replica


@dataclass
class Observed:
    """One tensor of observations, and the arrays that it passes through."""

    route: staging.Route  # such as ("obs", group, key)
    element: Element
    count: int  # agents
    stack: int
    transposed: dict[staging.Route, staging.Block]
    arrays: dict[str, Location] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.count * self.element.size

    @property
    def run(self) -> int:
        """Values of one frame that stay together when frames are stacked."""
        return self.element.channels if isinstance(self.element, Image | Grid) else self.element.size


def nbytes(array: DataArray | Leaf) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def mask_words(choices: int) -> int:
    return math.ceil(choices / CHOICES_PER_WORD)


class Layout:
    """The memory of an environment on one back end. Arrays go by their names in the kernel's headers."""

    def __init__(self, spec: Spec, target: Target, stack: int = 1) -> None:
        if not isinstance(stack, int) or not 1 <= stack <= MAX_STACK:
            raise ValueError(f"stack must be a number of frames from 1 to {MAX_STACK}, got {stack!r}")
        self.spec, self.stack = spec, stack
        self.env = env = describe(spec)
        team_size = spec.team_size
        if target == "cpu" and isinstance(spec, TranslatedSpec):
            team_size = spec.cpu_team_size
        self.tiling = Tiling(target, team_size or default_team_size(env))
        self.work_bytes = 0  # of a tile's working memory
        self.data: list[DataArray] = []
        self.outputs: list[Leaf] = []
        self.inputs: list[Leaf] = []
        self.prefetched: list[Location] = []

        # Shared memory goes to those who ask first: the framework, then scratch, then observations.
        self.episode = self._episode_arrays()
        self.groups = {group.name: self._group_arrays(group) for group in env.groups}
        self.fields = {each.name: self._field(each) for each in env.fields}
        self.pool_size, self.pools = self._pools()
        self.metrics = {name: self._metric(name) for name in env.metrics}
        self.observations = {group.name: self._observations(group) for group in env.groups}
        self.global_state = None
        if env.global_state is not None:
            self.global_state = self._observed(("global_state",), env.global_state, (), stack=1)
        self.work_bytes += VECTOR_BYTES
        if len(self.data) + len(self.outputs) + len(self.inputs) > MAX_ARRAYS:
            raise ValueError(
                f"the environment has more than {MAX_ARRAYS} fields, settings and outputs in all"
            )

    @property
    def passed_bytes(self) -> int:
        """The actions that a replica's step reads and the outputs that it always writes."""
        return sum(
            nbytes(leaf) for leaf in self.inputs + self.outputs if not leaf.path[0].startswith("final_")
        )

    def _episode_arrays(self) -> dict[str, Location]:
        return {
            "Status": self._work("_status", np.int32, 1),
            "Time": self._stored("t", "state", np.int32),
            "Ended": self._stored("_ended", "state", np.uint8),
            "Key": self._stored("_key", "random", np.int32, 2),
            "Episode": self._stored("_episode", "random", np.int32),
            "Samples": self._stored("_samples", "random", np.int32),
            "Terminated": self._output(("terminated",), bool),
            "Truncated": self._output(("truncated",), bool),
            "Length": self._output(("episode", "length"), np.int32),
        }

    def _group_arrays(self, group: GroupDescription) -> dict[str, Location]:
        name, size = group.name, group.size
        arrays = {
            "Reward": self._work(f"_{name}.reward", np.float32, size),
            "Return": self._stored(f"_{name}.return", "state", np.float32, size),
            "RewardOut": self._output(("reward", name), np.float32, size),
            "ReturnOut": self._output(("episode", "return", name), np.float32, size),
            "AliveOut": self._output(("alive", name), bool, size),
            "AgentTerminated": self._output(("agent_terminated", name), bool, size),
            "Illegal": self._output(("illegal", name), bool, size),
        }
        if group.shaped:
            arrays["Shaped"] = self._work(f"_{name}.shaped_reward", np.float32, size)
            arrays["ShapedOut"] = self._output(("shaped_reward", name), np.float32, size)
        if group.mortal:
            arrays["Alive"] = self._stored(f"{name}.alive", "state", bool, size)
        if group.mortal or group.masked:
            arrays["Notes"] = self._work(f"_{name}.notes", np.int32, size)
        if group.actions.branches:
            arrays |= self._discrete_arrays(group)
        if group.actions.num_continuous:
            arrays |= self._continuous_arrays(group)
        return arrays

    def _discrete_arrays(self, group: GroupDescription) -> dict[str, Location]:
        name, size, actions = group.name, group.size, group.actions
        branches = len(actions.branches)
        path = (name, "discrete") if actions.num_continuous else (name,)
        slot = len(self.inputs)
        self.inputs.append(Leaf(path, np.dtype(np.int64), (size, branches) if branches > 1 else (size,)))
        arrays = {
            "Choices32": Location("Input", np.dtype(np.int32), slot, size * branches),
            "Choices64": Location("Input", np.dtype(np.int64), slot, size * branches),
            "Choices": self._work(f"_{name}.choices", np.int32, size * branches),
            "MaskOut": self._output(("action_mask", name), bool, size, actions.num_choices),
            "FinalMaskOut": self._output(("final_action_mask", name), bool, size, actions.num_choices),
        }
        if group.masked or group.mortal:
            words = sum(map(mask_words, actions.branches))
            arrays["Mask"] = self._stored(f"_{name}.mask", "state", np.uint32, words, size)
            arrays["DraftMask"] = self._work(f"_{name}.draft_mask", np.uint32, words * size)
        return arrays

    def _continuous_arrays(self, group: GroupDescription) -> dict[str, Location]:
        values = group.actions.num_continuous
        path = (group.name, "continuous") if group.actions.branches else (group.name,)
        slot = len(self.inputs)
        self.inputs.append(Leaf(path, np.dtype(np.float32), (group.size, values)))
        return {
            "ValuesIn": Location("Input", np.dtype(np.float32), slot, group.size * values),
            "Values": self._work(f"_{group.name}.values", np.float32, group.size * values),
        }

    def _field(self, declared: FieldDescription) -> Location:
        name, dtype, shape = declared.name, declared.dtype, declared.shape
        value = self.spec.fields[name].value
        if declared.kind == "scratch":
            return self._work(f"_scratch.{name}", dtype, math.prod(shape))
        if declared.kind == "constant":
            return self._constant(name, dtype, shape, value)
        return self._stored(name, declared.kind, dtype, *shape, value=value)

    def _pools(self) -> tuple[int, dict[str, Location]]:
        """The number of starts, and the pool of each field that has one."""
        pools = {
            name: each.pool
            for name, each in self.spec.fields.items()
            if isinstance(each, State) and each.pool is not None
        }
        starts = next((len(np.atleast_1d(pool)) for pool in pools.values()), 0)
        arrays = {}
        for name, pool in pools.items():
            shape = (starts, *self.spec.shape_of(name))
            if pool.shape != shape or not starts:
                raise ValueError(
                    f"the pool of {name!r} has shape {pool.shape}; expected a start a row, {shape}"
                )
            arrays[name] = self._constant(f"{name}.pool", self.spec.fields[name].dtype, shape, pool)
        return starts, arrays

    def _metric(self, name: str) -> tuple[Location, Location]:
        """The running total, and the output that shows it."""
        total = self._stored(f"metrics.{name}", "state", np.float32)
        return total, self._output(("episode", name), np.float32)

    def _observations(self, group: GroupDescription) -> dict[str | None, Observed]:
        observed = {}
        for key, element in group.observations.items():
            route = ("obs", group.name) if key is None else ("obs", group.name, key)
            observed[key] = self._observed(route, element, (group.size,), self.stack)
        return observed

    def _observed(
        self, route: staging.Route, element: Element, axes: tuple[int, ...], stack: int
    ) -> Observed:
        on_gpu, narrow, count = self.tiling.target == "cuda", self.tiling.narrow, math.prod(axes)
        transposable = not on_gpu and not narrow and element.dtype == np.float32
        if count == 1 and isinstance(
            self.spec, TranslatedSpec
        ):  # it writes by offset, and knows no inner array
            transposable = False
        transposed = staging.transposed_items(element, count, route) if transposable else {}
        observed = Observed(route, element, count, stack, transposed)

        output, *keys = route
        shape = (*axes, *(stacked(element, stack) if stack > 1 else element).shape)
        observed.arrays["Out"] = self._output(route, element.dtype, *shape)
        observed.arrays["Final"] = self._output((f"final_{output}", *keys), element.dtype, *shape)
        if stack > 1:
            slot = len(self.data)
            name = f"_{'.'.join(route)}.frames"
            self.data.append(DataArray(name, "state", element.dtype, (stack, observed.width)))
            observed.arrays["History"] = Location("StoredRows", element.dtype, slot, stack * observed.width)
        # A GPU stages what fits, so as to write whole lines; a CPU stages only what it will transpose.
        wants_stage = (on_gpu or narrow or transposed) and observed.width > 0
        if wants_stage and (stage := self._local(element.dtype, observed.width)):
            observed.arrays["Stage"] = stage
        return observed

    def _stored(
        self, name: str, kind: str, dtype: DTypeLike, *shape: int, value: np.ndarray | None = None
    ) -> Location:
        held_as = np.int32 if dtype is np.uint32 else dtype  # torch can do little with unsigned words
        array = DataArray(name, kind, np.dtype(held_as), shape, value, interleaved=self.tiling.narrow)
        location = Location("Stored", np.dtype(dtype), len(self.data), _width(name, shape))
        self.data.append(array)
        short = nbytes(array) <= PREFETCHED_BYTES * max(self.tiling.team_size, self.env.num_agents)
        if kind in ("state", "parameter") and short:
            self.prefetched.append(location)
        return location

    def _constant(
        self, name: str, dtype: np.dtype, shape: tuple[int, ...], value: np.ndarray | None
    ) -> Location:
        self.data.append(DataArray(name, "constant", dtype, shape, value))
        return Location("Shared", dtype, len(self.data) - 1, math.prod(shape))

    def _output(self, path: tuple[str, ...], dtype: DTypeLike, *shape: int) -> Location:
        self.outputs.append(Leaf(path, np.dtype(dtype), shape))
        written_as = np.uint8 if dtype is bool else dtype  # g++ does not vectorise a cast to bool
        return Location("Output", np.dtype(written_as), len(self.outputs) - 1, _width(".".join(path), shape))

    def _local(self, dtype: DTypeLike, width: int) -> Location | None:
        """Room in a tile's working memory, unless that is a GPU's shared memory and it is full."""
        exact_size = width * self.tiling.work_pitch * np.dtype(dtype).itemsize
        start = self.work_bytes
        end = start + math.ceil(exact_size / VECTOR_BYTES) * VECTOR_BYTES
        if self.tiling.target == "cuda" and end + VECTOR_BYTES > SHARED_MEMORY:
            return None
        self.work_bytes = end
        return Location("Local", np.dtype(dtype), start, width)

    def _work(self, name: str, dtype: DTypeLike, width: int) -> Location:
        """An array that lasts for one call: in working memory where it fits."""
        return self._local(dtype, _width(name, (width,))) or self._stored(name, "scratch", dtype, width)


def _width(name: str, shape: tuple[int, ...]) -> int:
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"{name} has {math.prod(shape):,} values a replica; the limit is {MAX_VALUES:,}")
    return math.prod(shape)
