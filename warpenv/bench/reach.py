"""How long training takes to bring a metric to a target, from the start of Python with no kernel cached."""

import json
import math
import os
import tempfile
import time

import click
import psutil

from warpenv.train import Trainer, train


def measure(
    env: str, metric: str, target: float, seed: int, device: str, seconds: float
) -> dict[str, float | bool]:
    """Train as the run file says, until an iteration's `metric` is at least `target` or `seconds` are over.

    The seconds count from the start of this process. Raises ValueError for a metric that is never logged.
    """
    started = psutil.Process().create_time()
    row = {"reached": False, "best": -math.inf}
    logged: set[str] = set()

    def watch(trainer: Trainer, metrics: dict[str, float]) -> None:
        waited = time.time() - started
        logged.update(metrics)
        row.setdefault("first_iteration_s", waited)
        row["best"] = max(row["best"], metrics.get(metric, -math.inf))
        row.update(reached=row["best"] >= target, seconds=waited, steps=trainer.steps)
        if row["reached"] or waited >= seconds:
            trainer.stop()

    with tempfile.TemporaryDirectory(prefix="warpenv-") as out:
        train(
            env, {"report_episodes": 0}, out=out, seed=seed, device=device, callbacks=[watch], progress=False
        )
    if metric not in logged:
        raise ValueError(f"the run logged no {metric!r}; it has {', '.join(sorted(logged))}")
    return row


@click.command(help=__doc__)
@click.argument("env")
@click.argument("metric")
@click.argument("target", type=float)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--device", default="auto", show_default=True)
@click.option("--seconds", default=math.inf, help="Give up after this long.")
def _main(env: str, metric: str, target: float, seed: int, device: str, seconds: float) -> None:
    with tempfile.TemporaryDirectory(prefix="warpenv-") as cache:
        os.environ.update(WARPENV_CACHE_DIR=f"{cache}/kernels", TORCHINDUCTOR_CACHE_DIR=f"{cache}/inductor")
        try:
            click.echo(json.dumps(measure(env, metric, target, seed, device, seconds)))
        except ValueError as error:
            raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    _main()
