"""Checkpoints: one safetensors file whose header is JSON, so that loading one runs no code."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from warpenv.catalogue import BUILT_IN
from warpenv.errors import describe_invalid
from warpenv.files import atomic_path
from warpenv.train.networks import NetworkConfig
from warpenv.train.runs import locations
from warpenv.train.runs.config import AS_STORED, TrainConfig
from warpenv.train.runs.fingerprint import Fingerprint

VERSION = 1
FILE_NAME = "checkpoint.safetensors"
HEADER_KEY, DIGEST_KEY = "warpenv.checkpoint", "warpenv.sha256"
MAX_DIFFERENCES = 20  # that a refusal lists
LAST_WORD_OF_TWISTER = slice(5008, 5016)  # bytes, in the state of torch's CPU generator


class PolicyRecord(BaseModel):
    """What a group's weights belong to."""

    network: NetworkConfig
    own_model: bool
    interface: dict[str, Any]  # the schemas that the weights were learned for


class Header(BaseModel):
    """All of a checkpoint that is not a tensor. The first release wrote none of the last three fields."""

    version: int = VERSION
    environment: str  # the name of its class
    source: str  # where that class was found
    settings: dict[str, Any]
    num_envs: PositiveInt  # over all processes
    seed: NonNegativeInt
    config: TrainConfig
    iteration: NonNegativeInt
    seconds: float
    policies: dict[str, PolicyRecord]
    layouts: list[Any]  # of each process's snapshot
    fingerprint: Fingerprint | None = None
    win_rates: dict[str, float] = {}  # the latest of self-play
    ways_to_files: dict[str, str] | None = None  # from the folder that the checkpoint was saved in

    def named_code(self) -> list[str]:
        """What is not warpenv's own, and would have to be imported to repeat this run."""
        return self.config.named_code() + ([] if self.source in BUILT_IN else [self.source])

    def named_files(self) -> list[str]:
        """The paths of that code, and those among the settings."""
        files = map(locations.file_of, [*self.named_code(), *self.settings.values()])
        return [file for file in files if file is not None]


@dataclass(frozen=True)
class Checkpoint:
    """The whole state of a training run."""

    header: Header
    tensors: dict[str, Tensor]  # on the CPU, named like paths
    moves: dict[str, str] = field(default_factory=dict)  # files that `load` found in a new place

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file. If that fails with an OSError, a file that was at `path` is left as it was."""
        ways = locations.seen_from(Path(path).resolve().parent, self.header.named_files())
        text = self.header.model_copy(update={"ways_to_files": ways}).model_dump_json()
        with atomic_path(path) as temporary:
            temporary.write_bytes(
                save(self.tensors, {HEADER_KEY: text, DIGEST_KEY: _digest(text, self.tensors)})
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        """Read a checkpoint file, or the one in a run's folder.

        If the project has moved along with it, the header names the files' new places. Raises ValueError
        if the file is missing, damaged, not a checkpoint, or from a later release.
        """
        with _opened(path) as (file, stored):
            header, tensors = _read(stored)
        moves = locations.find_moves(file.resolve().parent, header.named_files(), header.ways_to_files)
        if moves:
            moved = locations.moved(header.model_dump(mode="json"), moves)
            header = Header.model_validate(moved, context=AS_STORED)
        return cls(header, tensors, moves)

    def under(self, prefix: str) -> dict[str, Tensor]:
        """The tensors whose names start with `prefix/`, by the rest of their names."""
        start = f"{prefix}/"
        return {
            name.removeprefix(start): part for name, part in self.tensors.items() if name.startswith(start)
        }


CheckpointLike = Checkpoint | str | os.PathLike[str]


def as_checkpoint(checkpoint: CheckpointLike) -> Checkpoint:
    """The checkpoint itself, or the one at a path. Raises TypeError for anything else."""
    if isinstance(checkpoint, Checkpoint):
        return checkpoint
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f"expected a Checkpoint, or the path of one or of a run, got {checkpoint!r}")
    return Checkpoint.load(checkpoint)


def load_header(path: str | os.PathLike[str]) -> Header:
    """A checkpoint's header as it is stored, with the errors of `Checkpoint.load`. No checksum is checked."""
    with _opened(path) as (_, stored):
        return Header.model_validate(_raw_header(stored), context=AS_STORED)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Any]]:
    """The file at `path` or in that folder, and its contents. A fault in the block is told as the file's."""
    file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        seed = min(Path(path).glob(f"seed-*/{FILE_NAME}"), default=None)
        hint = f": that is a folder of seeds, so name one of them, such as {seed.parent}" if seed else ""
        raise ValueError(f"there is no checkpoint at {file}{hint}")
    try:
        # safetensors opens its path twice, and a live run may replace the file in between.
        with file.open("rb") as pinned, safe_open(f"/dev/fd/{pinned.fileno()}", "pt") as stored:
            yield file, stored
    except ValidationError as error:
        raise ValueError(f"{file} is not a usable checkpoint: {describe_invalid(error)}") from error
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{file} is not a usable checkpoint: {error}") from error


