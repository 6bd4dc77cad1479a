"""From a command's arguments to runs, and whether those belong together."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpenv.train.runs.checkpoint import MAX_DIFFERENCES, Header, differences, is_run, load_header
from warpenv.train.runs.many import seed_folders

# These change how a run is carried out and reported, and not what it learns.
INCIDENTAL = {"speed", "checkpoint_seconds", "report_episodes", "baselines", "max_seconds"}

Differences = dict[str, tuple[str, str]]  # by a name that `--vary` takes: what each of two runs has


@dataclass(frozen=True)
class FoundRun:
    """A run's folder or checkpoint, as it was named, and what it was trained with."""

    path: Path
    header: Header


def has_runs(name: str | os.PathLike[str]) -> bool:
    """Whether an argument names a run, a checkpoint or a folder of seeds, and not an environment."""
    return is_run(os.fspath(name)) or bool(seed_folders(name))


def runs_at(name: str | os.PathLike[str]) -> list[FoundRun]:
    """The run that is named, or those in its folders `seed-S`, by seed.

    Raises ValueError if there is neither, or both.
    """
    if not has_runs(name):
        raise ValueError(f"{name} is neither a run nor a folder of seed-S runs")
    seeds = list(seed_folders(name).values())
    if is_run(os.fspath(name)) and any(is_run(str(seed)) for seed in seeds):
        raise ValueError(
            f"{name} holds both a single run and seeds: name the seeds as {Path(name, 'seed-*')}, "
            "or move them to a folder of their own"
        )
    paths = [Path(name)] if is_run(os.fspath(name)) else seeds
    return [FoundRun(path, load_header(path)) for path in paths]


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each path, less the folders that all of them are in."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100  (a link keeps its own name)
    common = os.path.commonpath([path.parent for path in whole])
    return [str(path.relative_to(common)) for path in whole]


def environment_differences(one: Header, other: Header) -> Differences:
    """How the environments of two runs differ: in their class, in a setting, or by an edit."""
    if one.environment != other.environment:
        return {"environment": (one.environment, other.environment)}
    if one.fingerprint is None or other.fingerprint is None:  # the first release kept none
        return differences(one.settings, other.settings)
    # A file counts by its content and not by its place.
    found = differences(one.settings | one.fingerprint.files, other.settings | other.fingerprint.files)
    # Other settings declare other fields, so those tell of an edit only where the settings agree.
    redeclared = not found and other.fingerprint.redeclared_since(one.fingerprint)
    if redeclared or one.fingerprint.rules != other.fingerprint.rules:
        edits = "; ".join(other.fingerprint.changes_since(one.fingerprint))
        found["rules"] = ("one version", f"another ({edits})")
    return found


def training_differences(one: Header, other: Header) -> Differences:
    """How two runs were trained differently, apart from their seeds."""

    def training(header: Header) -> dict[str, Any]:
        return {
            "num_envs": header.num_envs,
            "train": header.config.model_dump(mode="json", exclude=INCIDENTAL),
        }

    found = differences(training(one), training(other))
    if (
        one.fingerprint
        and other.fingerprint
        and (edits := other.fingerprint.code_edits_since(one.fingerprint))
    ):
        found["code"] = ("one version", f"another ({'; '.join(edits)})")
    return found


def refuse_differences(
    found: Differences, one: FoundRun, other: FoundRun, allowed: Collection[str], advice: str
) -> None:
    """Raise ValueError for what was `found` between two runs, unless it is `allowed` or is a part of that.

    `advice` says how to go on, and `{name}` in it stands for the first difference.
    """
    names = [name for name in found if not any(f"{name}.".startswith(f"{each}.") for each in allowed)]
    if names:
        lines = [
            f"{name} is {found[name][0]} in the first and {found[name][1]} in the second" for name in names
        ]
        heading = f"{one.path} and {other.path} do not belong together:"
        raise ValueError(
            "\n  ".join([heading, *lines[:MAX_DIFFERENCES]]) + f"\n{advice.format(name=names[0])}"
        )
