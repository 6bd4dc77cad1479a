"""What a study leaves behind: a table, a figure, and a JSON file that vouches for both."""

import base64
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warpenv.files import atomic_path
from warpenv.report import Row, csv_table, html_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
DOTS_AN_INCH = 200  # of a PNG
FOR_PRINT: Any = {"pdf.fonttype": 42}  # TrueType: publishers refuse matplotlib's default, Type 3


@dataclass(frozen=True, eq=False)
class Results:
    """The outcome of a comparison, a cross-play or a sweep. It prints as a table, and shows in a notebook."""

    name: str  # of its files
    rows: list[Row]
    text: str  # the rows, laid out for a terminal
    draw: Callable[[], "Figure"]
    details: Mapping[str, Any] = field(default_factory=dict)  # the rest of the JSON
    more_files: Mapping[str, bytes] = field(default_factory=dict)  # by name

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        picture = base64.b64encode(_picture(self.draw(), "png")).decode()
        return f'<img src="data:image/png;base64,{picture}" width="640">{html_table(self.rows, "")}'

    def content(self) -> dict[str, Any]:
        """The format's version, the details and the rows, as plain data."""
        return {"version": FORMAT_VERSION, "kind": self.name, **self.details, "rows": self.rows}

    def file_names(self) -> list[str]:
        """The names of the files that `save` writes."""
        return [*(f"{self.name}.{kind}" for kind in ("csv", "png", "pdf", "json")), *self.more_files]

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write NAME.csv, NAME.png, NAME.pdf, any other files, and NAME.json. Returns their paths.

        Earlier results there are replaced. Raises ValueError, and writes nothing, if one of those names is
        taken by a file that warpenv did not write as it is.
        """
        folder, figure = Path(folder), self.draw()
        files = {f"{self.name}.csv": csv_table(self.rows)}
        files |= {f"{self.name}.{kind}": _picture(figure, kind) for kind in ("png", "pdf")}
        files |= self.more_files
        replaced = require_room(folder, self.name, self.more_files)
        # The JSON is replaced first, and also knows the old files, so a kill leaves none that seems foreign.
        digests = {name: [_digest(content), *replaced.get(name, [])] for name, content in files.items()}
        text = json.dumps(self.content() | {"sha256": digests}, indent=1)
        files[f"{self.name}.json"] = f"{text}\n".encode()
        with ExitStack() as replacing:  # all are written, and then replaced from the last to the first
            for name, content in files.items():
                replacing.enter_context(atomic_path(folder / name)).write_bytes(content)
        return [folder / name for name in files]


def require_room(folder: Path, name: str, more_files: Iterable[str] = ()) -> dict[str, list[str]]:
    """Raise ValueError if the results `name` would replace a file that such results did not write.

    Returns the digest of each file that they would replace.
    """
    known = None
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads((folder / f"{name}.json").read_bytes())
        known = dict(stored["sha256"]) if stored["kind"] == name else None
    names = [*(f"{name}.{kind}" for kind in ("csv", "png", "pdf")), *more_files]
    present = {each: _digest((folder / each).read_bytes()) for each in names if (folder / each).exists()}
    taken = [each for each, digest in present.items() if digest not in (known or {}).get(each, ())]
    if known is None and (folder / f"{name}.json").exists():
        taken.append(f"{name}.json")
    if taken:
        raise ValueError(
            f"the results would replace {', '.join(taken)} in {folder}, which warpenv did not write as it "
            "is: move that away, or choose another folder"
        )
    return {each: [digest] for each, digest in present.items()}


def plain(label: str) -> str:
    """A label that matplotlib shows as it is, and never as a formula."""
    return label.replace("$", r"\$")


def _picture(figure: "Figure", kind: str) -> bytes:
    import matplotlib

    picture = io.BytesIO()
    with matplotlib.rc_context(FOR_PRINT):
        figure.savefig(picture, format=kind, dpi=DOTS_AN_INCH)
    return picture.getvalue()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
