"""How much longer many seeds take than one: `python -m warpenv.bench.seeds --seeds N [--device cuda]`.

Each figure is of the command `warpenv train` in a new process, with its kernel already compiled. The wait is
all of it, the imports, folders, curves and reports included. The training is its iterations alone.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import click

WARM_UP = ("--steps", "1", "--set", "train.report_episodes=1")  # fills the caches of kernels and of fonts


def timed_command(env: str, device: str, *options: str) -> dict[str, Any]:
    """The seconds of one `warpenv train`, and the final return of each of its runs."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "warpenv", "train", env, "--device", device, "--out", out, "--json"]
        start = time.perf_counter()
        done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        wait = time.perf_counter() - start
    if done.returncode:
        raise click.ClickException(done.stderr)
    result = json.loads(done.stdout)
    runs = result.get("seeds", [result])
    returns = [next(iter(run["mean_return"].values()), None) for run in runs]
    return {"wait": wait, "training": max(run["seconds"] for run in runs), "returns": returns}


def measure(seeds: int, device: str = "cpu", env: str = "cartpole", repeats: int = 1) -> dict[str, Any]:
    """The median seconds of one seed and of so many, which take turns, with their ratios and the returns."""
    timed_command(env, device, *WARM_UP)
    pairs = [
        (timed_command(env, device), timed_command(env, device, "--seeds", str(seeds)))
        for _ in range(repeats)
    ]
    result: dict[str, Any] = {"env": env, "device": device, "seeds": seeds}
    for part in "wait", "training":
        one, many = (statistics.median(pair[side][part] for pair in pairs) for side in (0, 1))
        result[part] = {"one": one, "many": many, "ratio": many / one}
    return result | {"returns": pairs[-1][1]["returns"]}


@click.command()
@click.option("--seeds", type=click.IntRange(min=2), default=16, show_default=True)
@click.option("--device", default="cpu", show_default=True)
@click.option("--env", default="cartpole", show_default=True, help="A name or a run file.")
@click.option("--repeats", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON.")
def main(seeds: int, device: str, env: str, repeats: int, as_json: bool) -> None:
    """Time `warpenv train ENV` with one seed and with many."""
    result = measure(seeds, device, env, repeats)
    if as_json:
        click.echo(json.dumps(result))
        return
    for part, words in ("wait", "the whole wait"), ("training", "the training alone"):
        one, many, ratio = result[part].values()
        click.echo(f"{words}: {one:.2f} s for one seed and {many:.2f} s for {seeds}, or {ratio:.2f} times")
    if returns := [each for each in result["returns"] if each is not None]:
        click.echo(
            f"returns: {min(returns):.4g} to {max(returns):.4g}, median {statistics.median(returns):.4g}"
        )


if __name__ == "__main__":
    main()
