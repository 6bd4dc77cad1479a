"""Many match logs as one `.npz` file, written without holding more than a match in memory."""

import os
import pickle
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from tqdm import tqdm

from warpenv.envs.paint.layouts import get_layout
from warpenv.envs.paint.logs import read_match
from warpenv.envs.paint.tokenizer import SparseTokens, sparse_tokens
from warpenv.files import atomic_path
from warpenv.schema import to_json

FORMAT_VERSION = 1
LOG_SUFFIXES = (".json", ".gz")


@dataclass
class Summary:
    """What `tokenize_logs` wrote, and what it left out."""

    matches: int = 0
    frames: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # a log's path, and what is wrong with it


class _Spooled(NamedTuple):
    """A match, while it waits on disk."""

    number: int
    name: str
    reason: str
    label: float
    frames: int
    sparse: SparseTokens


def find_logs(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files among `paths` and the logs below the folders, each once."""
    logs: dict[Path, Path] = {}
    for path in map(Path, paths):
        for log in _logs_below(path) if path.is_dir() else [path]:
            logs.setdefault(Path(os.path.realpath(log)), log)
    return list(logs.values())


def _logs_below(folder: Path) -> list[Path]:
    named_as_logs = (path for path in folder.rglob("*") if path.suffix.lower() in LOG_SUFFIXES)
    return sorted(path for path in named_as_logs if not path.is_dir())


def tokenize_logs(
    paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    layout: str = "compact",
    flip: bool = False,
    compress: bool = False,
    progress: bool = False,
    on_skip: Callable[[Path, str], None] | None = None,
) -> Summary:
    """Write the frames of every usable log in `paths` (files or folders) to `out`, and list the others.

    docs/envs/paint.md describes the arrays. Raises ValueError, and writes nothing, if no log is usable.
    """
    chosen = get_layout(layout)
    logs = find_logs([paths] if isinstance(paths, str | os.PathLike) else paths)
    if Path(out).suffix.lower() != ".npz":
        raise ValueError(f"the output's name must end in .npz, got {out}")
    if not logs:
        raise ValueError("found no logs: a folder's logs are its *.json and *.gz files")
    summary = Summary()
    # An array's length precedes its data, so the matches wait on disk, in sparse form, until all are counted.
    with atomic_path(out) as partial, tempfile.TemporaryFile(dir=partial.parent) as spool:
        for log in tqdm(logs, "reading", unit="log", disable=not progress):
            try:
                match = read_match(log)
                label, sparse = match.label, sparse_tokens(match, chosen)
            except (ValueError, OSError) as error:
                summary.skipped[str(log)] = str(error)
                if on_skip:
                    on_skip(log, str(error))
                continue
            pickle.dump(
                _Spooled(summary.matches, str(log), match.reason[:32], label, match.frames, sparse), spool
            )
            summary.matches += 1
            summary.frames += match.frames
        if not summary.matches:
            name, problem = next(iter(summary.skipped.items()))
            raise ValueError(f"no log could be used, so nothing was written. {name}: {problem}")

        schema, table = chosen.tokens, (summary.frames, chosen.tokens.size)
        name_type = f"<U{max(len(str(log)) for log in logs)}"
        columns: dict[str, tuple[DTypeLike, tuple[int, ...], Callable[[_Spooled], Any]]] = {
            "tokens": (np.int32, table, lambda kept: kept.sparse.expand()),
            "labels": (np.float32, table[:1], lambda kept: np.full(kept.frames, kept.label)),
            "match": (np.int32, table[:1], lambda kept: np.full(kept.frames, kept.number)),
            "finished": (np.bool_, table[:1], lambda kept: np.arange(kept.frames) == kept.frames - 1),
            "names": (name_type, (summary.matches,), lambda kept: [kept.name]),
            "reasons": ("<U32", (summary.matches,), lambda kept: [kept.reason]),
        }
        if flip:
            columns["flipped_tokens"] = (np.int32, table, lambda kept: schema.flip(kept.sparse.expand()))
        compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        with zipfile.ZipFile(partial, "w", compression, compresslevel=1) as archive:
            for name, (dtype, shape, rows_of) in columns.items():
                spooled = _read_spool(spool, summary.matches)
                quiet = not progress or shape != table
                shown = tqdm(spooled, f"writing {name}", summary.matches, unit="log", disable=quiet)
                _write_array(archive, name, np.dtype(dtype), shape, map(rows_of, shown))
            about = {"version": FORMAT_VERSION, "layout": layout, "schema": to_json(schema)}
            for name, value in about.items():
                _write_array(archive, name, np.array(value).dtype, (), [np.array([value])])
    return summary


def _read_spool(spool: IO[bytes], count: int) -> Iterator[_Spooled]:
    """Read back what this call pickled into its own nameless file."""
    spool.seek(0)
    return (pickle.load(spool) for _ in range(count))


def _write_array(
    archive: zipfile.ZipFile, name: str, dtype: np.dtype, shape: tuple[int, ...], blocks: Iterable[NDArray]
) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": dtype.str, "fortran_order": False, "shape": shape}
        )
        for block in blocks:
            member.write(np.ascontiguousarray(block, dtype).view(np.uint8).data)
