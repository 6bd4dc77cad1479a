"""Where a run's metrics go: JSON Lines, TensorBoard, and a picture of the learning curves."""

import json
import math
import numbers
import reprlib
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from warpenv.files import atomic_path

Metrics = dict[str, float]
Lines = dict[str, list[tuple[int, float]]]

FORMAT_VERSION = 1
PANELS_ACROSS = 3
MARK = {"Author": "warpenv"}  # in a PNG's text, which a run's folder knows its curves by
CURVES = ("return", "entropy", "kl", "clip_fraction", "explained_variance", "q_value", "temperature", "speed")


def make_plain(metrics: dict[Any, Any], position: Metrics) -> None:
    """Turn what a callback has put into `metrics` into Python's own numbers, in place.

    `position` holds the entries by which a record is known. Raises ValueError, by key, for a change to one
    of those and for a value that is not one real number.
    """
    for key, value in metrics.items():
        if not isinstance(key, str) or key == "version":
            raise ValueError(f"a callback added the metric {key!r}: a name must be text, and not 'version'")
        is_scalar = isinstance(value, Tensor | np.ndarray | np.generic) and math.prod(value.shape) == 1
        number = value.item() if is_scalar else value
        if not isinstance(number, numbers.Real):
            raise ValueError(
                f"a callback set the metric {key!r} to {reprlib.repr(value)} "
                f"in iteration {position['iteration']}: a metric must be one real number"
            )
        metrics[key] = int(number) if isinstance(number, int) else float(number)
    for key, value in position.items():
        if metrics.get(key) != value:
            raise ValueError(f"a callback changed or removed the metric {key!r}, by which the log is ordered")


def json_ready(metrics: Metrics) -> dict[str, float | None]:
    """JSON has no NaN or infinity; they become null."""
    return {key: value if math.isfinite(value) else None for key, value in metrics.items()}


def parse_record(line: str) -> dict[str, Any] | None:
    """The metrics on one line of a metrics file, or None if it holds none."""
    try:
        record = json.loads(line.strip("\0"))  # a crash can leave zeros before a whole record
    except (ValueError, RecursionError):
        return None
    is_ours = (
        isinstance(record, dict) and "iteration" in record and isinstance(record.get("steps"), int | float)
    )
    return record if is_ours and "version" in record else None


def read_lines(path: Path) -> list[str]:
    """The lines of a metrics file, whatever bytes it holds. A file that is missing has none."""
    return path.read_text(encoding="utf-8-sig", errors="replace").split("\n") if path.exists() else []


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The records of a metrics file.

    A damaged line is skipped with a warning, and a last line that a kill cut short without one. Raises
    ValueError for a record from a later release.
    """
    records, lines = [], read_lines(path)
    for number, line in enumerate(lines, 1):
        record = parse_record(line)
        if record is None:
            if line.strip() and number < len(lines):
                warnings.warn(f"line {number} of {path} holds no metrics, and is skipped", stacklevel=2)
        elif record["version"] != FORMAT_VERSION:
            raise ValueError(
                f"line {number} of {path} has version {record['version']}; only {FORMAT_VERSION} can be read"
            )
        else:
            records.append(record)
    return records


def as_record(metrics: Metrics) -> dict[str, Any]:
    """What a metrics file keeps of one iteration."""
    return {"version": FORMAT_VERSION} | json_ready(metrics)


def as_lines(records: Iterable[dict[str, Any]]) -> str:
    """The text of a metrics file that holds these records."""
    return "".join(json.dumps(record) + "\n" for record in records)


class EventLog:
    """Writes the metrics whose keys have a `/` into a new file of TensorBoard's events, in `folder`.

    `steps` is where the run resumes, or 0: TensorBoard forgets what it was told of later steps.
    """

    def __init__(self, folder: Path, steps: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(
            str(folder), purge_step=steps + 1 if steps else None, max_queue=1000, flush_secs=10
        )

    def write(self, metrics: Metrics) -> None:
        """Append one iteration's metrics."""
        for key, value in metrics.items():
            if "/" in key:
                self._writer.add_scalar(key, value, int(metrics["steps"]))

    def flush(self) -> None:
        """Write out what is buffered, and raise any failure to do so."""
        self._writer.flush()

    def close(self) -> None:
        """Write out what is still buffered, and close the file."""
        self._writer.close()


def series(records: list[dict[str, Any]], statistic: str) -> Lines:
    """The points (steps, value) of one statistic, for each group."""
    lines: Lines = {}
    for record in records:
        for key, value in record.items():
            if key.startswith(f"{statistic}/") and isinstance(value, int | float):
                lines.setdefault(key.partition("/")[2], []).append((record["steps"], value))
    return lines


def plot_curves(records: list[dict[str, Any]], path: Path, title: str) -> None:
    """Draw the learning curves of a run's records into a picture: the return, and what else they have."""
    panels = {curve.replace("_", " "): series(records, curve) for curve in CURVES}
    draw_panels({name: lines for name, lines in panels.items() if lines or name == "return"}, path, title)


def draw_panels(panels: dict[str, Lines], path: Path, title: str) -> None:
    """Draw a panel for each entry, with a line for each group, into a picture."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(panels) / PANELS_ACROSS)
    figure = Figure(figsize=(4 * PANELS_ACROSS, 2.8 * rows), layout="constrained")
    figure.suptitle(title)
    for place, (name, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, PANELS_ACROSS, place, title=name, xlabel="steps")
        axes.ticklabel_format(axis="x", scilimits=(-3, 4))
        for label, points in lines.items():
            axes.plot(*zip(*points, strict=True), label=label)
        if lines:
            axes.legend()
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=90, metadata=MARK if path.suffix.lower() == ".png" else None)
