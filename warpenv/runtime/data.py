"""The data manager: every declared field as a tensor on the simulator's device."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from warpenv.runtime import memory
from warpenv.runtime.layout import DataArray, Layout, nbytes


def _pitch(num_envs: int) -> int:
    """Values between an interleaved field's rows: whole lines, and no power of two, which would alias."""
    return (-(-num_envs // 32) | 1) * 32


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
    """Writable views by name: `(envs, …)` for state and parameters, `(…)` for constants and settings."""

    def __init__(self, layout: Layout, num_envs: int, device: torch.device) -> None:
        self.num_envs, self.pitch = num_envs, _pitch(num_envs)
        self.setters: dict[str, Callable[[DataManager, str, Any], None]] = {}  # in place of a plain copy
        self.arrays = {array.name: array for array in layout.data}
        self.tensors = {array.name: self._allocate(array, device) for array in layout.data}
        for array in layout.data:
            if array.value is not None:
                self.assign({array.name: array.value})

    def _allocate(self, array: DataArray, device: torch.device) -> torch.Tensor:
        if array.kind == "constant":
            return memory.zeros(array.shape, array.dtype, device)
        if array.interleaved:
            return memory.zeros((*array.shape, self.pitch), array.dtype, device)[
                ..., : self.num_envs
            ].movedim(-1, 0)
        return memory.zeros((self.num_envs, *array.shape), array.dtype, device)

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self.tensors or name.startswith("_"):
            raise KeyError(f"no field is named {name!r}; the fields are {', '.join(self)}")
        return self.tensors[name].detach()  # a new object, so that reshaping it in place harms nothing

    def __setitem__(self, name: str, value: ArrayLike | torch.Tensor) -> None:
        """Copy `value` into the field, with broadcasting."""
        self[name]  # refuses an unknown name
        if setter := self.setters.get(name):
            setter(self, name, value)
        else:
            self.assign({name: value})

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.tensors if not name.startswith("_"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def assign(self, values: Mapping[str, Any]) -> None:
        """Copy in all of the values or, if one does not fit, none."""
        for name, source in [(name, self._fitted(name, value)) for name, value in values.items()]:
            self.tensors[name].copy_(source)

    def _fitted(self, name: str, value: ArrayLike | torch.Tensor) -> torch.Tensor:
        target = self.tensors[name]
        if isinstance(value, torch.Tensor) and torch.can_cast(value.dtype, target.dtype):
            source = value.detach()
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
