"""Where the trainer's random numbers come from: torch's generator, or a stream for each seed of a batch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# SplitMix64 (Steele, Lea and Flood, 2014). torch has no arithmetic on unsigned words, so these are signed.
INCREMENT = 0x9E3779B97F4A7C15 - (1 << 64)
MULTIPLIERS = 0xBF58476D1CE4E5B9 - (1 << 64), 0x94D049BB133111EB - (1 << 64)


class Draws:
    """Draws from torch's default generator."""

    def for_choices(self, shape: Sequence[int]) -> Tensor | None:
        """Numbers in [0, 1) that decide sampled choices, or None to let the distribution draw them."""
        return None

    def normal_like(self, like: Tensor) -> Tensor:
        """Standard normal numbers in the shape of `like`."""
        return torch.randn_like(like)

    def integers(self, end: int, count: int, device: torch.device) -> Tensor:
        """`count` integers from 0 to `end - 1`."""
        return torch.randint(end, (count,), device=device)

    def permutation(self, count: int, device: torch.device) -> Tensor:
        """The numbers from 0 to `count - 1`, in a random order."""
        if device.type == "cpu":
            return torch.randperm(count)
        return torch.rand(count, device=device).argsort()  # slower on a CPU, but certain to be capturable


TORCH_DRAWS = Draws()


class CountedDraws(Draws):
    """Draws that are a function of `state`, an int64 scalar that counts them.

    A torch generator would take a launch for each seed of a batch. This is plain arithmetic, so `torch.vmap`
    runs the streams of all seeds at once.
    """

    def __init__(self, state: Tensor) -> None:
        self.state = state

    def words(self, count: int) -> Tensor:
        """The stream's next `count` words of 64 random bits."""
        words = self.state + torch.arange(1, count + 1, device=self.state.device) * INCREMENT
        self.state.copy_(words[-1])
        words = _folded(words, 30) * MULTIPLIERS[0]
        words = _folded(words, 27) * MULTIPLIERS[1]
        return _folded(words, 31)

    def for_choices(self, shape: Sequence[int]) -> Tensor:
        return ((self.words(math.prod(shape)) & (2**24 - 1)) * 2.0**-24).view(shape)

    def normal_like(self, like: Tensor) -> Tensor:
        inside_one = ((self.words(like.numel()) >> 40) + 0.5) * 2.0**-23  # uniform, and never ±1
        return (inside_one.erfinv() * math.sqrt(2)).view(like.shape)

    def integers(self, end: int, count: int, device: torch.device) -> Tensor:
        return self.words(count) % end

    def permutation(self, count: int, device: torch.device) -> Tensor:
        return self.words(count).argsort()


def _folded(words: Tensor, shift: int) -> Tensor:
    """x xor (x >> shift), for a shift that brings in zeros."""
    return words ^ ((words >> shift) & (2 ** (64 - shift) - 1))
