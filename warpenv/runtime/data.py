"""The data manager: every declared field as a tensor on the simulator's device."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from warpenv.runtime import memory, private
from warpenv.runtime.lending import Loans
from warpenv.runtime.plan.layout import DataArray, Layout, nbytes

VALUES_PER_LINE = 32  # floats in a GPU's cache line

ChangeSettings = Callable[["DataManager", Mapping[str, Any]], None]


def _pitch(num_envs: int) -> int:
    """Values between an interleaved field's rows: an odd number of lines, as a power of two would alias."""
    lines = math.ceil(num_envs / VALUES_PER_LINE)
    return (lines | 1) * VALUES_PER_LINE


def data_bytes(layout: Layout, num_envs: int) -> int:
    return sum(nbytes(array) * (1 if array.kind == "constant" else num_envs) for array in layout.data)


def _cast(array: DataArray, value: np.ndarray) -> torch.Tensor:
    with np.errstate(invalid="ignore", over="ignore"):
        cast = value.astype(array.dtype)
    lost = np.isfinite(value) & ~np.isfinite(cast) if array.dtype.kind == "f" else cast != value
    if lost.any():
        raise ValueError(f"{array.name} is {array.dtype}, which cannot hold {value[lost].flat[0]}")
    return torch.from_numpy(cast)


class DataManager(Mapping[str, torch.Tensor]):
    """Writable views by name: `(envs, …)` for state and parameters, `(…)` for constants and settings.

    `tensors` and `of_kind` give the simulator's own tensors, which are for the framework and must not move.
    """

    def __init__(self, layout: Layout, num_envs: int, device: torch.device) -> None:
        self.num_envs, self.pitch = num_envs, _pitch(num_envs)
        self.arrays = {array.name: array for array in layout.data}
        self.tensors = {array.name: self._allocate(array, device) for array in layout.data}
        self.loans = Loans(self.tensors)
        self._on_host = device.type == "cpu"
        self._settings: Container[str] = ()
        self._change_settings: ChangeSettings = DataManager.assign
        self._marks: dict[str, object] = {}  # of the lent settings, as they were last validated
        self.assign({array.name: array.value for array in layout.data if array.value is not None})

    def _allocate(self, array: DataArray, device: torch.device) -> torch.Tensor:
        if array.kind == "constant":
            return memory.zeros(array.shape, array.dtype, device)
        if array.interleaved:
            padded = memory.zeros((*array.shape, self.pitch), array.dtype, device)
            return padded[..., : self.num_envs].movedim(-1, 0)
        return memory.zeros((self.num_envs, *array.shape), array.dtype, device)

    def __getitem__(self, name: str) -> torch.Tensor:
        self._require(name)
        view = self.loans.view_of(name)
        if name in self._settings and name not in self._marks:
            self._marks[name] = self._mark(name)
        return view

    def __setitem__(self, name: str, value: ArrayLike | torch.Tensor) -> None:
        """Copy `value` into the field, with broadcasting. Raises ValueError if it does not fit."""
        self._require(name)
        if name in self._settings:
            self._change_settings(self, {**self._written_settings(), name: value})
        else:
            self.assign({name: value})

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.tensors and not name.startswith("_")

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.tensors if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def guard_settings(self, names: Container[str], change: ChangeSettings) -> None:
        """From now on these scalars change only through `change`, which validates and then calls `assign`."""
        self._settings, self._change_settings = names, change

    def settle(self) -> None:
        """Act on what was done to the views since the last call.

        Raises WarpenvError if torch has moved one. A setting written through one is changed as if it had
        been assigned; a bad value is put back, and raises ValueError.
        """
        self.loans.check_unmoved()
        if self._marks:
            if not self._on_host and torch.cuda.is_current_stream_capturing():
                return  # reading a setting would break the capture
            if written := self._written_settings():
                self._change_settings(self, written)
        for name in self.loans.sweep():
            self._marks.pop(name, None)

    def assign(self, values: Mapping[str, Any]) -> None:
        """Copy in all of the values or, if one does not fit, none."""
        sources = {name: self._fitted(name, value) for name, value in values.items()}
        for name, source in sources.items():
            self.tensors[name].copy_(source)
            if name in self._marks:
                self._marks[name] = self._mark(name)

    def _require(self, name: str) -> None:
        if name not in self:
            raise KeyError(f"no field is named {name!r}; the fields are {', '.join(self)}")

    def _mark(self, name: str) -> object:
        """What changes when a lent setting is written: its value, or a count that spares a GPU the wait."""
        return self.tensors[name].item() if self._on_host else private.count_of_writes(self.loans.lent[name])

    def _written_settings(self) -> dict[str, torch.Tensor]:
        marks = self._marks
        return {name: self.tensors[name] for name in marks if self._mark(name) != marks[name]}

    def _fitted(self, name: str, value: ArrayLike | torch.Tensor) -> torch.Tensor:
        target = self.tensors[name]
        if isinstance(value, torch.Tensor) and torch.can_cast(value.dtype, target.dtype):
            source = value.detach()
            if memory.starts_within(source, target):  # torch cannot tell that a loan overlaps its field
                source = source.clone()
        else:  # a tensor of floats for integers is checked too, which waits for its device
            plain = value.detach().cpu().double() if isinstance(value, torch.Tensor) else value
            source = _cast(self.arrays[name], np.asarray(plain))
        try:
            return source.expand(target.shape)
        except RuntimeError:
            raise ValueError(
                f"{name} has shape {tuple(target.shape)}; its value has {tuple(source.shape)}"
            ) from None

    def of_kind(self, *kinds: str) -> dict[str, torch.Tensor]:
        return {name: tensor for name, tensor in self.tensors.items() if self.arrays[name].kind in kinds}
