"""Checkpoints: one safetensors file whose header is JSON, so that loading one runs no code."""

import inspect
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from warpenv.catalogue import BUILT_IN
from warpenv.declare.environment import Environment
from warpenv.files import atomic_path
from warpenv.registry import built_in_name
from warpenv.train.runs.config import NetworkConfig, TrainConfig

VERSION = 1
FILE_NAME = "checkpoint.safetensors"
HEADER_KEY = "warpenv.checkpoint"
MAX_DIFFERENCES = 20  # that a refusal lists


class PolicyRecord(BaseModel):
    network: NetworkConfig
    own_model: bool
    interface: dict[str, Any]  # the schemas that the weights were learned for


class Header(BaseModel):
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

    def named_code(self) -> list[str]:
        """What is not warpenv's own, and would have to be imported to repeat this run."""
        return self.config.named_code() + ([] if self.source in BUILT_IN else [self.source])


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    tensors: dict[str, Tensor]  # on the CPU, named like paths

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_path(path) as temporary:
            temporary.write_bytes(save(self.tensors, {HEADER_KEY: self.header.model_dump_json()}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        """Read a checkpoint file, or the one in a run's folder."""
        file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
        if not file.is_file():
            raise ValueError(f"there is no checkpoint at {file}")
        try:
            with safe_open(file, "pt") as stored:
                header = json.loads((stored.metadata() or {}).get(HEADER_KEY, "null"))
                if not isinstance(header, dict):
                    raise ValueError("it has no warpenv header")
                if header.get("version") != VERSION:
                    raise ValueError(f"its version is {header.get('version')}; only {VERSION} can be read")
                names = stored.keys()
                tensors = {name: stored.get_tensor(name).clone() for name in names}
            return cls(Header.model_validate(header), tensors)
        except (SafetensorError, ValueError) as error:
            raise ValueError(f"{file} is not a usable checkpoint: {error}") from error

    def under(self, prefix: str) -> dict[str, Tensor]:
        """The tensors that `prefixed(prefix, ...)` named."""
        start = f"{prefix}/"
        return {
            name.removeprefix(start): part for name, part in self.tensors.items() if name.startswith(start)
        }


def is_run(name: str) -> bool:
    """Whether a command's argument names a run's folder or a checkpoint, and not an environment."""
    return Path(name).suffix == ".safetensors" or Path(name, FILE_NAME).is_file()


def source_of(env: Environment) -> str:
    """What `registry.resolve` finds an environment's class by."""
    if name := built_in_name(env):
        return name
    path = f"{type(env).__module__}:{type(env).__name__}"
    file = getattr(inspect.getmodule(type(env)), "__file__", None)
    packaged = "." in type(env).__module__
    return f"{Path(file).resolve()}:{type(env).__name__}" if file and not packaged else path


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU, named for a checkpoint."""
    return {
        f"{prefix}/{name}": part.detach().to("cpu", copy=True).contiguous() for name, part in tensors.items()
    }


def require_same(stored: Any, present: Any, what: str) -> None:
    """Raise, with their differences, unless two JSON values are equal."""
    before, after = (dict(_leaves(json.loads(json.dumps(side)), ())) for side in (stored, present))
    differences = [
        f"{path} is {before.get(path, 'absent')} in the checkpoint and {after.get(path, 'absent')} here"
        for path in before | after
        if before.get(path) != after.get(path)
    ]
    if differences:
        raise ValueError(
            "\n  ".join([f"the checkpoint was made for {what}:", *differences[:MAX_DIFFERENCES]])
        )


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
