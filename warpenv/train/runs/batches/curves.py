"""The learning curves of many runs, on axes that are drawn once: they take twenty times as long as lines."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image, PngImagePlugin

from warpenv.files import atomic_path
from warpenv.train.runs.metrics import MARK, Lines, figure_of


def pictures_of(runs: Sequence[dict[str, Lines]], title: str) -> Iterator[Image.Image]:
    """A picture of each run's panels. All have the same axes, which span the curves of all."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    of_all: dict[str, Lines] = {}
    for panels in runs:
        for name, lines in panels.items():
            for label, points in lines.items():
                of_all.setdefault(name, {}).setdefault(label, []).extend(points)
            of_all.setdefault(name, {})
    figure = figure_of(of_all, title)
    drawn = [(name, line) for name, axes in zip(of_all, figure.axes, strict=True) for line in axes.lines]
    for _, line in drawn:
        line.set_animated(True)  # which leaves it out of the background
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for panels in runs:
        canvas.restore_region(background)
        for name, line in drawn:
            if own := panels.get(name, {}).get(str(line.get_label())):
                line.set_data(*zip(*own, strict=True))
                figure.draw_artist(line)
        yield Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert("RGB")


def save_picture(picture: Image.Image, path: Path) -> None:
    """Write a PNG with the mark that a run's folder knows its curves by."""
    texts = PngImagePlugin.PngInfo()
    for key, text in MARK.items():
        texts.add_text(key, text)
    with atomic_path(path) as temporary:
        picture.save(temporary, pnginfo=texts, compress_level=1)
