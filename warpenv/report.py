"""The tables and the figure that compare policies."""

import csv
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from warpenv.files import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from warpenv.declare.environment import Environment

FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@")

Row = dict[str, Any]  # strings, numbers, and None where there is no figure


@dataclass(frozen=True, eq=False)
class Report:
    """A comparison of policies. `str(report)` is the summary as a table."""

    env: "Environment"
    summary: list[Row]  # one for each policy
    rows: list[Row]  # the whole table
    note: str = ""  # a line that goes with every form of the report
    draw: Callable[[], "Figure"] | None = None

    def __str__(self) -> str:
        names = _columns(self.summary)
        headers = [name.replace("_", "\n", 1).replace("_", " ") for name in names]
        cells = [[row.get(name) for name in names] for row in self.summary]
        text_columns = {i for row in cells for i, value in enumerate(row) if isinstance(value, str)}
        table = tabulate(cells, headers, floatfmt=",.7g", disable_numparse=list(text_columns))
        return f"{table}\n{self.note}".rstrip()

    def to_json(self) -> str:
        """The text of report.json: the format's version, the note, the settings and both tables."""
        content = {
            "version": FORMAT_VERSION,
            "note": self.note,
            "environment": type(self.env).__name__,
            "settings": self.env.model_dump(mode="json"),
            "summary": self.summary,
            "rows": self.rows,
        }
        return json.dumps(content, indent=1)

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write report.json, report.csv and, where there is a figure, report.png. Returns their paths."""
        paths = [Path(folder, f"report.{kind}") for kind in ("json", "csv", "png")]
        with atomic_path(paths[0]) as temporary:
            temporary.write_text(self.to_json() + "\n", encoding="utf-8")
        with atomic_path(paths[1]) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(map(_for_a_spreadsheet, line) for line in self._lines())
        if self.draw is None:
            return paths[:2]
        with atomic_path(paths[2]) as temporary:
            self.draw().savefig(temporary)
        return paths

    def _lines(self) -> list[list[Any]]:
        """The header and the whole table, with the note at the end of the first row."""
        names = _columns(self.rows)
        lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in self.rows)]
        if self.note:
            for line, text in zip(lines, chain(["note", self.note], repeat(None)), strict=False):
                line.append(text)
        return lines


def cell(value: float | np.floating) -> float | None:
    """A number for a table: the seven digits that float32 holds, or None for what JSON cannot hold."""
    return float(f"{value:.7g}") if np.isfinite(value) else None


def _for_a_spreadsheet(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which marks it as text."""
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
    ):
        return f"'{value}"
    return value


def _columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))
