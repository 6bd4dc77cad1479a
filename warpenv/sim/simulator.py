"""A batch of replicas of one environment, on one device."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NoReturn, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from warpenv.declare.environment import Environment
from warpenv.errors import WarpenvError
from warpenv.rules.interpreter.kernel import InterpreterKernel
from warpenv.rules.specs import compiled_spec, python_spec
from warpenv.runtime import private, seeding
from warpenv.runtime.backends import devices
from warpenv.runtime.data import DataManager
from warpenv.runtime.engine import Engine
from warpenv.runtime.plan.layout import Layout
from warpenv.runtime.protocol import CallFlag
from warpenv.sim.inputs import ActionDict, ActionPacker
from warpenv.sim.outputs import Outputs
from warpenv.sim.settings import Settings
from warpenv.sim.snapshot import FORMAT_VERSION, Snapshot
from warpenv.sim.step import RolloutStorage, Step

Autoreset = Literal["same_step", "next_step", "disabled"]
_MODE_FLAGS = {
    "same_step": CallFlag.AUTO_RESET | CallFlag.KEEP_FINAL,
    "next_step": CallFlag.AUTO_RESET,
    "disabled": CallFlag(0),
}
_SAVED = ("state", "parameter", "constant", "random")
_STEP, _SAMPLE = int(CallFlag.STEP), int(CallFlag.SAMPLE)  # plain ints: an IntFlag's `|` costs a microsecond


def _count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}")
    return int(value)


class Simulator:
    """A batch of `num_envs` replicas of one environment on `device`, made by `warpenv.make`.

    Calls return new tensors, or overwrite the Step given as `out`. `groups` has each group as a policy sees
    it, `spec` the declaration, and `data` the fields. Every call raises WarpenvError after `close`, and
    KernelError for a fault in the rules; on a GPU that may be an earlier call's.
    """

    def __init__(
        self,
        env: Environment,
        num_envs: int = 1,
        device: str | torch.device = "auto",
        autoreset: Autoreset = "same_step",
        debug: bool = False,
        stack: int = 1,
        interpret: bool = False,
    ) -> None:
        if autoreset not in _MODE_FLAGS:
            raise ValueError(f"autoreset must be one of {', '.join(_MODE_FLAGS)}, got {autoreset!r}")
        if interpret and str(device) not in ("auto", "cpu"):
            raise ValueError(f"interpret=True runs on the CPU, and device is {device!r}")
        declare = python_spec if interpret else compiled_spec
        self.spec = declare(env)
        self.num_envs = _count(num_envs, "num_envs")
        self.device = torch.device("cpu") if interpret else devices.resolve(device)
        self.autoreset, self.stack = autoreset, stack
        interpreter = partial(InterpreterKernel, env) if interpret else None
        self._engine: Engine | None = Engine(self.spec, self.num_envs, self.device, stack, debug, interpreter)
        self._settings = Settings(env, self._open_engine().layout, declare)
        if interpret:
            self._open_engine().kernel.settings = self._settings
        self.data.guard_settings(frozenset(self._settings.numbers), self._settings.change)
        self.groups = {name: group.stacked(stack) for name, group in self.spec.groups.items()}
        self.global_state = self.spec.global_state
        self.inputs = ActionPacker(self._open_engine(), self.num_envs, self.device)
        self.outputs = Outputs(self._open_engine(), self.num_envs, self.device, autoreset == "same_step")
        self._flags = int(_MODE_FLAGS[autoreset])  # of every call
        self._new_flags = int(CallFlag.CLEAR_FINAL) if autoreset == "same_step" else 0  # of one without `out`
        self._started = False
        self._seed(seeding.entropy(), None, 0)

    def __repr__(self) -> str:
        return f"<Simulator of {self.num_envs} × {type(self.env).__name__} on {self.device}>"

    def __setattr__(self, name: str, value: Any) -> None:
        settings = vars(self).get("_settings")
        if settings and name in type(settings.env).model_fields and name not in vars(self):
            raise AttributeError(
                f"{name} is a setting: change it with sim.data[{name!r}] = ..., or give it to make"
            )
        super().__setattr__(name, value)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a simulator cannot be copied or pickled: make another, and restore this one's snapshot()"
        )

    @property
    def env(self) -> Environment:
        """The settings as they are now, after any assignment to `data` or `restore`."""
        return self._settings.env

    @property
    def data(self) -> DataManager:
        """Writable views of the fields and numeric settings, by name. Assign to a name to copy into it."""
        return self._open_engine().data

    @property
    def layout(self) -> Layout:
        """Every array of this simulator: its data, its outputs and its inputs."""
        return self._open_engine().layout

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
        self._running_engine()

    def pack_step(self, actions: Sequence[np.ndarray]) -> bytes:
        """The `call` of `step_packed`, for an array of the type and size of each of `inputs.leaves`.

        The caller keeps the arrays alive, and writes each step's actions into them. For a CPU only.
        """
        flags = self._flags | self._new_flags | CallFlag.STEP
        for slot, array in enumerate(actions):
            if array.dtype == np.int64:
                flags |= CallFlag.FIRST_WIDE << slot
        return self._open_engine().pack_call(flags, *(array.ctypes.data for array in actions))

    def step_packed(self, outputs: bytes, call: bytes) -> None:
        """Step with no torch call, for adapters: the arguments come from `outputs.pack` and `pack_step`."""
        self._running_engine().run(outputs, call)

    @contextmanager
    def diagnosing(
        self,
        *,
        reverse_items: bool = False,
        mark_unwritten: bool = False,
        written_rewards: bool = False,
        kernel: Any = None,
    ) -> Iterator[None]:
        """Within the block, a debug build runs as `warpenv check` needs it to.

        `reverse_items` runs the items of each phase last to first. `mark_unwritten` starts each observation
        at −0.0. `written_rewards` shows the rewards that the rules wrote, even those that are not paid.
        `kernel` runs in place of the simulator's own.
        """
        engine = self._open_engine()
        usual = self._flags, engine.kernel
        if reverse_items:
            self._flags |= int(CallFlag.REVERSED)
        if mark_unwritten:
            self._flags |= int(CallFlag.MARKED)
        if written_rewards:
            self._flags |= int(CallFlag.WRITTEN_REWARDS)
        engine.kernel = kernel or engine.kernel
        try:
            yield
        finally:
            self._flags, engine.kernel = usual

    def reset(
        self,
        seed: seeding.Seed = None,
        mask: ArrayLike | torch.Tensor | None = None,
        out: Step | None = None,
        first_replica: int = 0,
    ) -> Step:
        """Start new episodes, in the replicas where `mask` is true or in all.

        An int seed keys replica i on (seed, first_replica + i). A list has a seed, or None, for each
        replica. Without a seed the random streams go on. `mask` is bool (envs,).
        """
        engine = self._running_engine(needs_episode=mask is not None)
        chosen = None if mask is None else self._replica_mask(mask)
        if out is not None:
            self.outputs.binding_of(out)  # refuse a bad one before the seeds change
        if seed is not None:
            self._seed(seed, chosen, first_replica)
        self._started = True
        return self._run_without_actions(engine, CallFlag.RESET, out, chosen)

    def step(self, actions: ActionDict | torch.Tensor, out: Step | None = None) -> Step:
        """Play one step in every replica.

        `actions` has an entry for each group; a lone group's needs no dict. One discrete branch is integers
        (envs, agents), several are (envs, agents, branches), and ranges are floats (envs, agents, values).
        A group with both has a dict of "discrete" and "continuous". A group whose actuators have names may
        instead have a dict by those names, with each actuator's tensor shaped by the same rule.

        Raises ValueError for a wrong shape or type, KernelError for an action that is out of range or not
        finite, and WarpenvError before the first reset.
        """
        self._running_engine()
        # `_read` keeps converted actions alive until the kernel is launched.
        if out is None:
            call, _read = self.inputs.pack(actions, self._flags | self._new_flags | _STEP)
            return self.outputs.write_new(call)
        call, _read = self.inputs.pack(actions, self._flags | _STEP)
        self.outputs.write_over(out, call)
        return out

    def observe(self, out: Step | None = None) -> Step:
        """Observations and masks of the state as it is now, with zero rewards and no flag raised."""
        return self._run_without_actions(self._running_engine(), CallFlag(0), out)

    def sample_actions(self, out: ActionDict | None = None) -> ActionDict:
        """Uniformly random legal actions, drawn on the device, in the form that `step` takes."""
        engine = self._running_engine()
        actions = self.inputs.empty() if out is None else out
        call, tensors = self.inputs.pack(actions, _SAMPLE, convert=False)
        private.increment_version(tensors)
        engine.sample(call)
        return actions

    def named_actions(self, actions: ActionDict | torch.Tensor) -> ActionDict:
        """The actions of some or all groups, in any form that `step` takes, as dicts by actuator name.

        A group whose one actuator has no name keeps its tensor. The tensors are int64 or float32 on `device`,
        and are views of the given ones if those were so. Raises ValueError for a wrong name, shape or type.
        """
        return {group: own.get("", own) for group, own in self.inputs.split(actions).items()}

    def rollout_storage(self, steps: int) -> RolloutStorage:
        """Time-major tensors of `steps + 1` rows: one for the state to start from, and one for each step.

        Raises OutOfMemoryError if they cannot fit.
        """
        self._open_engine()
        return self.outputs.rollout(_count(steps, "steps"))

    def check_errors(self) -> None:
        """Wait for the device, and raise any fault that a kernel has recorded."""
        self._open_engine().faults.check()

    def snapshot(self) -> Snapshot:
        """A copy on the host of all fields, settings and random state."""
        self._running_engine().faults.check()
        saved = self.data.of_kind(*_SAVED)
        copies = {name: torch.empty(x.shape, dtype=x.dtype).copy_(x) for name, x in saved.items()}
        return Snapshot(copies, self._snapshot_layout() | {"settings": self._settings.record()})

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot, its settings included. `observe()` then gives its observations.

        Raises ValueError, and changes nothing, if the snapshot does not fit this simulator.
        """
        snapshot.check_fits(self._snapshot_layout(), self.data.of_kind(*_SAVED))
        self._settings.restore(snapshot.layout.get("settings"), snapshot.tensors)
        self.data.assign(snapshot.tensors)
        self._started = True

    def copy_replica(
        self,
        source: int,
        targets: int | Sequence[int] | torch.Tensor | None = None,
        *,
        parameters: bool = False,
        random_state: bool = False,
    ) -> None:
        """Give the `targets` (indices or a mask; by default all replicas) the state of replica `source`.

        They keep their own parameters and random streams, unless told to take those too.
        """
        self._running_engine()
        source = int(self._replica_indices(operator.index(source))[0])
        chosen = slice(None) if targets is None else self._replica_indices(targets)
        kinds = ["state"]
        if parameters:
            kinds.append("parameter")
        if random_state:
            kinds.append("random")
        for tensor in self.data.of_kind(*kinds).values():
            tensor[chosen] = tensor[source].clone()

    def render(self, replica: int = 0) -> np.ndarray:
        """One replica as (height, width, 3) bytes."""
        data, index = self._running_engine().data, int(self._replica_indices(replica)[0])
        shared = data.of_kind("constant")
        fields = {name: data.tensors[name] if name in shared else data.tensors[name][index] for name in data}
        return self.env.render({name: tensor.cpu().numpy() for name, tensor in fields.items()})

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

    def _open_engine(self) -> Engine:
        if self._engine is None:
            raise WarpenvError("the simulator is closed")
        return self._engine

    def _running_engine(self, needs_episode: bool = True) -> Engine:
        """The engine, once whatever was done to the views of `data` has taken effect."""
        engine = self._engine or self._open_engine()
        if needs_episode and not self._started:
            raise WarpenvError("the simulator has no episode yet: call reset() first")
        if engine.data.loans.lent:
            engine.data.settle()
        return engine

    def _run_without_actions(
        self, engine: Engine, flags: int, out: Step | None, replicas: torch.Tensor | None = None
    ) -> Step:
        inputs = [0] * len(self.inputs.leaves)
        if replicas is not None:
            inputs[0] = replicas.data_ptr()
        if out is None:
            return self.outputs.write_new(engine.pack_call(self._flags | self._new_flags | flags, *inputs))
        self.outputs.write_over(out, engine.pack_call(self._flags | flags, *inputs))
        return out

    def _seed(self, seed: seeding.Seed, chosen: torch.Tensor | None, first_replica: int) -> None:
        seed = seed.tolist() if isinstance(seed, torch.Tensor) else seed
        arrays = seeding.keys(seed, self.num_envs, first_replica)
        keys, seeded = (torch.from_numpy(array).to(self.device) for array in arrays)
        if chosen is not None:
            seeded = seeded & chosen
        tensors = self.data.tensors
        tensors["_key"].copy_(torch.where(seeded[:, None], keys, tensors["_key"]))
        tensors["_episode"].masked_fill_(seeded, -1)  # the reset counts it up
        tensors["_samples"].masked_fill_(seeded, 0)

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

    def _snapshot_layout(self) -> dict[str, Any]:
        groups = {name: [group.size, *group.actions.branches] for name, group in self.groups.items()}
        return {"version": FORMAT_VERSION, "environment": type(self.env).__name__, "groups": groups}
