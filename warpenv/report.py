"""The tables and the figure that compare policies."""

import csv
import hashlib
import html
import io
import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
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
JSON, CSV, FIGURE = REPORT_FILES = ("report.json", "report.csv", "report.png")
PRINTED_DIGITS = 4  # files keep seven
_IN_FULL = ",.15g"  # with no exponent for a large figure, and no trailing zeros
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
        return f"{text_table(self.summary)}\n{self.note}".rstrip()

    def _repr_html_(self) -> str:
        return html_table(self.summary, self.note)

    def to_json(self) -> str:
        """The format's version, the note, the settings and both tables. `save` adds the figure's digest."""
        return json.dumps(self._content(), indent=1)

    def _content(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "note": self.note,
            "environment": type(self.env).__name__,
            "settings": self.env.model_dump(mode="json"),
            "summary": self.summary,
            "rows": self.rows,
        }

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write report.json, report.csv and, where there is a figure, report.png. Returns their paths.

        An earlier report there is replaced. Raises ValueError, and writes nothing, if one of those names is
        taken by a file that no report wrote.
        """
        folder = Path(folder)
        files, figure_digest = {CSV: csv_table(self.rows, self.note)}, None
        if self.draw is not None:
            picture = io.BytesIO()
            self.draw().savefig(picture, format="png")
            files[FIGURE] = picture.getvalue()
            figure_digest = hashlib.sha256(files[FIGURE]).hexdigest()
        text = json.dumps(self._content() | {"figure_sha256": figure_digest}, indent=1)
        files = {JSON: f"{text}\n".encode()} | files

        require_room(folder, files)
        outdated = [name for name in report_files_in(folder) if name not in files]
        with ExitStack() as replacing:  # all are written before any is replaced
            for name, content in files.items():
                replacing.enter_context(atomic_path(folder / name)).write_bytes(content)
        for name in outdated:
            (folder / name).unlink()
        return [folder / name for name in files]


def rounded(value: float) -> float:
    """A figure as a person reads it: to four significant digits, or from 10,000 up to the unit."""
    return round(value, 0) if abs(value) >= 10**PRINTED_DIGITS else float(f"{value:.{PRINTED_DIGITS}g}")


def readable(value: float) -> str:
    """A figure as it is printed, such as 236,291 or 71.88."""
    return format(rounded(value), _IN_FULL)


def aligned(lines: Iterable[Iterable[Any]], headers: Sequence[str], style: str = "simple") -> str:
    """The lines as a table in one of tabulate's styles, with their figures `rounded`."""
    cells = [[rounded(value) if isinstance(value, float) else value for value in line] for line in lines]
    text_columns = {i for line in cells for i, value in enumerate(line) if isinstance(value, str)}
    return tabulate(cells, headers, style, _IN_FULL, intfmt=",", disable_numparse=list(text_columns))


def text_table(rows: list[Row], style: str = "simple") -> str:
    """The rows, `aligned` under their columns' names."""
    names = _columns(rows)
    headers = [name.replace("_", "\n", 1).replace("_", " ") for name in names]
    return aligned([[row.get(name) for name in names] for row in rows], headers, style)


def html_table(rows: list[Row], note: str) -> str:
    """The rows and the note, as a notebook shows them."""
    return f"{text_table(rows, 'html')}<p>{html.escape(note)}</p>"


def csv_table(rows: list[Row], note: str = "") -> bytes:
    """The content of a CSV file with these rows."""
    table = io.StringIO(newline="")
    csv.writer(table).writerows(map(_for_a_spreadsheet, line) for line in _lines(rows, note))
    return table.getvalue().encode()


def report_files_in(folder: Path) -> list[str]:
    """The names of the files in `folder` that a report wrote. Its JSON vouches for the other two."""
    try:
        stored = json.loads((folder / JSON).read_bytes())
    except (OSError, ValueError):
        return []
    if not isinstance(stored, dict) or not {"version", "environment", "summary", "rows"} <= stored.keys():
        return []
    is_own = {
        JSON: True,
        CSV: _is_table_of(stored, folder / CSV),
        FIGURE: _is_figure_of(stored, folder / FIGURE),
    }
    return [name for name in REPORT_FILES if is_own[name]]


def require_room(folder: Path, names: Iterable[str]) -> None:
    """Raise ValueError if a report's file of one of these names would replace one that no report wrote."""
    own = report_files_in(folder)
    if taken := [name for name in names if name not in own and (folder / name).exists()]:
        raise ValueError(
            f"the report would replace {', '.join(taken)} in {folder}, which warpenv did not write as it is: "
            "move that away, or choose another folder"
        )


def _is_table_of(stored: dict[str, Any], path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError, AttributeError, csv.Error):
        with path.open(encoding="utf-8", newline="") as file:
            found = list(csv.reader(file))
        expected = _lines(stored["rows"], stored.get("note", ""))
        return list(map(_as_text, found)) == list(map(_as_text, expected))
    return False


def _as_text(line: list[Any]) -> list[str]:
    """A line's cells, less the spreadsheet's apostrophes, which the first release did not write."""
    return ["" if value is None else str(value).lstrip("'") for value in line]


def _is_figure_of(stored: dict[str, Any], path: Path) -> bool:
    if not path.is_file():
        return False
    picture = path.read_bytes()
    if "figure_sha256" in stored:
        return stored["figure_sha256"] == hashlib.sha256(picture).hexdigest()
    # The first release kept no digest. Its default report, whose two tables are one, had no figure.
    return stored["rows"] != stored["summary"] and b"Matplotlib" in picture


def _lines(rows: list[Row], note: str) -> list[list[Any]]:
    """The header and the whole table, with the note at the end of the first row."""
    names = _columns(rows)
    lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    if note:
        for line, text in zip(lines, chain(["note", note], repeat(None)), strict=False):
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
