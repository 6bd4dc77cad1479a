"""CPU graphs: a function's torch operations, captured once and replayed, as a CUDA graph does on a GPU.

On small batches most of the time goes to what is around the arithmetic: modules, views, autograd and the
allocator. A replay calls the same kernels in the same order, on memory that stays in place, and nothing else.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpenv.runtime import private
from warpenv.runtime.cores import share_cores
from warpenv.train.tracing import Buffer, Call, Trace, View, leaves, mapped, trace

CAPTURED_AT_CALL = 20  # with one shape; a capture costs about what this many replays save
KEPT_GRAPHS = 32  # of one function
KEPT_BYTES = 64 << 20  # of their working memory; on a batch that needs more, only the arithmetic takes time

_aten = torch.ops.aten
_COPIES = (_aten.clone.default, _aten._to_copy.default)
_ARITHMETIC = (_aten.add, _aten.sub, _aten.mul, _aten.div)


def rounded_up(rows: int, sizes_an_octave: int) -> int:
    """The next of a few sizes, so many from one power of two to the next, so that few shapes are captured."""
    step = max(1, (1 << rows.bit_length()) // (2 * sizes_an_octave))
    return rows + -rows % step


class CpuGraphedFunction:
    """Runs a function as it is for its first calls with each shape, and then replays it, with the same bits.

    Its arguments and its result are CPU tensors, flags or None, also inside tuples and dicts. The result has
    no gradient. Only the torch operations are replayed: whatever else the function does or reads is frozen,
    and the tensors that it finds for itself must be changed in place. A function that reads a tensor's value
    with `item` or `bool`, or whose shapes depend on values, is never captured.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.enabled = True  # while it is false, the function itself runs
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, CpuGraph] = {}

    def __call__(self, *arguments: Any) -> Any:
        given = leaves(arguments, object)
        tensors = [each for each in given if isinstance(each, Tensor)]
        shapes = tuple([getattr(each, "shape", each) for each in given])
        if not self.enabled or not all(map(Tensor.is_contiguous, tensors)):
            return self.function(*arguments)
        if graph := self.graphs.get(shapes):
            return graph.replay(tensors)
        self.calls[shapes] += 1
        if self.calls[shapes] != CAPTURED_AT_CALL:
            return self.function(*arguments)
        result, traced = trace(self.function, arguments)
        if traced is not None and (captured := CpuGraph(traced)).size <= KEPT_BYTES:
            self.graphs[shapes] = captured
        while len(self.graphs) > KEPT_GRAPHS or sum(each.size for each in self.graphs.values()) > KEPT_BYTES:
            oldest = next(iter(self.graphs))
            del self.graphs[oldest], self.calls[oldest]
        return result


class CpuGraph:
    """A trace with memory for its buffers. Those that are never needed at the same time share theirs.

    `size` is the bytes of that memory.
    """

    def __init__(self, traced: Trace) -> None:
        self.size = 0
        self._storages = {buffer: torch.UntypedStorage(0) for buffer in traced.arguments}
        self._free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)  # by their bytes
        self._tensors: dict[View, Tensor] = {}

        uses = [dict.fromkeys(view.buffer for view in leaves(call, View)) for call in traced.calls]
        last_use = {buffer: index for index, used in enumerate(uses) for buffer in used}
        lasting = {*traced.arguments, *(view.buffer for view in leaves(traced.result, View))}
        self._operations: list[Callable[[], object]] = []
        for index, call in enumerate(traced.calls):
            spent = [buffer for buffer in uses[index] if last_use[buffer] == index and buffer not in lasting]
            if overwritten := _overwritable(call, spent):  # which keeps the values in a nearer cache
                self._storages[call.made[0].buffer] = self._storages[overwritten]
                spent.remove(overwritten)
            self._operations.append(_operation(mapped(self._tensor, call, View)))
            for buffer in spent:
                self._free[buffer.size].append(self._storages[buffer])
        self._result = mapped(self._tensor, traced.result, View)
        self._views_of_arguments = [
            (traced.arguments.index(view.buffer), view, tensor)
            for view, tensor in self._tensors.items()
            if view.buffer in traced.arguments
        ]

    def _tensor(self, view: View) -> Tensor:
        if view not in self._tensors:
            tensor = torch.empty(0, dtype=view.dtype, device="cpu")
            self._tensors[view] = tensor.set_(
                self._storage(view.buffer), view.offset, view.shape, view.strides
            )
        return self._tensors[view]

    def _storage(self, buffer: Buffer) -> torch.UntypedStorage:
        if buffer not in self._storages:
            if not self._free[buffer.size]:
                self._free[buffer.size].append(torch.UntypedStorage(buffer.size))
                self.size += buffer.size
            self._storages[buffer] = self._free[buffer.size].pop()  # the one that is likeliest to be cached
        return self._storages[buffer]

    def replay(self, arguments: Sequence[Tensor]) -> Any:
        """The function's result for these contiguous tensors, which are the leaves of its arguments."""
        share_cores()
        for index, view, tensor in self._views_of_arguments:
            argument = arguments[index]
            start = argument.storage_offset() * argument.itemsize // tensor.itemsize
            tensor.set_(argument.untyped_storage(), start + view.offset, view.shape, view.strides)
        for operation in self._operations:
            operation()
        return mapped(Tensor.clone, self._result, Tensor)


def _overwritable(call: Call, spent: Sequence[Buffer]) -> Buffer | None:
    """One of the `spent` buffers that an elementwise call reads just as it writes its result, if any."""
    if torch.Tag.pointwise not in call.operator.tags or len(call.made) != 1:
        return None
    result, read = call.made[0], leaves((call.args, call.kwargs), View)
    for buffer in spent:
        views = {view for view in read if view.buffer is buffer}
        if buffer.size == result.buffer.size and views == {replace(result, buffer=buffer)}:
            return buffer
    return None


def _operation(call: Call) -> Callable[[], object]:
    """The call, as a function that writes what it makes into the tensors `call.made`."""
    operator, args, kwargs, made = call
    if not made:
        return partial(operator.op, *args, **kwargs)
    if operator in _COPIES:
        return partial(made[0].copy_, args[0])
    if operator is _aten.embedding.default and args[1].ndim == 1:  # its own `out` is filled from a temporary
        return partial(torch.index_select, args[0], 0, args[1], out=made[0])
    is_plain_arithmetic = operator.overloadpacket in _ARITHMETIC and len(args) == 2 and not kwargs
    if is_plain_arithmetic and isinstance(args[1], int | float) and made[0].dtype == torch.float32:
        # torch would wrap the number and convert it at every call, which takes longer than a small sum.
        operator, args = operator.overloadpacket.Tensor, (args[0], made[0].new_tensor(args[1]))
    if writing := private.writing_variant(operator, kwargs, made):
        return partial(writing, *args)

    def call_and_copy() -> None:
        for target, values in zip(made, leaves(operator(*args, **kwargs), Tensor), strict=True):
            target.copy_(values)

    return call_and_copy
