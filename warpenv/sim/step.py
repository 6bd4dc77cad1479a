"""What a simulator returns, and the binding of those tensors to a kernel's outputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from warpenv.runtime import memory
from warpenv.runtime.engine import Engine
from warpenv.runtime.layout import Leaf, nbytes
from warpenv.runtime.private import increment_version


class BoundDict(dict[str, Any]):
    """A Step's dict. A kernel holds its tensors' addresses, so they can be written to but not swapped."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "a Step's dicts cannot be changed: copy one with dict(...), or write into its tensors"
        )

    def __setitem__(self, key: str, value: Any) -> None:
        if self.get(key) is not value:  # `step.reward[group] *= 2` assigns the same tensor back
            self._refuse()

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)

    __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


@dataclass(frozen=True, eq=False)
class _Tensors:
    obs: dict[str, Any]  # by group: (envs, agents, …), or a dict of such
    action_mask: dict[str, Tensor]  # (envs, agents, choices), true = allowed
    alive: dict[str, Tensor]  # (envs, agents)
    reward: dict[str, Tensor]  # (envs, agents)
    terminated: Tensor  # (envs,)
    truncated: Tensor  # (envs,)
    agent_terminated: dict[str, Tensor]  # the agent left, or the episode terminated while it lived
    illegal: dict[str, Tensor]  # the action was masked, and the first allowed one was played
    episode: dict[str, Any]  # totals so far: "return" by group, "length", and the environment's metrics
    final_obs: dict[str, Any]  # the final_* rows are meaningful where the episode ended
    final_action_mask: dict[str, Tensor]
    global_state: Tensor | None = None  # (envs, size)
    final_global_state: Tensor | None = None


class _Binding(NamedTuple):
    owner: object
    packed: bytes
    written: Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class Step(_Tensors):
    """`obs`, `action_mask` and `alive` describe the state to act in; the rest, the step just taken."""

    _binding: _Binding | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple]:
        return Step, tuple(
            getattr(self, each.name) for each in fields(_Tensors)
        )  # a copy has other addresses


@dataclass(frozen=True, eq=False)
class RolloutStorage(_Tensors):
    """A Step's tensors with a leading axis of time. `out[t]` is the Step that is their row t."""

    out: Sequence[Step] = ()


def nest(paths: Iterable[tuple[str, ...]], values: Iterable[Any]) -> dict[str, Any]:
    """Nested dicts that hold each value at its path."""
    tree: dict[str, Any] = {}
    for path, value in zip(paths, values, strict=True):
        reduce(lambda node, key: node.setdefault(key, {}), path[:-1], tree)[path[-1]] = value
    return tree


def builder(tree: Any, container: type = dict) -> Callable[[Sequence[Any]], Any]:
    """A quick function from a list of leaves to `tree`, whose own leaves are indices into that list."""

    def expression(node: Any) -> str:
        if not isinstance(node, dict):
            return f"leaves[{node:d}]"
        names.extend(node)
        first = len(names) - len(node)
        items = ", ".join(f"names[{first + i}]: {expression(child)}" for i, child in enumerate(node.values()))
        return f"{{{items}}}" if container is dict or node is tree else f"container({{{items}}})"

    # One expression is four times as quick as walking the tree at every step. No name enters its text.
    names: list[str] = []
    return eval(f"lambda leaves: {expression(tree)}", {"names": names, "container": container})


