"""Check and time warpenv on a GPU host, going on past failures.

Each PART takes under ten minutes, and leaves its commands' results and its targets' verdicts in
OUT/PART.json. Without a PART, all are run, the most important first. At the end OUT/report.md sums up every
part in OUT. The exit status is 1 if a command failed or a target was not met.
"""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import click
import gpu_report
import gpu_targets
import torch
from gpu_jobs import CORES, PARTS, ROOT, Command, Host, Jobs

from warpenv.errors import DeviceError
from warpenv.files import atomic_path
from warpenv.runtime.backends import devices

PART_SECONDS = 570


def run(command: Command, deadline: float) -> dict[str, Any]:
    words, began = list(map(str, command)), time.monotonic()
    limited = ["timeout", "--verbose", "--kill-after=5", str(max(1, round(deadline - began))), *words]
    done = subprocess.run(limited, cwd=ROOT, capture_output=True, text=True, errors="replace")
    record = {"command": words, "passed": done.returncode == 0, "seconds": round(time.monotonic() - began, 1)}
    try:
        return {**record, "result": json.loads(done.stdout), "stderr": done.stderr[-4000:]}
    except json.JSONDecodeError:
        return {**record, "stdout": done.stdout[-60_000:], "stderr": done.stderr[-4000:]}


def run_part(jobs: Jobs, path: Path, about: Mapping[str, Any], at_once: int = 1) -> bool:
    """Whether all commands passed and all targets were met. The file is kept current, in case of a kill."""
    records, deadline = {}, time.monotonic() + PART_SECONDS
    targets: list[gpu_targets.Verdict] = []
    with ThreadPoolExecutor(at_once) as pool:
        for name, record in zip(jobs, pool.map(partial(run, deadline=deadline), jobs.values()), strict=True):
            records[name] = record
            cause = "" if record["passed"] else gpu_report.last_words(record)
            click.echo(
                f"{'ok' if record['passed'] else 'FAILED':8}{name} ({record['seconds']} s) {cause}".strip()
            )
            targets = list(gpu_targets.judge({key: each.get("result") for key, each in records.items()}))
            with atomic_path(path) as temporary:
                report = {**about, "planned": len(jobs), "commands": records}
                report["targets"] = [each._asdict() for each in targets]
                temporary.write_text(json.dumps(report, indent=1))
    return all(record["passed"] for record in records.values()) and all(each.met for each in targets)


def usable(name: str) -> torch.device:
    """Without a GPU the tests would pass by skipping, and beside another program they run out of memory."""
    try:
        device = devices.resolve(name)
    except DeviceError as error:
        raise click.ClickException(str(error)) from None
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        if free < 0.8 * total:
            raise click.ClickException(f"another program is using the GPU: only {free / total:.0%} is free")
    return device


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="runs/gpu", show_default=True
)
@click.option(
    "--peer-python",
    type=click.Path(exists=True),
    default=sys.executable,
    help="A Python that has the JAX peers.",
)
@click.option(
    "--rehearse", is_flag=True, help="Try the commands on the CPU, small and without NVIDIA's tools."
)
def main(parts: tuple[str, ...], out: Path, peer_python: str, rehearse: bool) -> None:
    host = Host(usable("cpu" if rehearse else "cuda"), str(Path(peer_python).absolute()))
    about = gpu_report.about(host.device)
    click.echo(gpu_report.heading(about))
    passed = True
    for part in parts or PARTS:
        at_once = CORES if part == "sanitizer" else 1  # timings run alone
        passed &= run_part(PARTS[part](host), out / f"{part}.json", about, at_once)
    report = gpu_report.summary([path for part in PARTS if (path := out / f"{part}.json").exists()])
    with atomic_path(out / "report.md") as temporary:
        temporary.write_text(report, encoding="utf-8")
    click.echo(f"\n{report}\nThis report is in {out / 'report.md'}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
