"""Noting which of torch's kernels a function calls, those of its backward passes included, and on what."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor

from warpenv.runtime import private

_SEQUENCES = (tuple, list)


@dataclass(eq=False)
class Buffer:
    """Stands for the memory of an argument, or for memory that a call allocated."""

    size: int  # bytes


@dataclass(frozen=True)
class View:
    """Stands for a tensor in a buffer."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Call(NamedTuple):
    """One call of an operator. A tensor that is in no buffer, such as a weight, stands for itself."""

    operator: Any
    args: tuple
    kwargs: dict[str, Any]
    made: list[Any]  # the new tensors that it returned; none if it wrote into its arguments


class Trace(NamedTuple):
    """The calls that compute or write something. Making a view needs none."""

    arguments: list[Buffer]  # one for each tensor among the function's arguments
    calls: list[Call]
    result: Any


def trace(function: Callable[..., Any], arguments: tuple) -> tuple[Any, Trace | None]:
    """Call the function. Returns its result and its trace, which is None if the calls depend on values."""
    # An argument may share its memory with what the function finds for itself. A copy can be told apart.
    copies = mapped(Tensor.clone, arguments, Tensor)
    pairs = list(zip(leaves(arguments, Tensor), leaves(copies, Tensor), strict=True))
    tracer = _Tracer()
    buffers = [tracer.new_buffer(copy) for _, copy in pairs]
    with tracer:
        result = function(*copies)
    for argument, copy in pairs:
        if copy.untyped_storage() in tracer.written:
            argument.copy_(copy)
    return result, Trace(buffers, tracer.calls, tracer.noted(result)) if tracer.repeatable else None


def leaves(tree: Any, kind: type) -> list[Any]:
    """The values of this kind in nested tuples, lists and dicts, in order."""
    found, pending = [], [tree]
    while pending:
        each = pending.pop()
        if isinstance(each, _SEQUENCES):
            pending += reversed(each)
        elif isinstance(each, dict):
            pending += reversed(each.values())
        elif isinstance(each, kind):
            found.append(each)
    return found


def mapped(function: Callable[[Any], Any], tree: Any, kind: type) -> Any:
    """A copy of nested tuples, lists and dicts, with the function applied to the values of this kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(function, each, kind) for key, each in tree.items()}
    if isinstance(tree, _SEQUENCES):
        parts = [mapped(function, each, kind) for each in tree]
        return getattr(type(tree), "_make", type(tree))(parts)
    return tree


class _Tracer(private.OperatorWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.repeatable = True
        self._buffers: WeakKeyDictionary[torch.UntypedStorage, Buffer] = WeakKeyDictionary()
        self.written: WeakSet[torch.UntypedStorage] = WeakSet()

    def new_buffer(self, tensor: Tensor) -> Buffer:
        storage = tensor.untyped_storage()
        return self._buffers.setdefault(storage, Buffer(storage.nbytes()))

    def noted(self, tree: Any) -> Any:
        return mapped(self._noted_tensor, tree, Tensor)

    def _noted_tensor(self, tensor: Tensor) -> Tensor | View:
        buffer = self._buffers.get(tensor.untyped_storage())
        if buffer is None:
            return tensor.data
        return View(buffer, tensor.dtype, int(tensor.storage_offset()), tensor.shape, tensor.stride())

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator is torch.ops.aten.lift_fresh.default:  # `torch.tensor`, whose result may be written to
            operator = torch.ops.aten.clone.default
        result = operator(*args, **kwargs)
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return result
        given, returned = leaves((args, kwargs), Tensor), leaves(result, Tensor)
        self.repeatable &= not _depends_on_values(operator, given)
        if private.writes_arguments(operator):
            self.written.update(each.untyped_storage() for each in returned or given)
            self.calls.append(Call(operator, self.noted(args), self.noted(kwargs), made=[]))
        elif not _storages(returned) <= _storages(given):
            self.repeatable &= _storages(returned).isdisjoint(_storages(given))
            for each in returned:
                self.new_buffer(each)
            self.calls.append(Call(operator, self.noted(args), self.noted(kwargs), self.noted(returned)))
        return result


def _storages(tensors: list[Tensor]) -> set[torch.UntypedStorage]:
    return {tensor.untyped_storage() for tensor in tensors}


def _depends_on_values(operator: Any, given: list[Tensor]) -> bool:
    if operator is torch.ops.aten.index.Tensor:  # its shape varies only under a mask
        return any(index.dtype in (torch.bool, torch.uint8) for index in given[1:])
    return torch.Tag.data_dependent_output in operator.tags or torch.Tag.dynamic_output_shape in operator.tags
