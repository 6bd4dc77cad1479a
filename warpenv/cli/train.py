"""`warpenv train`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from warpenv.cli import _options

if TYPE_CHECKING:
    from warpenv.train import Trainer

INTERRUPTED = 130  # the shell's status for Ctrl-C


def _parse_num_envs(ctx: click.Context, param: click.Parameter, text: Any) -> int | str | None:
    return text if text in (None, "auto") else click.IntRange(min=1).convert(text, param, ctx)


def _run_named_by(argument: str) -> tuple[str, Path | None]:
    """The environment and the folder, where the argument is a run's folder or its own run file."""
    from warpenv.train.runs.checkpoint import Checkpoint, is_run
    from warpenv.train.runs.folder import RUN_FILE_NAMES, RunFolder

    path = Path(argument)
    if path.name in RUN_FILE_NAMES and is_run(str(path.parent)):
        return argument, path.parent
    if not (path.is_dir() and is_run(argument)):
        return argument, None
    header = Checkpoint.load(path).header
    if code := header.named_code():
        run_file = path / RunFolder(path).run_file_name()
        raise ValueError(
            f"this run needs outside code ({', '.join(code)}): if you trust it, resume {run_file}"
        )
    return header.source, path


def _trainer_settings_among(settings: dict[str, Any], refusal: ValueError) -> str:
    """The options that were probably meant, where the environment refused settings that the trainer has."""
    from warpenv.train.runs.config import TrainConfig, algorithms_with

    refused = [key for key in settings if f"unknown setting {key!r}" in str(refusal)]
    meant = [key for key in refused if key in TrainConfig.model_fields or algorithms_with(key)]
    return " ".join(f"--set train.{key}={settings[key]}" for key in meant)


@click.command()
@click.argument("env")
@_options.settings
@click.option("--steps", type=click.IntRange(min=1), help="Short for --set train.total_steps=N.")
@click.option("--num-envs", metavar="N|auto", callback=_parse_num_envs, help="Replicas, over all processes.")
@_options.device
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), help="[default: 0]")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/ENV]")
@click.option("--resume", is_flag=True, help="Continue the run in that folder, which may stand for ENV.")
@click.option("--overwrite", is_flag=True, help="Replace the run in that folder.")
@click.option(
    "--allow-changes",
    is_flag=True,
    help="Resume although the rules, a setting's file, a model or a script were edited.",
)
@_options.as_json
def command(
    env: str, settings: dict[str, Any], steps: int | None, out: Path | None, as_json: bool, **options: Any
) -> None:
    """Train a policy for each group of ENV: a name, a YAML run file or your own module.

    --set changes the environment's settings, and the trainer's as train.KEY, such as
    train.learning_rate=3e-4 or train.groups.planner.mode=constant.
    """
    from warpenv.cli import _start

    prefix = "train."
    changes = {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
    settings = {key: value for key, value in settings.items() if not key.startswith(prefix)}
    if steps is not None:
        changes["total_steps"] = steps
    if not options["resume"]:
        _start.compile_ahead(env, settings, changes.get("stack"), options["device"])
    _start.import_trainer()
    from warpenv.train.runs.run import train

    if options["resume"] and out is None:
        env, out = _run_named_by(env)
    out = out or Path("runs", Path(env.partition(":")[0]).stem)
    try:
        trainer = train(env, changes, out=out, settings=settings, **options)
    except ValueError as error:
        if hint := _trainer_settings_among(settings, error):
            raise ValueError(f"{error}. To change the trainer, write {hint}") from error
        raise
    except KeyboardInterrupt as interrupt:
        saved = f": {interrupt}. Continue with --resume" if interrupt.args else ""
        click.echo(f"Interrupted{saved}.", err=True)
        raise SystemExit(INTERRUPTED) from None
    if trainer.leads:
        _print_result(trainer, out, as_json)


def _print_result(trainer: "Trainer", out: Path, as_json: bool) -> None:
    from warpenv.train.runs.folder import EVENTS, RunFolder
    from warpenv.train.runs.metrics import json_ready

    means = trainer.episode_means()
    returns = {name: means[key] for name in trainer.sim.groups if (key := f"return/{name}") in means}
    rates = trainer.self_play.latest if trainer.self_play else {}
    if as_json:
        result = {
            "run": str(out),
            "steps": trainer.steps,
            "num_envs": trainer.num_envs,
            "seconds": trainer.seconds,
        }
        click.echo(json.dumps(result | {"mean_return": json_ready(returns)} | rates))
        return
    click.echo(
        f"Trained for {trainer.steps:,} steps of {trainer.num_envs:,} replicas in {trainer.seconds:.1f} s."
    )
    for name, value in returns.items():
        click.echo(f"  {name}: mean return {value:.5g} in the latest episodes")
    for key, rate in rates.items():
        click.echo(f"  {key.replace('_rate/', ' rate against ')}: {rate:.1%}")
    click.echo(f"{out} holds " + ", ".join(sorted([*RunFolder(out).own_files(), EVENTS])))
