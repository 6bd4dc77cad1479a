"""A simulator's whole state, and the file that holds it."""

import json
import os
from dataclasses import dataclass
from typing import Any

import safetensors
import safetensors.torch
import torch

from warpenv.files import atomic_path

FORMAT_VERSION = 2
OLDEST_VERSION = 1  # it lacks "settings", and is otherwise the same
_NOT_COMPARED = ("version", "settings")


@dataclass(frozen=True)
class Snapshot:
    """Fields, settings and random state, on the host. It restores on either back end."""

    tensors: dict[str, torch.Tensor]
    layout: dict[str, Any]  # the format's version, the environment's name, its groups and its settings

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically."""
        content = safetensors.torch.save(self.tensors, {"warpenv.snapshot": json.dumps(self.layout)})
        with atomic_path(path) as temporary:
            temporary.write_bytes(content)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Snapshot":
        """Read a file that `save` wrote. Raises ValueError if it is damaged or is something else."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                layout = json.loads((file.metadata() or {})["warpenv.snapshot"])
                names = file.keys()
                return cls({name: file.get_tensor(name).clone() for name in names}, layout)
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not a whole warpenv snapshot: {error}") from error

    def check_fits(self, layout: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
        """Raise ValueError unless this snapshot is of a simulator with this `layout` and these `tensors`."""
        if self.layout.get("version") not in range(OLDEST_VERSION, FORMAT_VERSION + 1):
            raise ValueError(
                f"the snapshot has format version {self.layout.get('version')}; "
                f"this warpenv reads {OLDEST_VERSION} to {FORMAT_VERSION}"
            )
        theirs, ours = _summary(self.layout, self.tensors), _summary(layout, tensors)
        differences = [
            f"{name} is {theirs.get(name, 'absent')} in the snapshot and {ours.get(name, 'absent')} here"
            for name in {**ours, **theirs}
            if theirs.get(name) != ours.get(name)
        ]
        if differences:
            raise ValueError(f"the snapshot does not fit this simulator: {'; '.join(differences[:5])}")


def _summary(layout: dict[str, Any], tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    """What must agree. A field may be called `version`, so the layout's own entries get an article."""
    summary = {f"the {key}": value for key, value in layout.items() if key not in _NOT_COMPARED}
    return summary | {name: f"{tensor.dtype} {tuple(tensor.shape)}" for name, tensor in tensors.items()}
