"""`warpenv compare`."""

from pathlib import Path
from typing import Any

import click

from warpenv.cli import _options


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="[LABEL=]RUN...")
@click.option(
    "--metric", "metrics", multiple=True, metavar="KEY", help="By default returns and win rates. Repeatable."
)
@click.option(
    "--statistic",
    type=click.Choice(["mean", "iqm"]),
    default="mean",
    show_default=True,
    help="What the curves show. The table has both.",
)
@click.option("--confidence", type=float, default=0.95, show_default=True)
@click.option(
    "--last",
    type=float,
    default=0.0,
    metavar="SHARE",
    help="Score a seed by its mean over this share of the steps. By default, by its last value.",
)
@click.option("--steps", type=click.IntRange(min=1), help="Compare up to this step.")
@click.option("--hold", is_flag=True, help="A run that ends early keeps its last value.")
@click.option("--vary", multiple=True, metavar="KEY", help="A setting in which runs may differ. Repeatable.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="By default a new folder, runs/compare-N."
)
@_options.as_json
def command(runs: tuple[str, ...], out: Path | None, as_json: bool, **options: Any) -> None:
    """Draw learning curves with confidence bands over seeds, and table the final scores.

    A folder of seed-S runs is one entry, and so are runs that differ only in their seed.
    """
    from warpenv.cli import _start

    _start.import_trainer()
    from warpenv.train.studies.comparing import compare

    results = compare(runs, **options)
    _options.show(results, results.save(out or _options.new_folder("compare")), as_json)
