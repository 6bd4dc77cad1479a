"""How the trainer's functions are run on a device: precision, compilation, CUDA graphs and random state."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from warpenv.train.runs.config import SpeedConfig

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILE_PAYS_FROM = {"cpu": 500_000_000, "cuda": 5_000_000_000}  # agent-steps in a run
WARM_UP_CALLS = 2  # compiling, tuning and cuBLAS's set-up must be over before a capture
LARGEST_KEPT_BLOCK = 31 << 20  # bytes; glibc adapts its thresholds up to 32 MiB
MAX_COMPILED_VARIANTS = 256  # of one function: torch counts every group and every trainer of a process


class Execution:
    """A `SpeedConfig`, resolved for one device and one run."""

    def __init__(self, speed: SpeedConfig, device: torch.device, agent_steps: int) -> None:
        on_gpu = device.type == "cuda"
        self.speed, self.device = speed, device
        self.graphs = on_gpu and speed.cuda_graphs
        long_run = agent_steps >= COMPILE_PAYS_FROM[device.type]
        self.compile = long_run if speed.compile == "auto" else speed.compile
        if speed.precision != "auto":
            self.bfloat16 = speed.precision == "bfloat16"
        elif on_gpu:
            self.bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:  # without fused kernels, the casts cost most of what the products gain
            self.bfloat16 = bool(self.compile) and torch.cpu._is_avx512_bf16_supported()
        if not on_gpu:
            # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it hands
            # each minibatch's activations back to the system, and page faults take a third of the update.
            torch.empty(LARGEST_KEPT_BLOCK, dtype=torch.uint8)

    def compiled(self, function: Function, varying_rows: bool = False) -> Function:
        """`function` with its kernels fused, where that was asked for."""
        if not self.compile:
            return function
        limits = torch._dynamo.config
        limits.recompile_limit = max(limits.recompile_limit, MAX_COMPILED_VARIANTS)
        mode = "max-autotune-no-cudagraphs" if self.compile == "autotune" else None
        return cast(Function, torch.compile(function, dynamic=None if varying_rows else False, mode=mode))

    def graphed(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """`function` as a CUDA graph, where there can be one. Read its result before calling it again."""
        return _Graphed(function, self.device) if self.graphs else function

    def padded(self, rows: Tensor, at_least: int, filler: int) -> Tensor:
        """Lengthen a list of rows to one of a few sizes, where each size is captured or compiled."""
        if not self.graphs and not self.compile:
            return rows
        size = at_least << (max(len(rows) - 1, 0) // at_least).bit_length()
        return torch.nn.functional.pad(rows, (0, size - len(rows)), value=filler)


class _Graphed:
    """Runs a function of tensors as it is for its first calls with each shape, and then as a graph."""

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function = function
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()  # only one of these graphs is in use at a time
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor | None], Tensor]] = {}

    def __call__(self, *arguments: Tensor | None) -> Tensor:
        key = tuple(None if argument is None else argument.shape for argument in arguments)
        self.calls[key] += 1
        if self.calls[key] <= WARM_UP_CALLS:
            return self._warm_up(arguments)
        if key not in self.graphs:
            inputs = [None if argument is None else argument.clone() for argument in arguments]
            graph = torch.cuda.CUDAGraph()
            capture = torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local")
            with _without_garbage_collection(), capture:
                self.graphs[key] = graph, inputs, self.function(*inputs)
        graph, inputs, result = self.graphs[key]
        for bound, argument in zip(inputs, arguments, strict=True):
            if bound is not None and argument is not None:
                bound.copy_(argument)
        graph.replay()
        return result

    def _warm_up(self, arguments: tuple[Tensor | None, ...]) -> Tensor:
        caller = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(caller)
        with torch.cuda.stream(self.stream):
            result = self.function(*arguments)
        caller.wait_stream(self.stream)
        return result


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


class RandomStream:
    """A private state for torch's default generator, which dropout, compiled code and graphs draw from."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self.state = torch.Generator(device).manual_seed(seed).get_state()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Draw from this stream on its device, and leave the caller's random state as it was."""
        on_gpu = self.device.type == "cuda"
        with torch.cuda.device(self.device if on_gpu else -1):
            generator = (
                torch.cuda.default_generators[torch.cuda.current_device()]
                if on_gpu
                else torch.default_generator
            )
            outside = generator.get_state()
            generator.set_state(self.state)
            try:
                yield
            finally:
                self.state = generator.get_state()
                generator.set_state(outside)
