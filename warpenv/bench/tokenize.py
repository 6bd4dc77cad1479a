"""Tokenizing speed, reading included.

`python -m warpenv.bench.tokenize LOG…` prints a JSON line for each result.
"""

import json
import tempfile
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from warpenv.envs.paint.dataset import find_logs, tokenize_logs
from warpenv.envs.paint.logs import read_text
from warpenv.envs.paint.tokenizer import tokenize_match


def run(paths: Iterable[str | Path], repeats: int = 5) -> list[dict[str, Any]]:
    """A row for each case, from the best of `repeats` passes over the usable logs."""
    logs = find_logs(paths)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "tokens.npz")
        summary = tokenize_logs(logs, out)
        logs = [log for log in logs if str(log) not in summary.skipped]
        cases: dict[str, Callable[[], object]] = {
            "Python's JSON parser alone": lambda: [len(json.loads(read_text(log))) for log in logs],
            "in memory": lambda: [len(tokenize_match(log)) for log in logs],
            "in memory, full layout": lambda: [len(tokenize_match(log, "full")) for log in logs],
            "to a file": partial(tokenize_logs, logs, out),
            "to a file, both sides": partial(tokenize_logs, logs, out, flip=True),
            "to a compressed file": partial(tokenize_logs, logs, out, compress=True),
        }
        seconds = {name: min(timeit.repeat(work, number=1, repeat=repeats)) for name, work in cases.items()}
    return [
        {"case": name, "logs": len(logs), "seconds": best, "frames_per_s": summary.frames / best}
        for name, best in seconds.items()
    ]


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(logs: tuple[Path, ...]) -> None:
    for row in run(logs):
        click.echo(json.dumps(row))


if __name__ == "__main__":
    main()
