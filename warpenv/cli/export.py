"""`warpenv export`."""

import json
from pathlib import Path

import click

from warpenv.cli import _options


@click.command()
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file, which ends in .onnx or .pt2.",
)
@click.option("--group", help="The group to export. By default each goes to NAME-GROUP.SUFFIX.")
@click.option("--allow-code", is_flag=True, help="Import the environment and the models that the run names.")
@_options.as_json
def command(run: Path, out: Path, group: str | None, allow_code: bool, as_json: bool) -> None:
    """Write RUN's greedy policy, with its normaliser, mask and memory, to a file that needs no warpenv."""
    from tabulate import tabulate

    from warpenv.cli import _start

    _start.import_trainer()
    from warpenv.train.runs.export import export_run

    written = export_run(run, out, group, allow_code)
    if as_json:
        click.echo(json.dumps({str(path): description for path, description in written.items()}, indent=1))
        return
    for path, description in written.items():
        rows = [
            (kind, name, tensor["dtype"], " × ".join(map(str, ["rows", *tensor["shape"]])))
            for kind in ("input", "output")
            for name, tensor in description[f"{kind}s"].items()
        ]
        click.echo(f"Wrote the policy of {description['group']} to {path}")
        click.echo(tabulate(rows, tablefmt="plain"))
