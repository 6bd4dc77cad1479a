"""`warpenv eval`: compare policies."""

import json
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from warpenv.cli import _options


@click.command()
@click.argument("target", metavar="ENV|RUN")
@click.option(
    "--policy",
    "policy_names",
    multiple=True,
    metavar="NAME",
    help="random (the default), constant:VALUE, constant:GROUP=VALUE,… or the environment's. Repeatable.",
)
@click.option(
    "--play",
    "played",
    multiple=True,
    metavar="GROUP=POLICY",
    help="Have a fixed policy play this group, under every policy that is compared. Repeatable.",
)
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    help="Reference data for the environment's policies and report.",
)
@click.option(
    "--num-envs", type=click.IntRange(min=1), default=64, show_default=True, help="Episodes a policy."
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
    target: str,
    policy_names: tuple[str, ...],
    played: tuple[str, ...],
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

    RUN is a folder or a checkpoint from `warpenv train`. Its policy, `trained`, comes before any others.
    """
    from tqdm import tqdm

    from warpenv.evaluation import evaluate, report_files_of
    from warpenv.policies import find_policy, with_groups_played_by
    from warpenv.recording import chosen_replicas
    from warpenv.registry import make, resolve
    from warpenv.report import JSON, cell, require_room
    from warpenv.train.runs.checkpoint import Checkpoint, is_run
    from warpenv.train.runs.playback import edits_since, environment_of, save_gif, trained_policy

    if replicas and not record:
        raise ValueError("--replica chooses what --record saves, and no field is recorded")
    policies, warning = {}, ""
    if is_run(target):
        checkpoint = Checkpoint.load(target)
        env = environment_of(checkpoint, allow_code, **settings)
        policies["trained"] = trained_policy(checkpoint, greedy, allow_code=allow_code)
        if edits := edits_since(checkpoint, env):
            warning = f"The project has changed since the training: {'; '.join(edits)}."
            click.echo(f"Warning: {warning}", err=True)
    elif greedy:
        raise ValueError(
            f"--greedy is for a run's trained policies, and {target} is not a run or a checkpoint"
        )
    else:
        env, policy_names = resolve(target, **settings), policy_names or ("random",)
    policies |= {name: find_policy(env, name, data) for name in policy_names}
    opponents = _policies_by_group(played)
    fixed = {group: find_policy(env, name, data) for group, name in opponents.items()}
    policies = {name: with_groups_played_by(policy, fixed) for name, policy in policies.items()}
    replicas = chosen_replicas(replicas or (0,), num_envs)
    recordings = _recording_names(policies) if record else {}
    if out is not None:
        require_room(out, report_files_of(env))
        for file_name in recordings.values():
            _require_no_other_file(out / file_name)
    first = next(iter(policies))
    animations = [] if gif is None else [save_gif(env, policies[first], gif, device, seed)]

    runs = {}
    for name, policy in tqdm(policies.items(), unit="policy", leave=False, disable=None):
        with make(env, num_envs, device, "next_step", **policy.settings) as sim:
            recorded_in = None if env.report_fields else replicas  # a report is of every replica
            runs[name] = evaluate(sim, policy.build(sim), seed, [*env.report_fields, *record], recorded_in)

    report = env.report(runs, data)
    notes = [f"In every row, the group {group} plays {name}." for group, name in opponents.items()]
    report = replace(report, note=" ".join(filter(None, [report.note, *notes, warning])))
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


def _policies_by_group(played: Iterable[str]) -> dict[str, str]:
    """The name of the policy for each group that `--play` names."""
    names = {}
    for text in played:
        group, _, name = text.partition("=")
        if not name or group in names:
            raise ValueError(f"--play takes GROUP=POLICY, at most once for a group; got {text!r}")
        names[group] = name
    return names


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
