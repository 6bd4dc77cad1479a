"""The entries of a comparison: each is one setting, trained from several seeds."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from warpenv.errors import option
from warpenv.train.studies.finding import (
    FoundRun,
    environment_differences,
    refuse_differences,
    runs_at,
    short_names,
    training_differences,
)

PathLike = str | os.PathLike[str]
Entries = dict[str, list[FoundRun]]  # by label
RunsLike = PathLike | Iterable[PathLike] | Mapping[str, PathLike | Iterable[PathLike]]


def find_entries(runs: RunsLike, vary: Collection[str] = ()) -> Entries:
    """The entries that paths, texts `LABEL=PATH`, or a dict of paths by label stand for.

    A folder of seeds is one entry, and so are single runs that differ only in their seed, and paths with
    one label. Raises ValueError for runs that differ in more than they may, and in more than `vary` names.
    """
    named: Entries = {}
    unnamed: list[tuple[Path, list[FoundRun]]] = []
    for label, path in _labelled(runs):
        found = runs_at(path)
        if label is not None:
            named.setdefault(label, []).extend(found)
        elif (siblings := _entry_of_other_seeds(path, found, unnamed)) is not None:
            siblings.extend(found)
        else:
            unnamed.append((path, found))
    places = [_place(path, found) for path, found in unnamed]
    if len(set(places)) < len(places):  # the runs of one folder fell into several entries
        places = [path for path, _ in unnamed]
    entries: Entries = {}
    labels = short_names(places) if places else []
    for label, found in [*zip(labels, (found for _, found in unnamed), strict=True), *named.items()]:
        if label in entries:
            raise ValueError(f"two entries are called {label!r}")
        entries[label] = found
    if not entries:
        raise ValueError("there is no run to compare")
    _require_comparable(entries, vary)
    return entries


def _labelled(runs: RunsLike) -> list[tuple[str | None, Path]]:
    def listed(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
        return [paths] if isinstance(paths, str | os.PathLike) else list(paths)

    if isinstance(runs, Mapping):
        return [(label, Path(path)) for label, paths in runs.items() for path in listed(paths)]
    return [_split_label(os.fspath(each)) for each in listed(runs)]


def _split_label(text: str) -> tuple[str | None, Path]:
    """`LABEL=PATH` or `PATH`. Either part may hold an `=`, so the longest path that exists is taken."""
    for start in [0, *(place + 1 for place, letter in enumerate(text) if letter == "=")]:
        if text[start:] and Path(text[start:]).exists():
            return text[:start].removesuffix("=") or None, Path(text[start:])
    return None, Path(text)


def _entry_of_other_seeds(
    path: Path, found: list[FoundRun], entries: list[tuple[Path, list[FoundRun]]]
) -> list[FoundRun] | None:
    """The entry of single runs that the run at `path` is one more seed of, if there is one."""
    header = found[0].header
    for first_path, runs in entries:
        are_single = found[0].path == path and runs[0].path == first_path
        if are_single and header.seed not in {run.header.seed for run in runs}:
            first = runs[0].header
            if not environment_differences(first, header) and not training_differences(first, header):
                return runs
    return None


def _place(path: Path, runs: list[FoundRun]) -> Path:
    """What an entry is named after: its argument, or what the paths of its single runs start with."""
    if runs[0].path != path or len(runs) == 1:
        return path
    start = os.path.commonprefix([str(run.path.absolute()) for run in runs])  # noqa: RUF071
    return Path(start.removesuffix("seed-").rstrip("-_. ") or path)


def _require_comparable(entries: Entries, vary: Collection[str]) -> None:
    leader = next(iter(entries.values()))[0]
    allowing = option("vary=[{name!r}]", "--vary {name}")
    for label, runs in entries.items():
        by_seed: dict[int, FoundRun] = {}
        for run in runs:
            found = environment_differences(leader.header, run.header)
            refuse_differences(found, leader, run, vary, f"To compare them all the same, pass {allowing}")
            advice = f"They are seeds of one entry. Name them one by one, or pool them with {allowing}"
            refuse_differences(training_differences(runs[0].header, run.header), runs[0], run, vary, advice)
            if (twin := by_seed.setdefault(run.header.seed, run)) is not run:
                raise ValueError(
                    f"{twin.path} and {run.path} both have the seed {run.header.seed}, "
                    f"which would count twice in {label!r}"
                )
