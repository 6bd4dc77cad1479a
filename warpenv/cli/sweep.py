"""`warpenv sweep`."""

from pathlib import Path
from typing import Any

import click

from warpenv.cli import _options


@click.command()
@click.argument("env")
@click.option(
    "--search",
    "space",
    multiple=True,
    metavar="KEY=RANGE",
    callback=_options.parse_settings,
    help="LOW..HIGH, log:LOW..HIGH, int:LOW..HIGH or [A,B,C], for a key of --set or num_envs. Repeatable.",
)
@click.option("--trials", type=int, help="In the whole study.  [default: 32]")
@click.option("--batch", type=int, help="Trials that train at once.  [default: 8]")
@click.option("--seeds", type=int, help="Runs of each trial.  [default: 1]")
@click.option("--seed", type=int, help="The first of those, and the sampler's.  [default: 1000]")
@click.option("--metric", metavar="KEY", help="What scores a trial. By default, the trained group's return.")
@click.option("--minimise/--maximise", default=None, help="[default: maximise]")
@click.option("--last", type=float, metavar="SHARE", help="Of the steps that are scored.  [default: 0.1]")
@click.option("--no-prune", is_flag=True, help="Train every trial to its end.")
@_options.settings
@click.option("--steps", type=click.IntRange(min=1), help="Short for --set train.total_steps=N.")
@click.option("--num-envs", type=click.IntRange(min=1), help="Replicas of each run.")
@click.option(
    "--workers", type=click.IntRange(min=0), help="Train the runs in this many processes, not in batches."
)
@_options.device
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/ENV-sweep]")
@_options.wandb
@_options.as_json
def command(
    env: str,
    settings: dict[str, Any],
    steps: int | None,
    no_prune: bool,
    out: Path | None,
    wandb: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Search for the settings under which ENV learns best, and write the best run file.

    The options change the run file's `sweep:` section. Run the same command again to go on after a kill, or
    to add a worker.
    """
    from warpenv.cli import _start

    _start.import_trainer()
    from warpenv.train.studies.sweeping import sweep

    changes, settings = _options.split_settings(settings, steps)
    options = {name: value for name, value in options.items() if value is not None}
    if no_prune:
        options["prune_at"] = ()
    out = out or Path("runs", f"{Path(env.partition(':')[0]).stem}-sweep")
    try:
        results = sweep(
            env, changes, out=out, settings=settings, callbacks=_options.loggers(wandb, out), **options
        )
    except KeyboardInterrupt:
        click.echo("Interrupted. Run the same command again to go on.", err=True)
        raise SystemExit(_options.INTERRUPTED) from None
    _options.show(results, [out / name for name in results.file_names()], as_json)
    if all(row["state"] == "failed" for row in results.rows):
        raise ValueError(f"every trial failed, the first because {results.rows[0]['error']}")
