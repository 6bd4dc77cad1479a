"""How the trainer's functions are run on a device: precision, compilation and graphs."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypeVar, cast
from weakref import WeakSet

import torch
from pydantic import BaseModel, ConfigDict, PositiveInt
from torch import Tensor

from warpenv.runtime import private
from warpenv.train import distributed
from warpenv.train.cpu_graphs import CpuGraphedFunction, rounded_up

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = Sequence[Tensor | None]

COMPILE_PAYS_FROM = {"cpu": 500_000_000, "cuda": 5_000_000_000}  # agent-steps in a run
WARM_UP_CALLS = 2  # compiling, tuning and cuBLAS's set-up must be over before a capture
LARGEST_KEPT_BLOCK = 31 << 20  # bytes; glibc adapts its thresholds up to 32 MiB
SIZES_AN_OCTAVE = 16  # of a batch that varies, between one power of two and the next
MAX_COMPILED_VARIANTS = 256  # of one function: torch counts every group and every trainer of a process


class SpeedConfig(BaseModel):
    """How the work is run. None of it changes what is optimised."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # auto: bfloat16 where it pays
    cuda_graphs: bool = True
    cpu_graphs: bool = True
    compile: bool | Literal["auto", "autotune"] = "auto"  # auto: in long runs
    pad_layers: bool = True  # pad bfloat16 products on a GPU to multiples of 8
    fused_adam: bool = True
    skip_forced: bool = True  # leave forced steps and dead agents out of the batches
    shuffle_block: PositiveInt = 32  # large batches are shuffled in runs of this length


class Execution:
    """A `SpeedConfig`, resolved for one device and a run of so many agent-steps."""

    def __init__(self, speed: SpeedConfig, device: torch.device, agent_steps: int) -> None:
        on_gpu = device.type == "cuda"
        self.speed, self.device = speed, device
        self.graphs = on_gpu and speed.cuda_graphs
        long_run = agent_steps >= COMPILE_PAYS_FROM[device.type]
        self.compile = long_run if speed.compile == "auto" else speed.compile
        # A replay would not wait for the other processes' gradients.
        alone = distributed.world_size() == 1
        self.cpu_graphs = speed.cpu_graphs and device.type == "cpu" and alone and not self.compile
        if speed.precision != "auto":
            self.bfloat16 = speed.precision == "bfloat16"
        elif on_gpu:
            self.bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:  # without fused kernels, the casts cost most of what the products gain
            self.bfloat16 = bool(self.compile) and private.cpu_has_bfloat16()
        self._graphed: WeakSet[GraphedFunction] = WeakSet()
        self._cpu_graphed: WeakSet[CpuGraphedFunction] = WeakSet()
        if not on_gpu:
            # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it hands
            # each minibatch's activations back to the system, and page faults take a third of the update.
            torch.empty(LARGEST_KEPT_BLOCK, dtype=torch.uint8)

    def compiled(self, function: Function, varying_rows: bool = False) -> Function:
        """`function` with its kernels fused, where that was asked for."""
        if not self.compile:
            return function
        private.allow_compiled_variants(MAX_COMPILED_VARIANTS)
        mode = "max-autotune-no-cudagraphs" if self.compile == "autotune" else None
        return cast(Function, torch.compile(function, dynamic=None if varying_rows else False, mode=mode))

    def graphed(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """`function` as a CUDA graph, where there can be one. Read its result before calling it again.

        NCCL hangs unless a collective is captured in every process or in none. So every process must pass
        arguments of the same shapes, which `padded` sees to.
        """
        if not self.graphs:
            return function
        graphed = GraphedFunction(function, self.device)
        self._graphed.add(graphed)
        return graphed

    def cpu_graphed(self, function: Function) -> Function:
        """`function` as a `CpuGraphedFunction`, where there can be one. It suits frequent calls."""
        if not self.cpu_graphs:
            return function
        graphed = CpuGraphedFunction(function)
        self._cpu_graphed.add(graphed)
        return cast(Function, graphed)

    def enable_cpu_graphs(self, enabled: bool) -> None:
        """Let the functions from `cpu_graphed` be captured and replayed, or have them run as they are."""
        for function in self._cpu_graphed:
            function.enabled = enabled

    def padded(self, rows: Tensor, at_least: int, padding_row: int) -> Tensor:
        """Lengthen (..., rows) to `at_least` times a power of two, where each size is captured or compiled.

        With CUDA graphs every process must call this, and all get the same size. Otherwise rows cost more and
        a CPU graph less, so they are lengthened only to the next of `SIZES_AN_OCTAVE` sizes.
        """
        length = rows.shape[-1]
        if self.graphs or self.compile:
            needed = distributed.largest(length, self.device) if self.graphs else length
            size = at_least
            while size < needed:
                size *= 2
        else:
            size = rounded_up(length, SIZES_AN_OCTAVE)
        return torch.nn.functional.pad(rows, (0, size - length), value=padding_row)

    def release_graphs(self) -> None:
        """Free every graph. A function that is called again is warmed up and captured again."""
        for function in self._graphed:
            function.release()


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: Arguments  # the tensors that the graph reads
    result: Tensor


class GraphedFunction:
    """Runs a function of tensors as it is for its first calls with each shape, and then as a graph."""

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, _Capture] = {}
        self._stream: Any = None  # on which it is warmed up and captured
        self._pool: Any = None  # its graphs' memory, which they share since one is in use at a time

    def __call__(self, *arguments: Tensor | None) -> Tensor:
        shapes = tuple(None if argument is None else argument.shape for argument in arguments)
        self.calls[shapes] += 1
        if self.calls[shapes] <= WARM_UP_CALLS:
            return self._warm_up(arguments)
        if shapes not in self.graphs:
            self.graphs[shapes] = self._capture(
                [None if each is None else each.clone() for each in arguments]
            )
        capture = self.graphs[shapes]
        for bound, argument in zip(capture.arguments, arguments, strict=True):
            if bound is not None and argument is not None:
                bound.copy_(argument)
        capture.graph.replay()
        return capture.result

    def release(self) -> None:
        """Wait for the graphs to finish, and free them."""
        if self._stream is not None:
            torch.cuda.synchronize(self.device)
        for capture in self.graphs.values():
            capture.graph.reset()
        self.graphs.clear()
        self.calls.clear()
        self._pool = None  # a pool ends with its last graph

    def _warm_up(self, arguments: Arguments) -> Tensor:
        if self._stream is None:
            self._stream = torch.cuda.Stream(self.device)
        caller = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(caller)
        with torch.cuda.stream(self._stream):
            result = self.function(*arguments)
        caller.wait_stream(self._stream)
        return result

    def _capture(self, arguments: Arguments) -> _Capture:
        if self._pool is None:
            self._pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        capturing = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
        with _without_garbage_collection(), capturing:
            result = self.function(*arguments)
        return _Capture(graph, arguments, result)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Freeing an old trainer's graph in the middle of a capture would spoil that capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
