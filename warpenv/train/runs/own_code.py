"""The user's own models and scripts: importing them by name, and knowing them by content."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from warpenv import registry
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.fingerprint import digest_of

Definitions = Mapping[str, Callable[..., Any]]  # by group


def imported(name: str) -> Callable[..., Any]:
    """The function or class that `module:name` or `file.py:name` stands for, or a ValueError."""
    module, _, attribute = name.rpartition(":")
    if not module:
        raise ValueError(f"expected module:name or file.py:name, got {name!r}")
    try:
        return getattr(registry.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import {name!r}: {error}") from error


def code_digests(
    config: TrainConfig, groups: Iterable[str], models: Definitions, players: Definitions
) -> dict[str, str]:
    """A digest of each model and script that plays one of the `groups`. Those named are imported."""
    digests = {}
    for group in groups:
        settings = config.for_group(group)
        named = settings.model if settings.has_network else settings.script
        passed = players.get(group, models.get(group))
        if passed is not None:
            name, texts = getattr(passed, "__qualname__", ""), _definition_of(passed)
        elif named is not None:
            name, texts = Path(named).name, _files_behind(named)
        else:
            continue
        if texts:
            digests[f"{name} for the group {group!r}"] = digest_of(*texts)
    return digests


def _files_behind(name: str) -> list[str]:
    """The text of the file that is named, and of the one that defines what it names."""
    defining = inspect.getmodule(imported(name))
    named = registry.import_module(name.rpartition(":")[0])
    files = [getattr(module, "__file__", None) or "" for module in (named, defining) if _is_users(module)]
    return [
        Path(file).read_text(encoding="utf-8", errors="replace") for file in files if file.endswith(".py")
    ]


def _definition_of(passed: Callable[..., Any]) -> list[str]:
    """A class's or function's own source alone: its file is often the program that sets the run's length."""
    is_lambda = getattr(passed, "__name__", "") == "<lambda>"  # whose source is a line of that program
    if not is_lambda and _is_users(inspect.getmodule(passed)):
        with suppress(OSError, TypeError):  # it has no source, as in an interactive session
            return [inspect.getsource(passed)]
    return []


def _is_users(module: object) -> bool:
    return not getattr(module, "__name__", "").startswith("warpenv.")
