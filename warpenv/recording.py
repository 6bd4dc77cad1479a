"""Recording fields, step by step, for chosen replicas."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from warpenv.files import atomic_path
from warpenv.runtime import memory
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step

FORMAT_VERSION = 1
_FIRST_ROWS = 64


@dataclass(frozen=True, eq=False)
class Recording(Mapping[str, np.ndarray]):
    """Arrays by name, each `(rows, replicas, …)`."""

    arrays: dict[str, np.ndarray]
    replicas: tuple[int, ...]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def select(self, names: Iterable[str], replicas: Sequence[int]) -> "Recording":
        """Only these names and replicas. Raises KeyError or ValueError for one that was not recorded."""
        columns = [self.replicas.index(replica) for replica in replicas]
        return Recording({name: self[name][:, columns] for name in names}, tuple(replicas))

    def ended_at(self, lengths: np.ndarray) -> "Recording":
        """With replica i's state held, and its rewards 0, after row `lengths[i]`."""
        last, arrays = lengths[list(self.replicas)], dict(self.arrays)
        for name, values in self.items():
            rows = np.arange(len(values))[:, None]
            if (over := rows > last).any():
                arrays[name] = values[np.minimum(rows, last), np.arange(len(last))]
                if name.startswith("reward."):
                    arrays[name][over] = 0
        return Recording(arrays, self.replicas)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `numpy.load`: the arrays, with `_replicas` and `_version`."""
        content: dict[str, Any] = {**self.arrays, "_replicas": self.replicas, "_version": FORMAT_VERSION}
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **content)


def chosen_replicas(replicas: Sequence[int] | None, num_envs: int) -> tuple[int, ...]:
    """The replicas' numbers, checked. None stands for all of them."""
    if replicas is None:
        return tuple(range(num_envs))
    chosen = np.asarray(replicas)
    if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or not ((chosen >= 0) & (chosen < num_envs)).all():
        raise ValueError(f"replicas must be a list of numbers from 0 to {num_envs - 1}, got {replicas}")
    return tuple(chosen.tolist())


class Recorder:
    """Keeps a row of each named series at every `capture`, on the device and without waiting for it.

    A name is that of a field in `sim.data`, or `reward.GROUP`, or `episode.METRIC` for a running total.
    An unknown name or replica raises ValueError.
    """

    def __init__(self, sim: Simulator, names: Iterable[str], replicas: Sequence[int] | None = None) -> None:
        self._replicas, self._device = chosen_replicas(replicas, sim.num_envs), sim.device
        self._indices = torch.tensor(self._replicas, device=sim.device)
        offered = _sources(sim)
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in offered]:
            raise ValueError(f"cannot record {unknown[0]!r}; the choices are {', '.join(offered)}")
        self._sources = {name: offered[name] for name in names}
        self._buffers: dict[str, torch.Tensor] = {}
        self._rows = self._capacity = 0

    def capture(self, step: Step) -> None:
        """Add a row: the fields as they are now, and the rewards and totals of `step`."""
        if self._rows == self._capacity:
            self._grow(step)
        for name, source in self._sources.items():
            torch.index_select(source(step), 0, self._indices, out=self._buffers[name][self._rows])
        self._rows += 1

    def recording(self) -> Recording:
        """The rows so far. Later captures leave them as they are."""
        arrays = {name: buffer[: self._rows].cpu().numpy() for name, buffer in self._buffers.items()}
        return Recording(arrays, self._replicas)

    def _grow(self, step: Step) -> None:
        capacity, replicas = max(_FIRST_ROWS, self._capacity * 3 // 2), len(self._replicas)
        samples = {name: source(step)[0] for name, source in self._sources.items()}
        size = capacity * replicas * sum(sample.nbytes for sample in samples.values())
        with memory.room_for(f"recording {capacity:,} steps of {replicas:,} replicas", size, self._device):
            for name, sample in samples.items():
                grown = sample.new_empty((capacity, replicas, *sample.shape))
                if self._rows:
                    grown[: self._rows] = self._buffers[name]
                self._buffers[name] = grown
        self._capacity = capacity


def _sources(sim: Simulator) -> dict[str, Callable[[Step], torch.Tensor]]:
    """Each name that can be recorded, and how to get its `(envs, …)` tensor."""
    shared = sim.data.of_kind("constant")
    views = dict(sim.data.items())
    for name in views.keys() & shared.keys():
        views[name] = views[name].expand(sim.num_envs, *views[name].shape)
    sources: dict[str, Callable[..., torch.Tensor]] = {
        **{name: lambda step, view=view: view for name, view in views.items()},
        **{f"reward.{name}": lambda step, name=name: step.reward[name] for name in sim.groups},
        **{f"episode.{name}": lambda step, name=name: step.episode[name] for name in sim.spec.metrics},
    }
    return sources
