"""`warpenv tokenize`: turn match logs into a data set."""

import dataclasses
import json
import sys
from pathlib import Path

import click
from tqdm import tqdm


@click.command("tokenize")
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, readable=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The .npz file.")
@click.option("--flip", is_flag=True, help="Also write player 2's view, as flipped_tokens.")
@click.option(
    "--layout",
    type=click.Choice(["compact", "full"]),
    default="compact",
    show_default=True,
    help="compact: 971 tokens. full: also 32×32 boards, the side to move, hills and paint under beacons.",
)
@click.option("--compress", is_flag=True, help="Write a far smaller file, more slowly.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def tokenize_command(
    logs: tuple[Path, ...], out: Path, flip: bool, layout: str, compress: bool, as_json: bool
) -> None:
    """Turn ByteFight match logs (files or folders) into tokens and labels.

    A log that cannot be used is reported and skipped.
    """
    from warpenv.envs.paint.dataset import tokenize_logs

    def report(log: Path, problem: str) -> None:
        tqdm.write(f"skipped {log}: {problem}", file=sys.stderr)

    summary = tokenize_logs(
        logs, out, layout=layout, flip=flip, compress=compress, progress=True, on_skip=report
    )
    if as_json:
        click.echo(json.dumps({"out": str(out), **dataclasses.asdict(summary)}))
    else:
        click.echo(
            f"{out}: {summary.frames} frames of {summary.matches} matches, {len(summary.skipped)} skipped"
        )
