"""A private stream of random numbers behind torch's default generator."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# A process has one default generator for each device, so the streams of all its threads take turns.
_turn = threading.RLock()


def _free_the_turn() -> None:
    global _turn
    _turn = threading.RLock()  # the thread that held it is not in the child


os.register_at_fork(after_in_child=_free_the_turn)


class RandomStream:
    """A private state for torch's default generator on one device.

    Dropout, compiled code, CUDA graphs and a user's own policy cannot be handed a generator. They all draw
    from the default one, which `active` lends this state to. `state` is a uint8 tensor that can be saved.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self.state = torch.Generator(device).manual_seed(seed).get_state()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Draw from this stream, and leave the caller's random state as it was.

        It waits while another thread has a stream active.
        """
        on_gpu = self.device.type == "cuda"
        with _turn, torch.cuda.device(self.device if on_gpu else -1):
            if on_gpu:
                generator = torch.cuda.default_generators[torch.cuda.current_device()]
            else:
                generator = torch.default_generator
            outside = generator.get_state()
            generator.set_state(self.state)
            try:
                yield
            finally:
                self.state = generator.get_state()
                generator.set_state(outside)
