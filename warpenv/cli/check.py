"""`warpenv check`."""

import json
import runpy
from typing import Any

import click

from warpenv.cli import _options

MISTAKE_STATUS, UNFINISHED_STATUS = 1, 3  # click has 2 for bad usage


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
@click.option("--require", multiple=True, metavar="CHECK", help="Fail if a check, such as gpu, cannot run.")
@click.option(
    "--call-timeout",
    type=float,
    metavar="SECONDS",
    help="How long a reset or step may take before it counts as endless.  [default: 10]",
)
@_options.as_json
def command(env: str, settings: dict[str, Any], as_json: bool, **options: Any) -> None:
    """Look for the usual mistakes in ENV: a name, a YAML run file or your own module.

    No GPU is needed. The exit status is 1 if there is a mistake, and otherwise 3 if a check could not
    finish; advice does not change it. The last line names every check that did not run.
    """
    from tqdm import tqdm

    from warpenv.check.examination import Options
    from warpenv.check.findings import CHECKS, Report
    from warpenv.check.runner import findings
    from warpenv.registry import resolve

    resolved = resolve(env, **settings)
    report = Report(type(resolved).__name__)
    given = {name: value for name, value in options.items() if value is not None}
    layout = "{bar:20} {n}/{total} checks, {elapsed}  {desc}"
    with tqdm(total=len(CHECKS), bar_format=layout, miniters=0, leave=False, disable=None) as bar:

        def show_progress(check: str, moment: str) -> None:
            bar.n = CHECKS.index(check)
            bar.set_description_str(f"{check} {moment}", refresh=not moment)
            bar.update(0)  # redraws at most ten times a second

        for finding in findings(resolved, Options(**given), show_progress):
            report.findings.append(finding)
            if not as_json:
                with bar.external_write_mode():
                    click.echo(finding)
    click.echo(json.dumps(report.to_dict()) if as_json else report.verdict)
    if not report.passed:
        raise SystemExit(MISTAKE_STATUS if report.mistakes else UNFINISHED_STATUS)
