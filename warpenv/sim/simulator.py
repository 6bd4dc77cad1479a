"""A batch of replicas of one environment, on one device."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NoReturn, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from warpenv.declare.environment import Environment
from warpenv.errors import WarpenvError
from warpenv.runtime import seeding
from warpenv.runtime.backends import devices
from warpenv.runtime.data import DataManager
from warpenv.runtime.engine import Engine
from warpenv.runtime.layout import Layout
from warpenv.runtime.protocol import CallFlag
from warpenv.sim.inputs import ActionDict, ActionPacker
from warpenv.sim.settings import Settings
from warpenv.sim.snapshot import FORMAT_VERSION, Snapshot
from warpenv.sim.step import Outputs, RolloutStorage, Step

Autoreset = Literal["same_step", "next_step", "disabled"]
_MODE_FLAGS = {
    "same_step": CallFlag.AUTO_RESET | CallFlag.KEEP_FINAL,
    "next_step": CallFlag.AUTO_RESET,
    "disabled": CallFlag(0),
}
_SAVED = ("state", "parameter", "constant", "random")


def _count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}")
    return int(value)


class Simulator:
    """Made by `warpenv.make`. Calls return new tensors, or overwrite the Step given as `out`."""

    def __init__(
        self,
        env: Environment,
        num_envs: int = 1,
        device: str | torch.device = "auto",
        autoreset: Autoreset = "same_step",
        debug: bool = False,
        stack: int = 1,
    ) -> None:
        if autoreset not in _MODE_FLAGS:
            raise ValueError(f"autoreset must be one of {', '.join(_MODE_FLAGS)}, got {autoreset!r}")
        self.spec = env.full_spec()
        self.num_envs, self.device = _count(num_envs, "num_envs"), devices.resolve(device)
        self.autoreset, self.stack = autoreset, stack
        self._engine: Engine | None = Engine(self.spec, self.num_envs, self.device, stack, debug)
        self._settings = Settings(env, self.engine.layout)
        self.data.setters = dict.fromkeys(self._settings.names, self._settings.change)
        self.groups = {name: group.stacked(stack) for name, group in self.spec.groups.items()}
        self.global_state = self.spec.global_state
        self.inputs = ActionPacker(self.engine, self.num_envs, self.device)
        self.outputs = Outputs(self.engine, self.num_envs, self.device, autoreset == "same_step")
        self.flags = int(_MODE_FLAGS[autoreset])  # of every call
        self.new_flags = int(CallFlag.CLEAR_FINAL) if autoreset == "same_step" else 0
        self._started = False
        self._seed(seeding.entropy(), None, 0)

    def __repr__(self) -> str:
        return f"<Simulator of {self.num_envs} × {type(self.env).__name__} on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a simulator cannot be copied or pickled: make another, and restore this one's snapshot()"
        )

    @property
    def env(self) -> Environment:
        """The settings as they are now, after any assignment to `data` or `restore`."""
        return self._settings.env

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise WarpenvError("the simulator is closed")
        return self._engine

    @property
    def data(self) -> DataManager:
        return self.engine.data

    @property
    def layout(self) -> Layout:
        """Every array of this simulator: its data, its outputs and its inputs."""
        return self.engine.layout

    @property
    def ended(self) -> torch.Tensor:
        """Bool (envs,): the replicas whose episode is over, and which wait for a reset."""
        return self.data.tensors["_ended"] != 0

    @property
    def episode_numbers(self) -> torch.Tensor:
        """Int (envs,): how many episodes each replica has finished since it was seeded."""
        return self.data.tensors["_episode"].clone()

    def require_episode(self) -> None:
        """Raise WarpenvError if the simulator is closed, or has not been reset yet."""
        self.running_engine()

    def pack_step(self, actions: Sequence[np.ndarray]) -> bytes:
        """The `call` of `step_packed`, for an array of the type and size of each of `inputs.leaves`.

        The caller keeps the arrays alive, and writes each step's actions into them. For a CPU only.
        """
        flags = self.flags | self.new_flags | CallFlag.STEP
        for slot, array in enumerate(actions):
            if array.dtype == np.int64:
                flags |= CallFlag.FIRST_WIDE << slot
        return self.engine.pack_call(flags, *(array.ctypes.data for array in actions))

    def step_packed(self, outputs: bytes, call: bytes) -> None:
        """Step with no torch call, for adapters: the arguments come from `outputs.pack` and `pack_step`."""
        self.running_engine().run(outputs, call)

    @contextmanager
    def diagnosing(
        self, *, reverse_items: bool = False, mark_unwritten: bool = False, kernel: Any = None
    ) -> Iterator[None]:
        """Within the block, a debug build runs as `warpenv check` needs it to.

        `reverse_items` runs the items of each phase last to first. `mark_unwritten` starts each observation
        at −0.0. `kernel` runs in place of the simulator's own.
        """
        engine = self.engine
        usual = self.flags, engine.kernel
        if reverse_items:
            self.flags |= int(CallFlag.REVERSED)
        if mark_unwritten:
            self.flags |= int(CallFlag.MARKED)
        engine.kernel = kernel or engine.kernel
        try:
            yield
        finally:
            self.flags, engine.kernel = usual

    def running_engine(self) -> Engine:
        engine = self.engine
        if not self._started:
            raise WarpenvError("the simulator has no episode yet: call reset() first")
        return engine

    def reset(
        self,
        seed: seeding.Seed = None,
        mask: ArrayLike | torch.Tensor | None = None,
        out: Step | None = None,
        first_replica: int = 0,
    ) -> Step:
        """Start new episodes, in the replicas where `mask` is true or in all.

        An int seed keys replica i on (seed, first_replica + i). A list has a seed, or None, for each
        replica. Without a seed the random streams go on.
        """
        engine = self.engine if mask is None else self.running_engine()
        chosen = None if mask is None else self._replica_mask(mask)
        if out is not None:
            self.outputs.claim(out)  # refuse a bad one before the seeds change
        if seed is not None:
            self._seed(seed, chosen, first_replica)
        self._started = True
        return self._run_plain(engine, CallFlag.RESET, out, 0 if chosen is None else chosen.data_ptr())

    def step(self, actions: ActionDict | torch.Tensor, out: Step | None = None) -> Step:
        engine = (self._started and self._engine) or self.running_engine()
        if out is None:
            call, _alive = self.inputs.pack(actions, self.flags | self.new_flags | _STEP)
            out = self.outputs.new()
        else:
            call, _alive = self.inputs.pack(actions, self.flags | _STEP)
        engine.run(self.outputs.claim(out), call)
        return out

    def observe(self, out: Step | None = None) -> Step:
        """Observations and masks of the state as it is now, with zero rewards and no flag raised."""
        return self._run_plain(self.running_engine(), CallFlag(0), out)

    def sample_actions(self, out: ActionDict | None = None) -> ActionDict:
        """Uniformly random legal actions, drawn on the device."""
        engine = self.running_engine()
        actions = self.inputs.empty() if out is None else out
        call, tensors = self.inputs.pack(actions, _SAMPLE, convert=False)
        torch.autograd.graph.increment_version(tensors)
        engine.sample(call)
        return actions

    def rollout_storage(self, steps: int) -> RolloutStorage:
        """Time-major tensors of `steps + 1` rows: one for the state to start from, and one for each step."""
        self.engine  # noqa: B018  (refuses once closed)
        return self.outputs.rollout(_count(steps, "steps"))

    def check_errors(self) -> None:
        """Wait for the device, and raise any fault that a kernel has recorded."""
        self.engine.faults.check()

    def snapshot(self) -> Snapshot:
        self.running_engine().faults.check()
        saved = self.data.of_kind(*_SAVED)
        return Snapshot(
            {name: torch.empty(x.shape, dtype=x.dtype).copy_(x) for name, x in saved.items()}, self._layout()
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot, its numeric settings included. `observe()` then gives its observations."""
        saved = self.data.of_kind(*_SAVED)
        snapshot.check_fits(self._layout(), saved)
        self._settings.adopt(self.data, snapshot.tensors)
        for name, tensor in saved.items():
            tensor.copy_(snapshot.tensors[name])
        self._started = True

    def copy_replica(
        self,
        source: int,
        targets: int | Sequence[int] | torch.Tensor | None = None,
        *,
        parameters: bool = False,
        random_state: bool = False,
    ) -> None:
        """Give the `targets` (indices or a mask; by default all replicas) the state of replica `source`."""
        self.running_engine()
        source = int(self._replica_indices(operator.index(source))[0])
        chosen = slice(None) if targets is None else self._replica_indices(targets)
        kinds = ["state", *["parameter"] * parameters, *["random"] * random_state]
        for tensor in self.data.of_kind(*kinds).values():
            tensor[chosen] = tensor[source].clone()

    def render(self, replica: int = 0) -> np.ndarray:
        """One replica as (height, width, 3) bytes."""
        data, index = self.running_engine().data, int(self._replica_indices(replica)[0])
        shared = data.of_kind("constant")
        return self.env.render(
            {name: (x if name in shared else x[index]).cpu().numpy() for name, x in data.items()}
        )

    def close(self) -> None:
        """Free the memory, and raise any fault that is still unreported. Tensors handed out stay valid."""
        engine, self._engine = self._engine, None
        if engine is not None:
            del self.outputs
            engine.faults.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run_plain(self, engine: Engine, flags: int, out: Step | None, first_input: int = 0) -> Step:
        if out is None:
            out, flags = self.outputs.new(), flags | self.new_flags
        unused = [0] * (len(self.inputs.leaves) - 1)
        engine.run(self.outputs.claim(out), engine.pack_call(self.flags | flags, first_input, *unused))
        return out

    def _seed(self, seed: seeding.Seed, chosen: torch.Tensor | None, first_replica: int) -> None:
        seed = seed.tolist() if isinstance(seed, torch.Tensor) else seed
        keys, given = (
            torch.from_numpy(x).to(self.device) for x in seeding.keys(seed, self.num_envs, first_replica)
        )
        given, tensors = given if chosen is None else given & chosen, self.data.tensors
        tensors["_key"].copy_(torch.where(given[:, None], keys, tensors["_key"]))
        tensors["_episode"].masked_fill_(given, -1)  # the reset counts it up
        tensors["_samples"].masked_fill_(given, 0)

    def _replica_mask(self, mask: ArrayLike | torch.Tensor) -> torch.Tensor:
        chosen = mask if isinstance(mask, torch.Tensor) else torch.from_numpy(np.array(mask))
        if chosen.dtype != torch.bool or chosen.shape != (self.num_envs,):
            raise ValueError(
                f"a mask of replicas is bool ({self.num_envs},), got {chosen.dtype} {tuple(chosen.shape)}"
            )
        return chosen.to(self.device).contiguous()

    def _replica_indices(self, replicas: Any) -> torch.Tensor:
        indices = torch.as_tensor(replicas).cpu().reshape(-1)
        if indices.dtype == torch.bool:
            return self._replica_mask(indices).nonzero()[:, 0]
        if len(indices) and (
            indices.is_floating_point() or indices.min() < 0 or indices.max() >= self.num_envs
        ):
            raise ValueError(f"replicas are numbered 0 to {self.num_envs - 1}, got {replicas}")
        return indices.to(self.device, torch.int64)

    def _layout(self) -> dict[str, Any]:
        groups = {name: [group.size, *group.actions.branches] for name, group in self.groups.items()}
        return {"version": FORMAT_VERSION, "environment": type(self.env).__name__, "groups": groups}


_STEP, _SAMPLE = int(CallFlag.STEP), int(CallFlag.SAMPLE)  # plain ints: an IntFlag's `|` costs a microsecond
