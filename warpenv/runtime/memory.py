"""Allocation: aligned arrays, refusal of what cannot fit, and reuse of host memory that nobody holds."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from sys import getrefcount

import numpy as np
import psutil
import torch

from warpenv.errors import OutOfMemoryError

CACHE_LINE = 64


@functools.cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def host_zeros(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Aligned to a cache line. Its `.base` owns the memory."""
    size = math.prod(shape) * dtype.itemsize
    owner = np.zeros(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, owner, -owner.ctypes.data % CACHE_LINE)


def zeros(shape: Sequence[int], dtype: np.dtype, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):  # or the tensor could not be written outside that mode
        if device.type == "cpu":
            return torch.from_numpy(host_zeros(shape, dtype))
        return torch.zeros(tuple(shape), dtype=torch_dtype(dtype), device=device)


def is_backed(tensor: torch.Tensor) -> bool:
    """Whether a contiguous tensor's storage, which can be resized under it, still holds all of it."""
    end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
    return not tensor.numel() or end <= tensor.untyped_storage().nbytes()


def starts_within(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether `tensor` begins inside the memory of `other`'s storage."""
    storage = other.untyped_storage()
    return 0 <= tensor.data_ptr() - storage.data_ptr() < storage.nbytes()


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return psutil.virtual_memory().available
    return (
        torch.cuda.mem_get_info(device)[0]
        + torch.cuda.memory_reserved(device)
        - torch.cuda.memory_allocated(device)
    )


@contextmanager
def room_for(what: str, size: int, device: torch.device, spare: int = 0) -> Iterator[None]:
    """Refuse ahead of time, since a host hands out memory that it does not have. `spare` is needed later."""
    free = free_bytes(device)
    needs = f"{what} needs {(size + spare) / 1e9:,.2f} GB"
    if size + spare > free:
        raise OutOfMemoryError(f"{needs}, and {device} has {free / 1e9:,.2f} GB of memory free")
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise OutOfMemoryError(f"{needs}, and {device} ran out of memory") from error


class _Bundle:
    def __init__(self, specs: Sequence[tuple[tuple[int, ...], np.dtype]]) -> None:
        self.arrays = [host_zeros(*spec) for spec in specs]
        self.owners = [array.base for array in self.arrays]
        self.addresses = [array.ctypes.data for array in self.arrays]
        self.unheld = list(map(getrefcount, self.owners))
        self.packed: bytes | None = (
            None  # the kernel's argument for these addresses, once the caller has made it
        )

    def replace_held(self) -> None:
        """Leave the arrays that somebody holds to them, and take new ones."""
        counts = list(map(getrefcount, self.owners))
        for i, count in enumerate(counts):
            if count != self.unheld[i]:
                self.arrays[i] = host_zeros(self.arrays[i].shape, self.arrays[i].dtype)
                self.owners[i] = self.arrays[i].base
        # A new list, since a Step may hold the old one.
        self.addresses = [array.ctypes.data for array in self.arrays]
        self.packed = None


class HostPool:
    """New arrays for every call, without new memory, whose page faults would cost several steps.

    Every view of an array, and every tensor made from one, holds a reference to the array's owner.
    So an owner that only the pool refers to can be written again without anyone seeing it change.
    """

    MAX_BUNDLES = 3  # a loop holds the last step, and often the one before

    def __init__(self, specs: Sequence[tuple[tuple[int, ...], np.dtype]]) -> None:
        self._specs = specs
        self._bundles: list[_Bundle] = []

    def take(self) -> _Bundle:
        """Hand out only views of its arrays."""
        for bundle in self._bundles:
            if list(map(getrefcount, bundle.owners)) == bundle.unheld:
                return bundle
        if len(self._bundles) < self.MAX_BUNDLES:
            bundle = _Bundle(self._specs)
        else:
            bundle = self._bundles.pop(0)
            bundle.replace_held()
        self._bundles.append(bundle)
        return bundle
