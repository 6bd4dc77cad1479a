"""Where a run's metrics go: JSON Lines, TensorBoard, and a picture of the learning curves."""

import json
import math
from pathlib import Path
from typing import Any

from warpenv.files import atomic_path

Metrics = dict[str, float]
Lines = dict[str, list[tuple[int, float]]]

FORMAT_VERSION = 1
PANELS_ACROSS = 3
CURVES = ("return", "entropy", "kl", "clip_fraction", "explained_variance", "speed")


def json_ready(metrics: Metrics) -> dict[str, float | None]:
    """JSON has no NaN or infinity; they become null."""
    return {key: value if math.isfinite(value) else None for key, value in metrics.items()}


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The records of a metrics file, less a last line that a kill cut short."""
    whole_lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole_lines if line.strip()]


class MetricsLog:
    """Appends to a run's logs, after dropping what they hold beyond `steps`, where the run resumes."""

    def __init__(self, lines: Path, events: Path, steps: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        kept = [record for record in read_metrics(lines) if record["steps"] <= steps] if steps else []
        with atomic_path(lines) as path:
            path.write_text("".join(json.dumps(record) + "\n" for record in kept), encoding="utf-8")
        self._lines = lines.open("a", encoding="utf-8", buffering=1)
        self._events = SummaryWriter(
            str(events), purge_step=steps + 1 if steps else None, max_queue=1000, flush_secs=10
        )

    def write(self, metrics: Metrics) -> None:
        self._lines.write(json.dumps({"version": FORMAT_VERSION} | json_ready(metrics)) + "\n")
        for key, value in metrics.items():
            if "/" in key:
                self._events.add_scalar(key, value, int(metrics["steps"]))

    def close(self) -> None:
        self._events.close()
        self._lines.close()


def series(records: list[dict[str, Any]], statistic: str) -> Lines:
    """The points (steps, value) of one statistic, for each group."""
    lines: Lines = {}
    for record in records:
        for key, value in record.items():
            if key.startswith(f"{statistic}/") and value is not None:
                lines.setdefault(key.partition("/")[2], []).append((record["steps"], value))
    return lines


def plot_curves(records: list[dict[str, Any]], path: Path, title: str) -> None:
    draw_panels({curve.replace("_", " "): series(records, curve) for curve in CURVES}, path, title)


def draw_panels(panels: dict[str, Lines], path: Path, title: str) -> None:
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
        figure.savefig(temporary, dpi=90)
