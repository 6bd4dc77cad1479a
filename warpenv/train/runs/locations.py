"""Where a run's environment, models and data are, and how to find them again after the project has moved.

A reference is a path, which may end in `:name` where it is that of a Python file.
"""

import inspect
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from warpenv.declare.environment import Environment
from warpenv.registry import built_in_name
from warpenv.train.runs.fingerprint import path_settings

SEARCHED_LEVELS = 3  # folders above a run in which a file is sought, where the checkpoint gives no hint


def source_of(env: Environment) -> str:
    """What `registry.resolve` finds an environment's class by."""
    if name := built_in_name(env):
        return name
    cls = type(env)
    file = getattr(inspect.getmodule(cls), "__file__", None)
    in_package = "." in cls.__module__
    module = Path(file).resolve() if file and not in_package else cls.__module__
    return f"{module}:{cls.__name__}"


def settings_of(env: Environment) -> dict[str, Any]:
    """The settings as plain data, with paths that hold from any working directory."""
    return env.model_dump(mode="json") | {name: str(path) for name, path in path_settings(env).items()}


def file_of(reference: Any) -> str | None:
    """The path in a reference to a Python file or to an absolute path. None for any other value."""
    if not isinstance(reference, str):
        return None
    module = reference.rpartition(":")[0]
    if module.endswith(".py"):
        return module
    return reference if Path(reference).is_absolute() else None


def seen_from(folder: Path, files: Iterable[str]) -> dict[str, str]:
    """For each of the files that exists, the way to it from `folder`."""
    existing = [file for file in files if os.path.exists(file)]  # noqa: PTH110  (any text is safe to ask)
    return {file: os.path.relpath(Path(file).resolve(), folder.resolve()) for file in existing}


def find_moves(folder: Path, files: Iterable[str], ways: Mapping[str, str] | None) -> dict[str, str]:
    """The new places of those files that have moved along with the run in `folder`.

    `ways` is what `seen_from` gave when the run was saved. Checkpoints of the first release have none.
    """
    moves, folder = {}, folder.resolve()
    for file in files:
        if ways is None:
            candidates = [] if os.path.exists(file) else _guesses(folder, Path(file))  # noqa: PTH110
        else:
            candidates = [folder / ways[file]] if file in ways else []
        found = next((path.resolve() for path in candidates if os.path.exists(path)), None)  # noqa: PTH110
        if found is not None and found != Path(file).resolve():
            moves[file] = str(found)
    return moves


def _guesses(folder: Path, file: Path) -> list[Path]:
    """The file's last few path components under the run's folder and those above it, nearest first."""
    roots = [folder, *folder.parents[:SEARCHED_LEVELS]]
    tails = [Path(*file.parts[1:][-length:]) for length in range(SEARCHED_LEVELS, 0, -1)]
    return [root / tail for root in roots for tail in tails]


def moved(data: Any, moves: Mapping[str, str]) -> Any:
    """A value, or nested dicts of them, with each reference led to its file's new place."""
    if isinstance(data, Mapping):
        return {key: moved(value, moves) for key, value in data.items()}
    file = file_of(data)
    return data if file is None or file not in moves else moves[file] + data.removeprefix(file)
