"""Every call into the private parts of torch and pycuda, each of which a release of theirs may remove.

A private call is used only where there is no public one, or where that costs a good part of a small step.
Each has a stand-in for where it is absent.
"""

from collections.abc import Callable
from typing import Any

import torch


def _public_current_stream(device_index: int) -> int:
    return torch.cuda.current_stream(device_index).cuda_stream


# Tell autograd that tensors were written. The public function checks its argument first.
increment_version = getattr(torch._C, "_increment_version", torch.autograd.graph.increment_version)
# The handle of a device's current stream, and the current device, as Triton finds them.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_current_stream)
current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
# Where the C function `void* data_ptr(PyObject* tensor)` is that Inductor's wrappers call, or None.
_guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
address_function: int | None = getattr(_guards, "_torchinductor_pyobject_tensor_data_ptr", None)


def count_of_writes(tensor: torch.Tensor) -> int:
    """A number that rises when torch writes to `tensor` or a view of it. 0 where torch keeps none."""
    return getattr(tensor, "_version", 0)


def is_sole_holder(tensor: torch.Tensor) -> bool:
    """Whether no other tensor shares the storage of `tensor`. False where torch no longer says."""
    use_count = getattr(torch._C, "_storage_Use_Count", None)
    storage = tensor.untyped_storage()  # this object is a holder too
    return use_count is not None and use_count(storage._cdata) <= 2


def packed_launcher(function: Any) -> Callable[[tuple[int], tuple[int], bytes, int, Any], None]:
    """launch(grid, block, packed arguments, shared bytes, stream) for a pycuda function."""

    def public_launch(grid: tuple[int], block: tuple[int], packed: bytes, shared: int, stream: Any) -> None:
        function.prepare(f"{len(packed)}s")
        function.prepared_async_call(grid, block, stream, packed, shared_size=shared)

    return getattr(function, "_launch_kernel", public_launch)


def cpu_has_bfloat16() -> bool:
    """Whether this CPU has AVX-512's bfloat16 products. False where torch no longer says."""
    supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return supported is not None and supported()


def allow_compiled_variants(count: int) -> None:
    """Let `torch.compile` keep at least this many variants of one function before it gives up on it."""
    limits = getattr(getattr(torch, "_dynamo", None), "config", None)
    if limits is not None and hasattr(limits, "recompile_limit"):
        limits.recompile_limit = max(limits.recompile_limit, count)
