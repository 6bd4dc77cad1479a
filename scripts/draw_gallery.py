"""Draw a moment of each of twelve built-in environments, with their own `render`.

python scripts/draw_gallery.py docs/images/gallery.png
"""

from pathlib import Path
from typing import Any, NamedTuple

import click
from PIL import Image, ImageDraw, ImageFont, ImageOps

import warpenv
from warpenv.files import atomic_path
from warpenv.policies import find_policy
from warpenv.registry import resolve


class Scene(NamedTuple):
    """An environment after `steps` steps of a fixed policy."""

    name: str
    steps: int
    settings: dict[str, Any]
    policy: str = "random"


SCENES = (
    Scene("covid", 280, {}),
    Scene("economy", 300, {}, "scripted"),
    Scene("smax", 8, {"map": "3s5z"}),
    Scene("overcooked", 60, {"layout": "counter_circuit"}),
    Scene("hanabi", 4, {}),
    Scene("paint", 90, {}, "greedy"),
    Scene("warehouse", 60, {"task": "tiny-4ag"}),
    Scene("foraging", 3, {"task": "10x10-3p-3f"}),
    Scene("mpe_tag", 3, {}),
    Scene("mpe_spread", 3, {}),
    Scene("tag_continuous", 4, {"num_taggers": 5, "num_runners": 40, "use_full_observation": False}),
    Scene("cartpole", 8, {}),
)
COLUMNS = 4
WIDTH, HEIGHT, LABEL_HEIGHT, GAP = 240, 180, 26, 10  # pixels


def frame_of(scene: Scene) -> Image.Image:
    """The scene as its environment draws it."""
    with warpenv.make(resolve(scene.name, **scene.settings), 1, "cpu") as sim:
        policy = find_policy(sim.env, scene.policy).build(sim)
        step = sim.reset(seed=0)
        for _ in range(scene.steps):
            step = sim.step(policy(step))
        return Image.fromarray(sim.render())


@click.command(help=__doc__)
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path))
def main(picture: Path) -> None:
    across, down = WIDTH + GAP, HEIGHT + LABEL_HEIGHT + GAP
    sheet = Image.new("RGB", (COLUMNS * across + GAP, len(SCENES) // COLUMNS * down + GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for place, scene in enumerate(SCENES):
        row, column = divmod(place, COLUMNS)
        left, top = GAP + column * across, GAP + row * down
        frame = frame_of(scene)
        background: Any = frame.getpixel((0, 0))
        sheet.paste(ImageOps.pad(frame, (WIDTH, HEIGHT), Image.Resampling.LANCZOS, background), (left, top))
        pen.rectangle((left, top, left + WIDTH - 1, top + HEIGHT - 1), outline="lightgray")
        pen.text((left + WIDTH / 2, top + HEIGHT + LABEL_HEIGHT / 2), scene.name, "black", font, "mm")
    with atomic_path(picture) as temporary:
        sheet.quantize(dither=Image.Dither.NONE).save(temporary, "png", optimize=True)


if __name__ == "__main__":
    main()
