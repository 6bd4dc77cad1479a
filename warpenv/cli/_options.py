"""Options that several commands share, and what they do."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from warpenv.yaml_text import parse_yaml

if TYPE_CHECKING:
    from warpenv.train.studies.results import Results

INTERRUPTED = 130  # the shell's status for Ctrl-C


def parse_settings(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    """The callback of an option that is repeated as KEY=VALUE."""
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, got {pair!r}")
        try:
            settings[key] = parse_yaml(text)
        except ValueError as error:
            raise click.BadParameter(f"{pair!r}: {error}") from error
    return settings


def split_settings(settings: dict[str, Any], steps: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `--set` and `--steps` change in the trainer, and what they change in the environment."""
    prefix = "train."
    changes = {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
    if steps is not None:
        changes["total_steps"] = steps
    return changes, {key: value for key, value in settings.items() if not key.startswith(prefix)}


def loggers(wandb_project: str | None, out: Path) -> list[Any]:
    """The callbacks that `--wandb` asks for."""
    from warpenv.train.runs.tracking import WandbLogger

    return [] if wandb_project is None else [WandbLogger(wandb_project, out)]


def new_folder(command: str) -> Path:
    """Make the folder for a command that was given no `--out`: runs/COMMAND-N."""
    number = 1
    while True:
        try:
            (folder := Path("runs", f"{command}-{number}")).mkdir(parents=True)
            return folder
        except FileExistsError:
            number += 1


def show(results: "Results", written: list[Path], as_json: bool) -> None:
    """Print a study's results, and on standard error the files that they were written to."""
    click.echo(json.dumps(results.content(), indent=1) if as_json else str(results))
    click.echo(f"Wrote {', '.join(map(str, written))}", err=True)


settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="Change a setting.",
)
device = click.option("--device", default="auto", show_default=True, help="auto, cpu or cuda[:N].")
seed = click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
wandb = click.option("--wandb", metavar="PROJECT", help="Also log to this project of Weights & Biases.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
