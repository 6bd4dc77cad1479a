"""Keeping tensors in the memory that an optimiser steps, a kernel writes or a CUDA graph has captured.

`tensor.data = other`, which `vector_to_parameters` uses too, points one tensor at other memory and leaves its
views behind. `share_memory_()` and queues move a storage with all its views, and need nothing from here.
"""

from collections.abc import Mapping

from torch import Tensor


class PinnedTensors:
    """Remembers where each of these tensors is now. The names are for messages."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = dict(tensors)
        self._homes = {name: tensor.data for name, tensor in tensors.items()}
        self._are_learned = {name: tensor.requires_grad for name, tensor in tensors.items()}

    def bring_home(self) -> None:
        """Put each tensor that has left its memory back there, with its new values.

        Raises ValueError, and changes nothing, if one has changed its shape, type or device.
        """
        homes = self._homes
        strays = {name: each for name, each in self._tensors.items() if not each.is_set_to(homes[name])}
        for name, tensor in strays.items():
            if _kind(tensor) != _kind(homes[name]):
                raise ValueError(f"{name} must stay {_kind(homes[name])}, and is now {_kind(tensor)}")
        # Copied first, since one tensor may have been given the memory of another.
        values = {name: tensor.detach().clone() for name, tensor in strays.items()}
        for name, tensor in strays.items():
            tensor.data = homes[name].copy_(values[name])

    def require_same(self, tensors: Mapping[str, Tensor]) -> None:
        """Raise ValueError unless these are the very tensors that were pinned, by name, and as frozen."""
        for name in {**self._tensors, **tensors}:
            if tensors.get(name) is not self._tensors.get(name):
                raise ValueError(
                    f"{name} was added, removed or replaced since the trainer was made: "
                    "write into the old tensor, as load_state_dict does, or make a new trainer"
                )
            if tensors[name].requires_grad != self._are_learned[name]:
                raise ValueError(
                    f"{name} was frozen or thawed since the trainer was made, which it cannot follow: "
                    "set requires_grad where your own model is built, or give the group `mode: frozen`"
                )


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"
