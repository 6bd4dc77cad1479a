"""Where every array of a simulator lives: the tables that the kernel's arguments point into."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from warpenv.declare.spec import C_TYPES, MAX_STACK, Group, Spec, State
from warpenv.runtime.codegen import cpp
from warpenv.runtime.codegen.writers import Block, Writers
from warpenv.schema import Element, Image, stacked

Target = Literal["cpu", "cuda"]

SHARED_MEMORY = 47 * 1024  # of the 48 kB that a block gets on any GPU; reductions use the rest
PREFETCHED_BYTES = 32  # an agent or a thread: a longer array is seldom read whole in a step
MAX_VALUES = 2**25  # in one replica's array, so that indices within a tile fit 32 bits
MAX_ARRAYS = 480  # a kernel's arguments have 4 kB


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


@dataclass
class Part:
    """One tensor of observations. `arrays` gives the C++ type that finds each of its arrays."""

    name: str | None  # its key, if the observation is a dict
    path: str
    element: Element
    count: int  # agents
    stack: int
    writer: str
    transposed: bool
    blocks: list[Block]
    arrays: dict[str, str] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.count * self.element.size

    @property
    def run(self) -> int:
        """Values of one frame that stay together when frames are stacked."""
        return self.element.channels if isinstance(self.element, Image) else self.element.size


def nbytes(array: DataArray | Leaf) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _named_parts(observation: Element | Mapping[str, Element]) -> Mapping[str | None, Element]:
    return dict(observation.items()) if isinstance(observation, Mapping) else {None: observation}


def _default_team_size(spec: Spec) -> int:
    observed = sum(
        group.size * part.size
        for group in spec.groups.values()
        for part in _named_parts(group.observation).values()
    )
    held = sum(
        math.prod(spec.shape_of(name)) for name, each in spec.fields.items() if each.kind != "constant"
    )
    if spec.num_agents <= 8 and observed + held <= 256:
        return 1
    # A warp does two rounds of agents more cheaply than two warps meet at barriers.
    wanted = max(spec.num_agents if spec.num_agents > 64 else 32, observed // 48)
    return min(256, 1 << (wanted - 1).bit_length())


class Layout:
    def __init__(self, spec: Spec, target: Target, stack: int = 1) -> None:
        if not isinstance(stack, int) or not 1 <= stack <= MAX_STACK:
            raise ValueError(f"stack must be a number of frames from 1 to {MAX_STACK}, got {stack!r}")
        own = ["t", "everyone", "metrics", "global_state", "require"]
        cpp.check_distinct([*own, *spec.groups, *spec.fields], "fields, settings and groups")
        cpp.check_distinct(spec.metrics, "metrics")
        self.spec, self.target, self.stack = spec, target, stack
        self.team_size = spec.team_size or _default_team_size(spec)
        self.narrow = self.team_size == 1
        self.tile_size = 1 if not self.narrow else 32 if target == "cuda" else 64
        # One spare column puts a replica's values in different banks of shared memory.
        self.work_pitch = self.tile_size + (self.narrow and target == "cuda")
        self.work_bytes = 0
        self.data: list[DataArray] = []
        self.outputs: list[Leaf] = []
        self.inputs: list[Leaf] = []
        self.prefetched: list[str] = []
        self.writers = Writers()

        # Shared memory goes to those who ask first: the framework, then scratch, then observations.
        self.episode = self._episode_arrays()
        self.groups = {name: self._group_arrays(name, group) for name, group in spec.groups.items()}
        self.fields = {name: self._field(name) for name in spec.fields}
        self.pool_size, self.pools = self._pools()
        self.metrics = {
            name: (
                self._stored(f"metrics.{name}", "state", np.float32),
                self._output(("episode", name), np.float32),
            )
            for name in spec.metrics
        }
        self.parts = {
            name: [
                self._part(name, key, part, group.size)
                for key, part in _named_parts(group.observation).items()
            ]
            for name, group in spec.groups.items()
        }
        self.global_state = (
            None if spec.global_state is None else self._part(None, None, spec.global_state, 1)
        )
        self.work_bytes += 64  # a transpose reads whole vectors
        if len(self.data) + len(self.outputs) + len(self.inputs) > MAX_ARRAYS:
            raise ValueError(
                f"the environment has more than {MAX_ARRAYS} fields, settings and outputs in all"
            )

    @property
    def tiles_per_block(self) -> int:
        return 1 if self.team_size > 32 else max(1, min(4, SHARED_MEMORY // self.work_bytes))

    @property
    def block_size(self) -> int:
        return max(32, self.team_size) * self.tiles_per_block

    @property
    def passed_bytes(self) -> int:
        """The actions that a replica's step reads and the outputs that it always writes."""
        return sum(
            nbytes(leaf) for leaf in self.inputs + self.outputs if not leaf.path[0].startswith("final_")
        )

    def blocks(self, num_envs: int) -> int:
        return -(-num_envs // (self.tile_size * self.tiles_per_block))

    def _episode_arrays(self) -> dict[str, str]:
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

    def _group_arrays(self, name: str, group: Group) -> dict[str, str]:
        size, actions = group.size, group.actions
        branches, values = len(actions.branches), actions.num_continuous
        arrays = {
            "Reward": self._work(f"_{name}.reward", np.float32, size),
            "Return": self._stored(f"_{name}.return", "state", np.float32, size),
            "RewardOut": self._output(("reward", name), np.float32, size),
            "ReturnOut": self._output(("episode", "return", name), np.float32, size),
            "AliveOut": self._output(("alive", name), bool, size),
            "AgentTerminated": self._output(("agent_terminated", name), bool, size),
            "Illegal": self._output(("illegal", name), bool, size),
        }
        if group.mortal:
            arrays["Alive"] = self._stored(f"{name}.alive", "state", bool, size)
        if group.mortal or group.masked:
            arrays["Notes"] = self._work(f"_{name}.notes", np.int32, size)
        if branches:
            path = (name, "discrete") if values else (name,)
            self.inputs.append(Leaf(path, np.dtype(np.int64), (size, branches) if branches > 1 else (size,)))
            arrays["Choices32"] = f"Input<int, {len(self.inputs) - 1}, {size * branches}>"
            arrays["Choices64"] = f"Input<int64_t, {len(self.inputs) - 1}, {size * branches}>"
            arrays["Choices"] = self._work(f"_{name}.choices", np.int32, size * branches)
            arrays["MaskOut"] = self._output(("action_mask", name), bool, size, actions.num_choices)
            arrays["FinalMaskOut"] = self._output(
                ("final_action_mask", name), bool, size, actions.num_choices
            )
        if branches and (group.masked or group.mortal):
            words = sum(map(mask_words, actions.branches))
            arrays["Mask"] = self._stored(f"_{name}.mask", "state", np.int32, words, size, c_type="uint32_t")
            arrays["DraftMask"] = self._work(f"_{name}.draft_mask", np.int32, words * size, c_type="uint32_t")
        if values:
            path = (name, "continuous") if branches else (name,)
            self.inputs.append(Leaf(path, np.dtype(np.float32), (size, values)))
            arrays["ValuesIn"] = f"Input<float, {len(self.inputs) - 1}, {size * values}>"
            arrays["Values"] = self._work(f"_{name}.values", np.float32, size * values)
        return arrays

    def _field(self, name: str) -> str:
        declared, shape = self.spec.fields[name], self.spec.shape_of(name)
        if name.startswith("_"):
            raise ValueError(f"field {name!r}: names that start with _ are the framework's")
        if declared.kind == "scratch":
            return self._work(f"_scratch.{name}", declared.dtype, math.prod(shape))
        if declared.kind == "constant":
            return self._constant(name, declared.dtype, shape, declared.value)
        return self._stored(name, declared.kind, declared.dtype, *shape, value=declared.value)

    def _pools(self) -> tuple[int, dict[str, str]]:
        pools = {
            name: each.pool
            for name, each in self.spec.fields.items()
            if isinstance(each, State) and each.pool is not None
        }
        size = next((len(np.atleast_1d(pool)) for pool in pools.values()), 0)
        arrays = {}
        for name, pool in pools.items():
            shape = (size, *self.spec.shape_of(name))
            if pool.shape != shape or not size:
                raise ValueError(
                    f"the pool of {name!r} has shape {pool.shape}; expected a start a row, {shape}"
                )
            arrays[name] = self._constant(f"{name}.pool", self.spec.fields[name].dtype, shape, pool)
        return size, arrays

    def _part(self, group: str | None, name: str | None, element: Element, count: int) -> Part:
        keys = tuple(key for key in (group, name) if key is not None)
        output, stack, axes = ("obs", self.stack, (count,)) if group else ("global_state", 1, ())
        path = ".".join((output, *keys))
        if not isinstance(element, Element):
            raise ValueError(f"{path} must be a warpenv.schema element, got {element!r}")
        transposable = self.target == "cpu" and not self.narrow and element.dtype == np.float32
        writer, transposed = self.writers.items(element, count, path, 0 if transposable else None)
        blocks = self.writers.take_blocks(count * element.size)
        part = Part(name, path, element, count, stack, writer, transposed, blocks)
        shape = (*axes, *(stacked(element, stack) if stack > 1 else element).shape)
        part.arrays["Out"] = self._output((output, *keys), element.dtype, *shape)
        part.arrays["Final"] = self._output((f"final_{output}", *keys), element.dtype, *shape)
        if stack > 1:
            self.data.append(DataArray(f"_{path}.frames", "state", element.dtype, (stack, part.width)))
            slot, width = len(self.data) - 1, stack * part.width
            part.arrays["History"] = f"StoredRows<{C_TYPES[element.dtype]}, {slot}, {width}>"
        # A GPU stages what fits, so as to write whole lines; a CPU stages only what it will transpose.
        staged = self.target == "cuda" or self.narrow or blocks
        if staged and part.width and (stage := self._local(element.dtype, part.width)):
            part.arrays["Stage"] = stage
        return part

    def _stored(
        self,
        name: str,
        kind: str,
        dtype: DTypeLike,
        *shape: int,
        value: np.ndarray | None = None,
        c_type: str = "",
    ) -> str:
        self.data.append(DataArray(name, kind, np.dtype(dtype), shape, value, interleaved=self.narrow))
        array = f"Stored<{c_type or C_TYPES[np.dtype(dtype)]}, {len(self.data) - 1}, {_width(name, shape)}>"
        short = nbytes(self.data[-1]) <= PREFETCHED_BYTES * max(self.team_size, self.spec.num_agents)
        if kind in ("state", "parameter") and short:
            self.prefetched.append(array)
        return array

    def _constant(self, name: str, dtype: np.dtype, shape: tuple[int, ...], value: np.ndarray | None) -> str:
        self.data.append(DataArray(name, "constant", dtype, shape, value))
        return f"Shared<{C_TYPES[dtype]}, {len(self.data) - 1}>"

    def _output(self, path: tuple[str, ...], dtype: DTypeLike, *shape: int) -> str:
        self.outputs.append(Leaf(path, np.dtype(dtype), shape))
        c_type = (
            "uint8_t" if dtype is bool else C_TYPES[np.dtype(dtype)]
        )  # g++ does not vectorise a cast to bool
        return f"Output<{c_type}, {len(self.outputs) - 1}, {_width('.'.join(path), shape)}>"

    def _local(self, dtype: DTypeLike, width: int, c_type: str = "") -> str | None:
        size = -(-width * self.work_pitch * np.dtype(dtype).itemsize // 64) * 64
        if self.target == "cuda" and self.work_bytes + size + 64 > SHARED_MEMORY:
            return None
        self.work_bytes += size
        return f"Local<{c_type or C_TYPES[np.dtype(dtype)]}, {self.work_bytes - size}, {width}>"

    def _work(self, name: str, dtype: DTypeLike, width: int, c_type: str = "") -> str:
        local = self._local(dtype, _width(name, (width,)), c_type)
        return local or self._stored(name, "scratch", dtype, width, c_type=c_type)


def mask_words(choices: int) -> int:
    return -(-choices // 32)


def _width(name: str, shape: tuple[int, ...]) -> int:
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"{name} has {math.prod(shape):,} values a replica; the limit is {MAX_VALUES:,}")
    return math.prod(shape)
