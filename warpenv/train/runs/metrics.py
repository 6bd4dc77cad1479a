"""Where a run's metrics go: JSON Lines, TensorBoard, and a picture of the learning curves."""

import itertools
import json
import math
import numbers
import os
import reprlib
import socket
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from warpenv.files import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Metrics = dict[str, float]
Lines = dict[str, list[tuple[int, float]]]

FORMAT_VERSION = 1
PANELS_ACROSS = 3
MARK = {"Author": "warpenv"}  # in a PNG's text, which a run's folder knows its curves by
CURVES = ("return", "entropy", "kl", "clip_fraction", "explained_variance", "q_value", "temperature", "speed")
_LOGS = itertools.count()  # of this process, which tells apart those that begin in one second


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
        # torch's SummaryWriter takes a thread for each log and a record for each number: slow for many runs.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{next(_LOGS)}"
        self._event, self._records = Event, RecordWriter((folder / name).open("wb"))
        self._append(Event(file_version="brain.Event:2"))
        if steps:
            self._append(Event(step=steps + 1, session_log=SessionLog(status=SessionLog.START)))

    def write(self, metrics: Metrics) -> None:
        """Append one iteration's metrics."""
        event = self._event(step=int(metrics["steps"]))
        add = event.summary.value.add
        for key, value in metrics.items():
            if "/" in key:
                add(tag=key, simple_value=value)
        self._append(event)

    def _append(self, event: Any) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())
        self._records.flush()

    def close(self) -> None:
        """Close the file."""
        self._records.close()


def series(records: list[dict[str, Any]], statistic: str) -> Lines:
    """The points (steps, value) of one statistic, for each group."""
    lines: Lines = {}
    prefix = f"{statistic}/"
    for record in records:
        for key, value in record.items():
            if key.startswith(prefix) and isinstance(value, int | float):
                lines.setdefault(key.partition("/")[2], []).append((record["steps"], value))
    return lines


def panels_of(records: list[dict[str, Any]]) -> dict[str, Lines]:
    """The learning curves of a run's records, by their titles: the return, and what else they have."""
    panels = {curve.replace("_", " "): series(records, curve) for curve in CURVES}
    return {name: lines for name, lines in panels.items() if lines or name == "return"}


def plot_curves(records: list[dict[str, Any]], path: Path, title: str) -> None:
    """Draw the learning curves of a run's records into a picture."""
    draw_panels(panels_of(records), path, title)


def draw_panels(panels: dict[str, Lines], path: Path, title: str) -> None:
    """Draw a panel for each entry, with a line for each group, into a picture."""
    with atomic_path(path) as temporary:
        metadata = MARK if path.suffix.lower() == ".png" else None
        figure_of(panels, title).savefig(temporary, dpi="figure", metadata=metadata)


def figure_of(panels: dict[str, Lines], title: str) -> "Figure":
    """A figure with a panel for each entry, and in it a line for each group."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(panels) / PANELS_ACROSS)
    figure = Figure(figsize=(4 * PANELS_ACROSS, 2.8 * rows), dpi=90, layout="constrained")
    figure.suptitle(title)
    for place, (name, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, PANELS_ACROSS, place, title=name, xlabel="steps")
        axes.ticklabel_format(axis="x", scilimits=(-3, 4))
        for label, points in lines.items():
            axes.plot(*zip(*points, strict=True), label=label)
        if lines:
            axes.legend()
    return figure
