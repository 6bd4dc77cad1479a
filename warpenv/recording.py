"""Recording fields, rewards and actions, step by step, for chosen replicas."""

import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from warpenv.files import atomic_path
from warpenv.runtime import memory
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step

FORMAT_VERSION = 2
OLDEST_VERSION = 1  # it holds no actions or shaped rewards, and is otherwise the same
_OF_A_STEP = ("reward.", "shaped_reward.", "action.")  # the other series are of a state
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
        return Recording({name: self[name][:, columns] for name in _expanded(names, self)}, tuple(replicas))

    def ended_at(self, lengths: np.ndarray) -> "Recording":
        """With replica i's state held, and its rewards and actions 0, after row `lengths[i]`."""
        last, arrays = lengths[list(self.replicas)], dict(self.arrays)
        for name, values in self.items():
            rows = np.arange(len(values))[:, None]
            if (over := rows > last).any():
                arrays[name] = values[np.minimum(rows, last), np.arange(len(last))]
                if name.startswith(_OF_A_STEP):
                    arrays[name][over] = 0
        return Recording(arrays, self.replicas)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `numpy.load`: the arrays, with `_replicas` and `_version`."""
        content: dict[str, Any] = {**self.arrays, "_replicas": self.replicas, "_version": FORMAT_VERSION}
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **content)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recording":
        """Read a file that `save` wrote. Raises ValueError if it is damaged, newer, or something else."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            version, replicas = int(arrays.pop("_version")), tuple(arrays.pop("_replicas").tolist())
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a whole warpenv recording: {error}") from error
        if not OLDEST_VERSION <= version <= FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}; "
                f"this warpenv reads {OLDEST_VERSION} to {FORMAT_VERSION}"
            )
        return cls(arrays, replicas)


def _expanded(names: Iterable[str], offered: Collection[str]) -> Iterator[str]:
    """The `names`, in which `action` and `action.GROUP` stand for all the actuators that they have."""
    for name in names:
        actuators = [each for each in offered if each.startswith("action.") and each.startswith(f"{name}.")]
        yield from actuators if actuators and name not in offered else [name]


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

    A name is that of a field in `sim.data`, `reward.GROUP`, `shaped_reward.GROUP`, `episode.METRIC` for a
    running total, or `action.GROUP.ACTUATOR`. `action.GROUP` and `action` stand for all the actuators that
    they have. An unknown name or replica raises ValueError.
    """

    def __init__(self, sim: Simulator, names: Iterable[str], replicas: Sequence[int] | None = None) -> None:
        self._replicas, self._device = chosen_replicas(replicas, sim.num_envs), sim.device
        self._indices = torch.tensor(self._replicas, device=sim.device)
        sources, actuators = _sources(sim), _actuators(sim)
        offered = [*sources, *actuators]
        names = list(_expanded([names] if isinstance(names, str) else names, offered))
        if unknown := [name for name in names if name not in offered]:
            raise ValueError(f"cannot record {unknown[0]!r}; the choices are {', '.join(offered)}")
        self._sources = {name: sources[name] for name in names if name in sources}
        self._actuators = {name: actuators[name] for name in names if name not in sources}
        self._inputs = sim.inputs
        self._buffers: dict[str, torch.Tensor] = {}
        self._rows = self._capacity = 0

    def capture(self, step: Step, actions: ActionDict | torch.Tensor | None = None) -> None:
        """Add a row: the fields as they are now, the rewards and totals of `step`, and the actions it played.

        Where actions are recorded, only the first row may lack them, and has zeros. Else it is a ValueError.
        """
        row = {name: source(step) for name, source in self._sources.items()}
        if self._actuators:
            row |= self._action_row(actions)
        if self._rows == self._capacity:
            self._grow(row)
        for name, values in row.items():
            torch.index_select(values, 0, self._indices, out=self._buffers[name][self._rows])
        self._rows += 1

    def _action_row(self, actions: ActionDict | torch.Tensor | None) -> dict[str, torch.Tensor]:
        if actions is None and self._rows:
            raise ValueError("actions are being recorded: call capture(step, actions) after each step")
        split = self._inputs.split(self._inputs.empty() if actions is None else actions)
        row = {name: split[group][actuator] for name, (group, actuator) in self._actuators.items()}
        return {name: torch.zeros_like(each) for name, each in row.items()} if actions is None else row

    def recording(self) -> Recording:
        """The rows so far. Later captures leave them as they are."""
        arrays = {name: buffer[: self._rows].cpu().numpy() for name, buffer in self._buffers.items()}
        return Recording(arrays, self._replicas)

    def _grow(self, row: dict[str, torch.Tensor]) -> None:
        capacity, replicas = max(_FIRST_ROWS, self._capacity * 3 // 2), len(self._replicas)
        samples = {name: values[0] for name, values in row.items()}
        size = capacity * replicas * sum(sample.nbytes for sample in samples.values())
        with memory.room_for(f"recording {capacity:,} steps of {replicas:,} replicas", size, self._device):
            for name, sample in samples.items():
                grown = sample.new_empty((capacity, replicas, *sample.shape))
                if self._rows:
                    grown[: self._rows] = self._buffers[name]
                self._buffers[name] = grown
        self._capacity = capacity


def _sources(sim: Simulator) -> dict[str, Callable[[Step], torch.Tensor]]:
    """The name of each field and of each part of a Step, and how to get its `(envs, …)` tensor."""
    shared = sim.data.of_kind("constant")
    views = dict(sim.data.items())
    for name in views.keys() & shared.keys():
        views[name] = views[name].expand(sim.num_envs, *views[name].shape)
    shaped = [name for name, group in sim.groups.items() if group.shaped]
    sources: dict[str, Callable[..., torch.Tensor]] = {
        **{name: lambda step, view=view: view for name, view in views.items()},
        **{f"reward.{name}": lambda step, name=name: step.reward[name] for name in sim.groups},
        **{f"shaped_reward.{name}": lambda step, name=name: step.shaped_reward[name] for name in shaped},
        **{f"episode.{name}": lambda step, name=name: step.episode[name] for name in sim.spec.metrics},
    }
    return sources


def _actuators(sim: Simulator) -> dict[str, tuple[str, str]]:
    """The name under which each actuator is recorded, with its group and its own name."""
    return {
        f"action.{name}.{actuator}" if actuator else f"action.{name}": (name, actuator)
        for name, group in sim.groups.items()
        for actuator in group.actions.actuators
    }