class Outputs:
    """Makes the Steps of one simulator."""

    def __init__(self, engine: Engine, num_envs: int, device: torch.device, keep_final: bool) -> None:
        self._pack, self._num_envs, self._device = engine.pack_outputs, num_envs, device
        self._token = object()
        # Without same-step reset the last observation is the final one, and one tensor serves as both.
        paths = [leaf.path for leaf in engine.layout.outputs]
        owners = [path if keep_final else (path[0].removeprefix("final_"), *path[1:]) for path in paths]
        self.leaves = [leaf for leaf in engine.layout.outputs if leaf.path in owners]
        self.slots = [[leaf.path for leaf in self.leaves].index(owner) for owner in owners]
        self.tree = {"action_mask": {}, "final_action_mask": {}, **nest(paths, self.slots)}
        self._build = builder(self.tree, BoundDict)
        self._pool = memory.HostPool([self.spec_of(leaf) for leaf in self.leaves])
        self._on_host = device.type == "cpu"
        self._gpu_specs = [((num_envs, *leaf.shape), memory.torch_dtype(leaf.dtype)) for leaf in self.leaves]
        self._gpu_origin = torch.empty(0, device=device)

    def spec_of(self, leaf: Leaf) -> tuple[tuple[int, ...], np.dtype]:
        return (self._num_envs, *leaf.shape), leaf.dtype

    def pack(self, addresses: Sequence[int]) -> bytes:
        """The kernel's argument, from an address for each of `leaves`."""
        return self._pack(*map(addresses.__getitem__, self.slots))

    def new(self) -> Step:
        """Tensors that nobody else holds. Their contents are undefined."""
        if self._on_host:
            bundle = self._pool.take()
            bundle.packed = bundle.packed or self.pack(bundle.addresses)
            return self._step(list(map(torch.from_numpy, map(np.ndarray.view, bundle.arrays))), bundle.packed)
        empty = self._gpu_origin.new_empty
        return self._step([empty(shape, dtype=dtype) for shape, dtype in self._gpu_specs])

    def rollout(self, steps: int) -> RolloutStorage:
        size = (steps + 1) * self._num_envs * sum(map(nbytes, self.leaves))
        with memory.room_for(
            f"a rollout of {steps:,} steps of {self._num_envs:,} replicas", size, self._device
        ):
            tensors = [
                memory.zeros((steps + 1, *shape), dtype, self._device)
                for shape, dtype in map(self.spec_of, self.leaves)
            ]
        rows = zip(*([tensor[t] for t in range(steps + 1)] for tensor in tensors), strict=True)
        return RolloutStorage(**self._build(tensors), out=tuple(map(self._step, rows)))

    def claim(self, out: Step) -> bytes:
        """The kernel's argument for overwriting `out`."""
        binding = getattr(out, "_binding", None)
        if binding is None or binding.owner is not self._token:
            binding = self._bind_foreign(out)
        # Autograd cannot see a kernel's writes. This makes it refuse a gradient through a stale observation.
        increment_version(binding.written)
        return binding.packed

    def _step(self, tensors: Sequence[Tensor], packed: bytes | None = None) -> Step:
        binding = _Binding(self._token, packed or self.pack(list(map(Tensor.data_ptr, tensors))), tensors)
        step = object.__new__(Step)  # a frozen dataclass's own constructor costs as much as a small step
        vars(step).update(self._build(tensors), _binding=binding)
        return step

    def _bind_foreign(self, out: Step) -> _Binding:
        """A Step that the caller put together, or that another simulator made, is checked and not trusted."""
        if not isinstance(out, Step):
            raise TypeError(f"out= takes a Step, got {type(out).__name__}")
        tensors = []
        for leaf, (shape, dtype) in zip(self.leaves, self._gpu_specs, strict=True):
            try:
                tensor: Any = reduce(getitem, leaf.path, vars(out))
                fits = (tensor.shape, tensor.dtype, tensor.device) == (shape, dtype, self._device)
            except (KeyError, IndexError, TypeError, AttributeError):
                fits = False
            if not fits or not tensor.is_contiguous():
                raise ValueError(
                    f"out.{'.'.join(leaf.path)} must be a contiguous {dtype} {shape} on {self._device}"
                )
            tensors.append(tensor)
        addresses = [tensor.data_ptr() for tensor in tensors if tensor.numel()]
        if len(set(addresses)) < len(addresses):
            raise ValueError("out= holds one tensor twice; was it made under another autoreset mode?")
        return _Binding(None, self.pack([tensor.data_ptr() for tensor in tensors]), tensors)
