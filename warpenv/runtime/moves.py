"""Telling quickly whether torch has moved any of some tensors.

Asked from Python, a tensor's address costs 80 ns. A step has some twenty and asks twice, which would double
its time for a small batch. So the loop is in C++.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence

from torch import Tensor

from warpenv.runtime import private
from warpenv.runtime.backends import compilers

_SOURCE = """
struct Watched { void *tensor, *address; };
struct Table { void* (*address_of)(void*); long count; Watched watched[]; };

extern "C" int any_moved(const Table* table) try {
  for (long i = 0; i < table->count; ++i)
    if (table->address_of(table->watched[i].tensor) != table->watched[i].address) return 1;
  return 0;
} catch (...) {
  return 1;
}
"""


@functools.cache
def compiled_loop() -> Callable[[bytes], int]:
    """Built on first use. It keeps the GIL, since it reads Python objects. Raises CompileError."""
    return ctypes.PyDLL(str(compilers.host_library(_SOURCE, ["-O2"]))).any_moved


def watch(
    tensors: Sequence[Tensor], addresses: Sequence[int], may_compile: bool = True
) -> Callable[[], object]:
    """A function that is true if some tensor is not at its address. The caller keeps `tensors` alive."""
    if private.address_function is None or not may_compile:
        return lambda: list(map(Tensor.data_ptr, tensors)) != list(addresses)
    words = [private.address_function, len(tensors)]
    for tensor, address in zip(tensors, addresses, strict=True):
        words += [id(tensor), address]
    return functools.partial(compiled_loop(), struct.pack(f"{len(words)}Q", *words))
