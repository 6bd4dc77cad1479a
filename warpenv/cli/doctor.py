"""`warpenv doctor`."""

import json
from typing import Any

import click

from warpenv.cli import _options


def _try_stepping(device: str) -> dict[str, Any]:
    """Compile and step a built-in environment there."""
    from warpenv import make
    from warpenv.bench.runner import hardware
    from warpenv.catalogue import BUILT_IN
    from warpenv.errors import WarpenvError

    try:
        with make(next(iter(BUILT_IN)), device=device) as sim:
            sim.reset()
            sim.step(sim.sample_actions())
    except WarpenvError as error:
        return {"usable": False, "detail": str(error)}
    return {"usable": True, "detail": hardware(sim.device)}


@click.command()
@_options.as_json
def command(as_json: bool) -> None:
    """Say which back ends work on this machine, and how to get the others."""
    import torch

    from warpenv.runtime.backends import cache, devices

    missing = devices.missing_for_gpu()
    back_ends: dict[str, dict[str, Any]] = {
        "cpu": _try_stepping("cpu"),
        "cuda": {"usable": False, "detail": "\n".join(missing)} if missing else _try_stepping("cuda"),
    }
    if as_json:
        click.echo(json.dumps({**back_ends, "torch": torch.__version__, "cache": str(cache.folder())}))
    else:
        for name, found in back_ends.items():
            click.echo(f"{name}: {'usable' if found['usable'] else 'not usable'}")
            click.echo("\n".join(f"  {line}" for line in found["detail"].splitlines()))
        click.echo(f"torch {torch.__version__}; kernels are cached in {cache.folder()}")
    if not any(found["usable"] for found in back_ends.values()):
        raise SystemExit(1)
