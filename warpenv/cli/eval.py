"""`warpenv eval`: compare policies."""

import json
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from warpenv.cli import _options

if TYPE_CHECKING:
    from warpenv.cli._contestants import Contestants
    from warpenv.evaluation import Evaluation
    from warpenv.report import Report


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="ENV|RUN...")
@click.option(
    "--policy",
    "policy_names",
    multiple=True,
    metavar="NAME",
    help="random (the default), constant:VALUE, constant:GROUP=VALUE,…, the environment's, or a run.",
)
@click.option(
    "--play",
    "played",
    multiple=True,
    metavar="SEAT=POLICY",
    help="Have this policy or run play a GROUP, GROUP.INDEX or GROUP.FIRST-LAST throughout. Repeatable.",
)
@click.option("--cross-play", is_flag=True, help="Play each policy with each other, and draw the matrix.")
@click.option(
    "--rows",
    multiple=True,
    metavar="SEAT",
    help="What a row's policy plays. By default the first group, or a lone group's first agent.",
)
@click.option("--win-rates", is_flag=True, help="Report them by seat, even if the game is not constant-sum.")
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    help="Reference data for the environment's policies and report.",
)
@click.option(
    "--num-envs",
    type=click.IntRange(min=1),
    default=64,
    show_default=True,
    help="Episodes of each policy or pair.",
)
@click.option("--record", multiple=True, metavar="FIELD", help="A field, or action, to save. Repeatable.")
@click.option("--replica", "replicas", multiple=True, type=int, help="One to record; by default 0.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the report and the recordings. By default a new one, runs/eval-N.",
)
@click.option("--greedy/--sample", default=False, help="How a run's policies choose. By default they sample.")
@click.option(
    "--allow-code", is_flag=True, help="Import the environment, models and scripts that a run names."
)
@click.option("--gif", type=click.Path(dir_okay=False, path_type=Path), help="Animate the first policy here.")
@_options.settings
@_options.device
@_options.seed
@_options.as_json
def command(
    targets: tuple[str, ...],
    policy_names: tuple[str, ...],
    played: tuple[str, ...],
    cross_play: bool,
    rows: tuple[str, ...],
    win_rates: bool,
    data: Path | None,
    num_envs: int,
    record: tuple[str, ...],
    replicas: tuple[int, ...],
    out: Path | None,
    greedy: bool,
    allow_code: bool,
    gif: Path | None,
    settings: dict[str, Any],
    device: str,
    seed: int,
    as_json: bool,
) -> None:
    """Play whole episodes of ENV under each policy, and write a report that compares them.

    RUN is a folder or a checkpoint from `warpenv train`, or a folder of seeds. The runs' policies come before
    any others, and a lone run's is called `trained`.
    """
    from tqdm import tqdm

    from warpenv.animation import animate
    from warpenv.cli._contestants import Contestants
    from warpenv.evaluation import evaluate, report_files_of
    from warpenv.policies import with_groups_played_by
    from warpenv.recording import chosen_replicas
    from warpenv.registry import make
    from warpenv.report import JSON, cell, require_room

    if replicas and not record:
        raise ValueError("--replica chooses what --record saves, and no field is recorded")
    if rows and not cross_play:
        raise ValueError("--rows chooses the sides of --cross-play, which is not given")
    if cross_play and (record or gif):
        raise ValueError("--cross-play neither records nor animates: choose one pair, with --play")
    chosen = Contestants(targets, policy_names, played, settings, data, greedy, allow_code)
    if chosen.warning:
        click.echo(f"Warning: {chosen.warning}", err=True)
    if cross_play:
        _cross_play(
            chosen, rows, out, as_json, episodes=num_envs, seed=seed, device=device, win_rates=win_rates
        )
        return

    env = chosen.env
    policies = {name: with_groups_played_by(policy, chosen.fixed) for name, policy in chosen.policies.items()}
    replicas = chosen_replicas(replicas or (0,), num_envs)
    recordings = _recording_names(policies) if record else {}
    if out is not None:
        require_room(out, report_files_of(env))
        for file_name in recordings.values():
            _require_no_other_file(out / file_name)
    first = next(iter(policies))
    animations = [] if gif is None else [animate(env, policies[first], seed, device).save(gif)]

    runs = {}
    for name, policy in tqdm(policies.items(), unit="policy", leave=False, disable=None):
        with make(env, num_envs, device, "next_step", **policy.settings) as sim:
            recorded_in = None if env.report_fields else replicas  # a report is of every replica
            runs[name] = evaluate(sim, policy.build(sim), seed, [*env.report_fields, *record], recorded_in)

    report = env.report(runs, data)
    if win_rates or any("." in seat for seat in chosen.fixed):
        report = _with_seats(report, runs, win_rates)
    notes = [
        f"In every row, the {'seat' if '.' in seat else 'group'} {seat} plays {name}."
        for seat, name in chosen.fixed_names.items()
    ]
    report = replace(report, note=" ".join(filter(None, [report.note, *notes, chosen.warning])))
    out = out or _options.new_folder("eval")
    written = report.save(out) + animations
    for name, file_name in recordings.items():
        runs[name].recording.select(record, replicas).save(out / file_name)
        written.append(out / file_name)
    if as_json:
        means = {group: cell(returns.mean(dtype=float)) for group, returns in runs[first].returns.items()}
        click.echo(json.dumps({"mean_return": means} | json.loads((out / JSON).read_bytes()), indent=1))
    else:
        click.echo(str(report))
    click.echo(f"Wrote {', '.join(map(str, written))}", err=True)


def _cross_play(
    chosen: "Contestants", rows: tuple[str, ...], out: Path | None, as_json: bool, **options: Any
) -> None:
    from warpenv.train.studies.crossplay import NAME, cross_play
    from warpenv.train.studies.results import require_room

    if out is not None:
        require_room(out, NAME)
    results = cross_play(chosen.env, chosen.policies, rows, others=chosen.fixed, **options)
    _options.show(results, results.save(out or _options.new_folder("eval")), as_json)


def _with_seats(report: "Report", runs: "dict[str, Evaluation]", win_rates: bool) -> "Report":
    """The report, with the figures of each seat in the summary of each policy."""
    from warpenv.evaluation import seat_columns

    columns = seat_columns(runs, win_rates)
    summary = [row | columns.get(row.get("policy", ""), {}) for row in report.summary]
    return replace(report, summary=summary, rows=summary if report.rows == report.summary else report.rows)


def _recording_names(policies: Iterable[str]) -> dict[str, str]:
    """The name of the file for each policy's recording."""
    names = {}
    for number, policy in enumerate(policies, 1):
        safe_name = re.sub(r"[^A-Za-z0-9]+", "-", policy)[:60]
        names[policy] = f"recording-{number}-{safe_name}.npz"
    return names


def _require_no_other_file(path: Path) -> None:
    """Raise ValueError if there is a file at `path` that is not a recording."""
    if not path.exists():
        return
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        if {"_replicas.npy", "_version.npy"} <= set(archive.namelist()):
            return
    raise ValueError(
        f"a recording would replace {path}, which warpenv did not write: "
        "move that away, or choose another --out"
    )
