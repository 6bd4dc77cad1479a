"""`warpenv bench`."""

import importlib
import json
import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from warpenv.cli import _options

_COLUMNS = {
    "peer": "peer",
    "interface": "interface",
    "num_envs": "replicas",
    "env_steps_per_s": "replica-steps/s",
    "agent_steps_per_s": "agent-steps/s",
    "us_per_call": "µs a call",
    "host_us_per_call": "on the host",
    "bytes_per_env_step": "bytes a step",
    "copy_bandwidth_share": "of copy bandwidth",
    "speed_ratio": "times the other's speed",
}


def _batch_sizes(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[int]:
    return [click.IntRange(min=1)(word, param, ctx) for words in given for word in words.split(",")]


def _duration(ctx: click.Context, param: click.Parameter, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise click.BadParameter(f"expected a positive, finite number, got {seconds}")
    return seconds


def _cell(key: str, value: object) -> object:
    if not isinstance(value, float):
        return value
    if key.endswith("share"):
        return f"{value:.0%}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(rows: list[dict[str, Any]], keys: Iterable[str]) -> str:
    from tabulate import tabulate

    keys = [key for key in keys if any(key in row for row in rows)]
    cells = [[_cell(key, row.get(key)) for key in keys] for row in rows]
    return tabulate(cells, [_COLUMNS.get(key, key) for key in keys], disable_numparse=True, stralign="right")


@click.command()
@click.argument("env", required=False)
@_options.settings
@click.option(
    "--num-envs", "sizes", multiple=True, callback=_batch_sizes, help="Batch sizes, such as 1,64,4096."
)
@click.option(
    "--interface", "interfaces", multiple=True, help="out, graph, new, vector, vector-tensors or an adapter."
)
@click.option("--seconds", default=0.5, callback=_duration, show_default=True, help="How long to time a row.")
@click.option("--threads", type=click.IntRange(min=1), help="CPU threads; torch's number by default.")
@click.option(
    "--peers", is_flag=True, help="Also time the other libraries that are installed and have this task."
)
@click.option(
    "--peer-python", type=click.Path(exists=True), help="The Python that the peers are installed for."
)
@click.option(
    "--against", metavar="ENV", help="Time this too, in turns, and give ENV's speed as a ratio to it."
)
@click.option(
    "--startup", is_flag=True, help="Time the wait from an edit to the first step, and not stepping."
)
@click.option(
    "--suite", type=click.Choice(["schema", "train"]), help="Time that part of warpenv, not an environment."
)
@_options.device
@_options.seed
@_options.as_json
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Also write the JSON here.")
def command(
    env: str | None,
    settings: dict[str, Any],
    sizes: list[int],
    interfaces: tuple[str, ...],
    seconds: float,
    threads: int | None,
    peers: bool,
    peer_python: str | None,
    against: str | None,
    startup: bool,
    suite: str | None,
    device: str,
    seed: int,
    as_json: bool,
    out: Path | None,
) -> None:
    """Time an environment over batch sizes and interfaces, on whole episodes of random legal actions."""
    if (env is None) == (suite is None):
        raise click.UsageError("give either an environment or --suite")
    import torch
    from tqdm import tqdm

    from warpenv.bench import runner
    from warpenv.bench.interfaces import default_interfaces
    from warpenv.files import atomic_path
    from warpenv.registry import resolve
    from warpenv.runtime.backends import devices

    torch.set_num_threads(threads or torch.get_num_threads())
    target = devices.resolve(device)
    report: dict[str, Any] = {
        "hardware": runner.hardware(target),
        "copy_bytes_per_s": runner.copy_bandwidth(target),
    }
    if env is None:
        rows = importlib.import_module(f"warpenv.bench.{suite}").run(target)
        keys = list({key: None for row in rows for key in row})
    elif startup:
        rows = [importlib.import_module("warpenv.bench.startup").measure(env, settings, device)]
        keys = list(rows[0])
    else:
        environment = resolve(env, **settings)
        sizes = sizes or ([1, 1024, 16384, 65536] if target.type == "cuda" else [1, 64, 1024, 4096])
        jobs = [(name, size) for size in sizes for name in interfaces or default_interfaces(target)]
        measure = partial(runner.measure, environment)
        if against:
            measure = partial(runner.measure_against, environment, resolve(against, **settings))
        rows = [measure(*job, target, seconds, seed) for job in tqdm(jobs, leave=False, disable=None)]
        if peers or peer_python:
            from warpenv.bench.peers import run

            rows += [row for size in sizes for row in run(environment, size, target, seconds, peer_python)]
        report |= {"env": env, "settings": environment.model_dump(mode="json", exclude_defaults=True)}
        keys = list(_COLUMNS)
    text = json.dumps({**report, "rows": rows}, indent=1)
    title = (
        f"{env or suite} on {report['hardware']}; a copy moves {report['copy_bytes_per_s'] / 1e9:,.0f} GB/s"
    )
    click.echo(text if as_json else f"{title}\n\n{_table(rows, keys)}")
    if out:
        with atomic_path(out) as temporary:
            temporary.write_text(text + "\n")
