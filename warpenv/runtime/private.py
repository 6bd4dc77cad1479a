"""Every call into the private parts of torch and pycuda, each of which a release of theirs may remove.

A private call is used only where there is no public one, or where that costs a good part of a small step.
Each has a stand-in for where it is absent, apart from dispatch modes and operators' schemas, which torch's
manual on extending it uses too.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory"}  # which an `out` tensor stands for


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


class OperatorWatcher(TorchDispatchMode):
    """A `with` block in which every operator, of backward passes too, goes through `__torch_dispatch__`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # shielding the watcher from the compiler would import that, which takes a second


def writes_arguments(operator: Any) -> bool:
    """Whether one of `torch.ops.aten`'s operators writes into a tensor that it is given."""
    return operator._schema.is_mutable


def writing_variant(
    operator: Any, kwargs: Mapping[str, Any], outs: Sequence[torch.Tensor]
) -> Callable[..., object] | None:
    """A function of the operator's positional arguments that puts its results into `outs`, if it has one."""
    for variant, out_names, other_names in _writing_variants(operator):
        if len(out_names) == len(outs):
            kept = {name: value for name, value in kwargs.items() if name in other_names}
            return functools.partial(variant.op, **kept, **dict(zip(out_names, outs, strict=True)))
    return None


@functools.cache
def _writing_variants(operator: Any) -> list[tuple[Any, list[str], list[str]]]:
    def inputs(overload: Any) -> list[tuple[str, str]]:
        arguments = [each for each in overload._schema.arguments if not each.is_out]
        return [(each.name, str(each.type)) for each in arguments if each.name not in _TENSOR_OPTIONS]

    found = []
    for name in operator.overloadpacket.overloads():
        variant = getattr(operator.overloadpacket, name)
        arguments = variant._schema.arguments
        outs = [each.name for each in arguments if each.is_out and str(each.type) == "Tensor"]
        if outs and inputs(variant) == inputs(operator):
            found.append((variant, outs, [each.name for each in arguments if not each.is_out]))
    return found


def has_hooks(module_or_parameter: object) -> bool:
    """Whether a hook of a forward or backward pass is registered on it. False where torch no longer says."""
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    if isinstance(module_or_parameter, torch.Tensor):
        return bool(getattr(module_or_parameter, "_backward_hooks", None))
    return any(map(vars(module_or_parameter).get, kinds))
