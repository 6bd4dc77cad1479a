"""`warpenv check`."""

import json
import runpy
from typing import Any

import click

from warpenv.cli import _options


def _load_reference(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    file, _, name = text.partition(":")
    click.Path(exists=True, dir_okay=False).convert(file, param, ctx)
    function = runpy.run_path(file).get(name or "reference")
    if not callable(function):
        raise click.BadParameter(f"{file} defines no function {name or 'reference'!r}")
    return function


@click.command()
@click.argument("env")
@_options.settings
@click.option("--num-envs", type=click.IntRange(min=1), help="Replicas.  [default: 8]")
@click.option("--steps", type=click.IntRange(min=1), help="Steps of random play.  [default: 200]")
@_options.seed
@click.option(
    "--reference",
    metavar="FILE.py[:FUNCTION]",
    callback=_load_reference,
    help="A Python step to compare with.",
)
@click.option("--skip", multiple=True, metavar="CHECK", help="Leave a check out.")
@_options.as_json
def command(env: str, settings: dict[str, Any], as_json: bool, **options: Any) -> None:
    """Look for the usual mistakes in ENV: a name, a YAML run file or your own module.

    No GPU is needed. The exit status is 1 if there is a mistake; advice does not change it.
    """
    from warpenv.check.findings import Report
    from warpenv.check.runner import findings
    from warpenv.registry import resolve

    resolved = resolve(env, **settings)
    report = Report(type(resolved).__name__)
    for finding in findings(resolved, **{key: value for key, value in options.items() if value is not None}):
        report.findings.append(finding)
        if not as_json:
            click.echo(finding)
    click.echo(json.dumps(report.to_dict()) if as_json else report.verdict)
    if report.mistakes:
        raise SystemExit(1)