def _raw_header(stored: Any) -> dict[str, Any]:
    header = json.loads((stored.metadata() or {}).get(HEADER_KEY, "null"))
    if not isinstance(header, dict):
        raise ValueError("it has no warpenv header")
    if header.get("version") != VERSION:
        raise ValueError(f"its version is {header.get('version')}; only {VERSION} can be read")
    return header


def _read(stored: Any) -> tuple[Header, dict[str, Tensor]]:
    header, metadata, names = _raw_header(stored), stored.metadata(), stored.keys()
    tensors = {name: stored.get_tensor(name).clone() for name in names}
    if "ways_to_files" in header or DIGEST_KEY in metadata:  # either shows that it was given a checksum
        if metadata.get(DIGEST_KEY) != _digest(metadata[HEADER_KEY], tensors):
            raise ValueError("it is damaged, since its contents do not match their checksum")
    elif _ends_in_zeros(tensors):
        raise ValueError("it is damaged, since its end holds only zeros")
    return Header.model_validate(header, context=AS_STORED), tensors


def _digest(header_text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header_text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _ends_in_zeros(tensors: Mapping[str, Tensor]) -> bool:
    """For the first release's files, which have no checksum.

    safetensors stores bytes after wider types, so a zeroed tail reaches the random state before any weight.
    """
    for name, state in tensors.items():
        if name.startswith("random/"):
            telling = state[LAST_WORD_OF_TWISTER] if name.endswith("/cpu") else state
            if not telling.any():
                return True
    return False


def is_run(name: str) -> bool:
    """Whether a command's argument names a run's folder or a checkpoint, and not an environment."""
    return Path(name).suffix == ".safetensors" or Path(name, FILE_NAME).is_file()


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU, named for a checkpoint."""
    return {
        f"{prefix}/{name}": part.detach().to("cpu", copy=True).contiguous() for name, part in tensors.items()
    }


def require_same(stored: Any, present: Any, what: str) -> None:
    """Raise ValueError, with their differences, unless two JSON values are equal."""
    lines = [
        f"{path} is {before} in the checkpoint and {after} here"
        for path, (before, after) in differences(stored, present).items()
    ]
    if lines:
        raise ValueError("\n  ".join([f"the checkpoint was made for {what}:", *lines[:MAX_DIFFERENCES]]))


def differences(first: Any, second: Any) -> dict[str, tuple[str, str]]:
    """Where two JSON values differ, by dotted path, with what each has there as text."""
    one, other = (dict(_leaves(json.loads(json.dumps(value)), ())) for value in (first, second))
    return {
        path: (one.get(path, "absent"), other.get(path, "absent"))
        for path in one | other
        if one.get(path) != other.get(path)
    }


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    match value:
        case {"type": "dict", "items": list() as items}:  # a schema's named parts, whose order counts
            yield ".".join(path), str([name for name, _ in items])
        case dict():
            items = list(value.items())
        case _:
            items = []
            yield ".".join(path), json.dumps(value, sort_keys=True)
    for name, part in items:
        yield from _leaves(part, (*path, name))
