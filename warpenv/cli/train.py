"""`warpenv train`."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from warpenv.cli import _options

if TYPE_CHECKING:
    from warpenv.train import Member, Trainer


def _parse_num_envs(ctx: click.Context, param: click.Parameter, text: Any) -> int | str | None:
    return text if text in (None, "auto") else click.IntRange(min=1).convert(text, param, ctx)


def _run_named_by(argument: str) -> tuple[str, Path | None]:
    """The environment and the folder, where the argument is a run's folder or its own run file."""
    from warpenv.train.runs.checkpoint import Checkpoint, is_run
    from warpenv.train.runs.folder import RUN_FILE_NAMES, RunFolder
    from warpenv.train.runs.many import seed_folders

    path = Path(argument)
    if path.name in RUN_FILE_NAMES and is_run(str(path.parent)):
        return argument, path.parent
    runs = [each for each in (path, *seed_folders(path).values()) if each.is_dir() and is_run(str(each))]
    if not runs:
        return argument, None
    header = Checkpoint.load(runs[0]).header
    if code := header.named_code():
        run_file = runs[0] / RunFolder(runs[0]).run_file_name()
        options = "" if runs[0] == path else f" with --out {path}"
        raise ValueError(
            f"this run needs outside code ({', '.join(code)}): if you trust it, resume {run_file}{options}"
        )
    return header.source, path


def _seeds_to_train(count: int | None, first: int | None, resumed: Path | None) -> Sequence[int] | None:
    """Those asked for, or else those in a folder of seeds that is resumed. None stands for a single run."""
    from warpenv.train.runs.checkpoint import is_run
    from warpenv.train.runs.many import seed_folders

    if count is not None:
        return range(first or 0, (first or 0) + count)
    if resumed is None or first is not None or is_run(str(resumed)):
        return None
    return list(seed_folders(resumed)) or None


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
@click.option("--num-envs", metavar="N|auto", callback=_parse_num_envs, help="Replicas of each run.")
@_options.device
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), help="[default: 0]")
@click.option(
    "--seeds",
    type=click.IntRange(1, 2**62),
    help="Train this many runs at once, from --seed on, into OUT/seed-S.",
)
@click.option(
    "--workers", type=click.IntRange(min=0), help="Train the seeds in this many processes, not in one batch."
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/ENV]")
@click.option("--resume", is_flag=True, help="Continue the run in that folder, which may stand for ENV.")
@click.option("--overwrite", is_flag=True, help="Replace the run in that folder.")
@click.option(
    "--allow-changes",
    is_flag=True,
    help="Resume although the rules, a setting's file, a model or a script were edited.",
)
@_options.wandb
@_options.as_json
def command(
    env: str,
    settings: dict[str, Any],
    steps: int | None,
    seed: int | None,
    seeds: int | None,
    workers: int | None,
    out: Path | None,
    wandb: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a policy for each group of ENV: a name, a YAML run file or your own module.

    --set changes the environment's settings, and the trainer's as train.KEY, such as
    train.learning_rate=3e-4 or train.groups.planner.mode=constant.
    """
    from warpenv.cli import _start

    changes, settings = _options.split_settings(settings, steps)
    if not options["resume"]:
        _start.compile_ahead(env, settings, changes.get("stack"), options["device"])
    _start.import_trainer()
    from warpenv.train import train, train_seeds

    if options["resume"] and out is None:
        env, out = _run_named_by(env)
    out = out or Path("runs", Path(env.partition(":")[0]).stem)
    many = _seeds_to_train(seeds, seed, out if options["resume"] else None)
    if many is None and workers is not None:
        raise ValueError("--workers applies only with --seeds")
    options["callbacks"] = _options.loggers(wandb, out)
    try:
        if many is not None:
            members = train_seeds(
                env, changes, seeds=many, out=out, settings=settings, workers=workers, **options
            )
            _print_seeds(members, out, as_json)
        elif (trainer := train(env, changes, out=out, settings=settings, seed=seed, **options)).leads:
            _print_result(trainer, out, as_json)
    except ValueError as error:
        if hint := _trainer_settings_among(settings, error):
            raise ValueError(f"{error}. To change the trainer, write {hint}") from error
        raise
    except KeyboardInterrupt as interrupt:
        saved = f": {interrupt}. Continue with --resume" if interrupt.args else ""
        click.echo(f"Interrupted{saved}.", err=True)
        raise SystemExit(_options.INTERRUPTED) from None


def _print_seeds(members: "list[Member]", out: Path, as_json: bool) -> None:
    """Say how each seed ended. Raises WarpenvError after that if some have failed."""
    from warpenv.errors import WarpenvError
    from warpenv.report import readable
    from warpenv.train.runs.metrics import json_ready

    trained = [member for member in members if member.error is None]
    if as_json:
        seeds = [
            {"run": str(each.out), "seed": each.seed, "steps": each.steps, "num_envs": each.num_envs}
            | {"seconds": each.seconds, "mean_return": json_ready(_returns_of(each))}
            | {"error": each.error and str(each.error)}
            for each in members
        ]
        click.echo(json.dumps({"run": str(out), "seeds": seeds}))
    elif trained:
        steps, seconds = max(each.steps for each in trained), max(each.seconds for each in trained)
        click.echo(f"Trained {len(trained):,} seeds for {steps:,} steps each in {seconds:.1f} s.")
        returns = [_returns_of(member) for member in trained]
        for name in dict.fromkeys(name for each in returns for name in each):
            values = [each[name] for each in returns if name in each]
            spread = f"from {readable(min(values))} to {readable(max(values))}"
            click.echo(f"  {name}: mean return {readable(statistics.fmean(values))}, {spread} over the seeds")
        click.echo(f"{out} holds a run for each, such as {trained[0].out.name}")
    if failures := [f"seed {member.seed}: {member.error}" for member in members if member.error]:
        raise WarpenvError("\n  ".join([f"{len(failures)} of {len(members)} seeds failed:", *failures]))


def _returns_of(member: "Member") -> dict[str, float]:
    means = member.episode_means().items()
    return {key.removeprefix("return/"): value for key, value in means if key.startswith("return/")}


def _print_result(trainer: "Trainer", out: Path, as_json: bool) -> None:
    from warpenv.report import readable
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
        click.echo(f"  {name}: mean return {readable(value)} in the latest episodes")
    for key, rate in rates.items():
        click.echo(f"  {key.replace('_rate/', ' rate against ')}: {rate:.1%}")
    click.echo(f"{out} holds " + ", ".join(sorted([*RunFolder(out).own_files(), EVENTS])))
