"""A simulator's whole state, and the file that holds it."""

import json
import os
from dataclasses import dataclass
from typing import Any

import safetensors
import safetensors.torch
import torch

from warpenv.files import atomic_path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Snapshot:
    """Fields, settings and random state, on the host. It restores on either back end."""

    tensors: dict[str, torch.Tensor]
    layout: dict[str, Any]  # the format's version, the environment's name and its groups

    def save(self, path: str | os.PathLike[str]) -> None:
        content = safetensors.torch.save(self.tensors, {"warpenv.snapshot": json.dumps(self.layout)})
        with atomic_path(path) as temporary:
            temporary.write_bytes(content)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Snapshot":
        try:
            with safetensors.safe_open(path, "pt") as file:
                layout = json.loads((file.metadata() or {})["warpenv.snapshot"])
                names = file.keys()
                return cls({name: file.get_tensor(name).clone() for name in names}, layout)
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not a whole warpenv snapshot: {error}") from error

    def check_fits(self, layout: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
        if self.layout.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"the snapshot has format version {self.layout.get('version')}; "
                f"this warpenv reads {FORMAT_VERSION}"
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
    return {**layout, **{name: f"{tensor.dtype} {tuple(tensor.shape)}" for name, tensor in tensors.items()}}
