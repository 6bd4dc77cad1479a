"""`warpenv calibrate`: fit the COVID model to the record."""

import datetime as dt
import json
from pathlib import Path

import click

_DATE = click.DateTime(["%Y-%m-%d"])


@click.command("calibrate")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The file to write."
)
@click.option("--start-date", type=_DATE, metavar="YYYY-MM-DD", help="Day 0; by default 2020-03-22.")
@click.option("--until", type=_DATE, metavar="YYYY-MM-DD", help="Hold back the data after this day.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def calibrate_command(
    data: Path, out: Path, start_date: dt.datetime | None, until: dt.datetime | None, as_json: bool
) -> None:
    """Fit the COVID model to the record in DATA: a folder of the data files, or the ai-economist wheel.

    Get the wheel with `pip download --no-deps ai-economist`. It is read as an archive, and not installed.
    """
    from tabulate import tabulate

    from warpenv.envs.covid.calibration import DEFAULT_START_DATE
    from warpenv.envs.covid.fit import calibrate, replay_errors
    from warpenv.envs.covid.record import DATA_FILES, NOTICE, is_data_source, read_record

    data_paths = [data.resolve(), *((data / name).resolve() for name in DATA_FILES)]
    if is_data_source(out) or out.resolve() in data_paths:
        raise click.BadParameter(f"{out} is a name for the data; give one like fit.json", param_hint="--out")
    record = read_record(data)
    start = start_date.date() if start_date else DEFAULT_START_DATE
    calibration = calibrate(record, start, until.date() if until else None, progress=True)
    calibration.save(out)

    errors = replay_errors(calibration, record)
    if as_json:
        click.echo(json.dumps({"note": NOTICE, "file": str(out), "errors": errors}, indent=1))
    else:
        table = tabulate(errors, headers="keys", floatfmt=".2f")
        click.echo(f"Root-mean-square errors of a replay of the recorded levels:\n{table}\n{NOTICE}")
    click.echo(f"Wrote {out}", err=True)
