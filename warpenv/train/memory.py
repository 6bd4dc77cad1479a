"""Recurrent layers, which run over one step or over whole sequences that have resets in them."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from warpenv.train.layers import Dense, quick_tanh
from warpenv.train.packed_gru import PackedGRU


class Memory(nn.Module):
    """A recurrent layer from `inputs` features to `width`, which keeps `size` values between steps.

    The inputs' share of the gates is one product over all steps, so only the recurrence itself loops.
    """

    GATES: ClassVar[int]  # vectors of `width` that are computed from the inputs
    KEPT: ClassVar[int] = 1  # vectors of `width` in the memory. The first is the layer's output

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width, self.size = width, self.KEPT * width
        self.from_inputs = Dense(inputs, self.GATES * width, gain=self.GATES**0.5)

    def step(self, gates: Tensor, memory: Tensor) -> Tensor:
        """The next memory, (rows, size), from the inputs' share of the gates, (rows, GATES * width)."""
        raise NotImplementedError

    def forward(self, x: Tensor, memory: Tensor, starts: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The outputs, (rows, width), and the memory after each row, (rows, size).

        `x` is (rows, inputs). Without `starts` the rows are one step, and `memory` is (rows, size). With it
        they are (steps, sequences), flattened, and `memory` is (sequences, size). `starts` is bool
        (steps, sequences), and true where the memory is zeroed before that step.
        """
        if memory.shape[-1] != self.size:
            raise ValueError(
                f"this {type(self).__name__} keeps {self.size} values, and was given {memory.shape[-1]}: "
                "make the model's memory_size the layer's `size`"
            )
        gates = self.from_inputs(x)
        if starts is None:
            memories = self.step(gates, memory)
        else:
            # Compiling the loop would write out every one of its steps.
            unroll = torch.compiler.disable(self._unroll) if torch.compiler.is_compiling() else self._unroll
            memories = unroll(gates.unflatten(0, starts.shape), memory, starts)
        return self._outputs(memories), memories

    def packed(self, x: Tensor, memory: Tensor, batch_sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The same for rows that are laid out as in torch's `PackedSequence`, with no reset among them."""
        memories = self._unroll_packed(x, memory, list(batch_sizes))
        return self._outputs(memories), memories

    def _unroll_packed(self, x: Tensor, memory: Tensor, batch_sizes: list[int]) -> Tensor:
        memories = []
        for step_gates in self.from_inputs(x).split(batch_sizes):
            memory = self.step(step_gates, memory[: len(step_gates)])
            memories.append(memory)
        return torch.cat(memories)

    def _outputs(self, memories: Tensor) -> Tensor:
        return memories if self.KEPT == 1 else memories[:, : self.width]

    def _unroll(self, gates: Tensor, memory: Tensor, starts: Tensor) -> Tensor:
        goes_on = (~starts)[..., None].to(memory.dtype)
        memories = []
        for step_gates, step_goes_on in zip(gates.unbind(), goes_on.unbind(), strict=True):
            memory = self.step(step_gates, memory * step_goes_on)
            memories.append(memory)
        return torch.cat(memories)


class GRU(Memory):
    """The gated recurrent unit (Cho et al., 2014), in the form that `torch.nn.GRUCell` has."""

    GATES = 3

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width)
        self.from_memory = Dense(width, self.GATES * width, gain=self.GATES**0.5)

    def step(self, gates: Tensor, memory: Tensor) -> Tensor:
        sizes = [2 * self.width, self.width]
        input_gates, input_candidate = gates.split(sizes, -1)
        memory_gates, memory_candidate = self.from_memory(memory).split(sizes, -1)
        reset, update = (input_gates + memory_gates).sigmoid().chunk(2, -1)
        candidate = quick_tanh(torch.addcmul(input_candidate, reset, memory_candidate))
        return torch.lerp(candidate.to(memory.dtype), memory, update.to(memory.dtype))

    def _unroll_packed(self, x: Tensor, memory: Tensor, batch_sizes: list[int]) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):  # the products are in bfloat16
            return super()._unroll_packed(x, memory, batch_sizes)
        for_inputs = self.from_inputs.matrix(), self.from_inputs.bias
        for_memory = self.from_memory.matrix(), self.from_memory.bias
        return PackedGRU.apply(x, memory, *for_inputs, *for_memory, batch_sizes)


class MinGRU(Memory):
    """The minimal GRU (Feng et al., 2024). Its gates ignore the memory, so its loop has no matrix product."""

    GATES = 2

    def step(self, gates: Tensor, memory: Tensor) -> Tensor:
        update, candidate = gates.to(memory.dtype).chunk(2, -1)
        return torch.lerp(memory, candidate, update.sigmoid())


class LSTM(Memory):
    """Long short-term memory, in the form that `torch.nn.LSTMCell` has. It keeps its output and its cell."""

    GATES, KEPT = 4, 2

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width)
        self.from_memory = Dense(width, self.GATES * width, gain=self.GATES**0.5)
        nn.init.ones_(self.from_memory.bias[width : 2 * width])  # the forget gate starts mostly open

    def step(self, gates: Tensor, memory: Tensor) -> Tensor:
        output, cell = memory.chunk(2, -1)
        input_gate, forget_gate, candidate, output_gate = (gates + self.from_memory(output)).chunk(4, -1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * quick_tanh(candidate)
        return torch.cat([output_gate.sigmoid() * quick_tanh(cell), cell], -1)


# By the name that the setting `memory` gives them.
MEMORIES: dict[str, type[Memory]] = {"gru": GRU, "mingru": MinGRU, "lstm": LSTM}
