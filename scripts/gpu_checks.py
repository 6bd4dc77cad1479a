"""Check and time warpenv on a GPU host, going on past failures.

Each PART takes under ten minutes, and leaves its commands' results and its targets' verdicts in
OUT/PART.json. Without a PART, all are run. The exit status is 1 if a command failed or a target was not met.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import gpu_targets
import torch

from warpenv.bench.runner import hardware
from warpenv.envs import BUILT_IN
from warpenv.errors import DeviceError
from warpenv.files import atomic_path
from warpenv.runtime.backends import devices

Command = list[Any]
Jobs = dict[str, Command]

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = ROOT.parent / "shared"  # the authors' COVID kernels and a JAX PPO, which are not ours to ship
PART_SECONDS = 570
CORES = len(os.sched_getaffinity(0))
REHEARSAL_BATCH = 256

EXERCISE = """
import json, sys, warpenv
with warpenv.make(sys.argv[1], **json.loads(sys.argv[2])) as sim:
    sim.reset(seed=0)
    for _ in range(9):
        sim.step(sim.sample_actions())
"""
LARGE_GRIDWORLD = {"num_taggers": 999, "use_full_observation": False, "grid_length": 100}
# Under default settings a team is at most a warp. These also reach the barriers of a whole block, the
# neighbour tree, observations too large for shared memory, and stacking.
SANITIZED: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in BUILT_IN},
    "large gridworld": ("tag_gridworld", LARGE_GRIDWORLD),
    "unstaged gridworld": ("tag_gridworld", {"num_taggers": 99}),
    "large continuous tag": (
        "tag_continuous",
        {"num_taggers": 20, "num_runners": 980, "use_full_observation": False, "observation": "set"},
    ),
    "stacked covid": ("covid", {"stack": 3}),
    "stacked cartpole": ("cartpole", {"stack": 3}),
}


@dataclass(frozen=True)
class Host:
    device: torch.device
    peer_python: str

    @property
    def rehearsing(self) -> bool:
        return self.device.type == "cpu"

    def batch(self, size: int) -> int:
        return min(size, REHEARSAL_BATCH) if self.rehearsing else size

    def bench(self, env: str, sizes: Iterable[int], *options: Any, seconds: float = 0.2) -> Command:
        batches = ",".join(map(str, sorted(set(map(self.batch, sizes)))))
        options = "--num-envs", batches, "--seconds", seconds, *options
        return python("-m", "warpenv", "bench", env, *options, "--device", self.device, "--json")

    def at_full_speed(self, env: str, sizes: Iterable[int], *options: Any) -> Command:
        return self.bench(env, sizes, "--interface", "out" if self.rehearsing else "graph", *options)

    def suite(self, name: str) -> Command:
        return python("-m", "warpenv", "bench", "--suite", name, "--device", self.device, "--json")

    def under(self, tool: Command, env: str, num_envs: int, settings: Mapping[str, Any]) -> Command:
        options = {"num_envs": self.batch(num_envs), "device": str(self.device), **settings}
        return [*([] if self.rehearsing else tool), *python("-c", EXERCISE, env, json.dumps(options))]


def python(*arguments: Any) -> Command:
    return [sys.executable, *arguments]


def tests(host: Host) -> Jobs:
    return {"pytest": python("-m", "pytest", "-q", "-n", min(CORES, 12), "--tb=short", "-rfEs")}


def sanitizer(host: Host) -> Jobs:
    # torch's caching allocator would hide one tensor's overrun inside another's block.
    command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode", 1]
    command += ["--kernel-name", "kns=warpenv", "--tool"]
    # Short episodes, so that resets and final observations run too. 35 replicas leave a warp partly empty.
    return {
        f"{tool} {name}": host.under([*command, tool], env, 35, {"max_episode_steps": 4, **settings})
        for tool in ("memcheck", "racecheck")
        for name, (env, settings) in SANITIZED.items()
    }


def headline(host: Host) -> Jobs:
    large = [f"--set={name}={json.dumps(value)}" for name, value in LARGE_GRIDWORLD.items()]
    original = ["bench", "--device", host.device.type, "--num-envs", host.batch(8192)]
    return {
        "large gridworld": host.at_full_speed("tag_gridworld", [2000], *large),
        **{
            f"{name} host time": host.bench(name, [1], "--interface", "out")
            for name in gpu_targets.HOST_TIMED
        },
        "covid": host.at_full_speed("covid", [2**17]),
        "original covid": python(OUTSIDE / "tools" / "seed_covid.py", *original),
    }


def classic(host: Host) -> Jobs:
    return _beside_peers(host, gpu_targets.CLASSIC, [2**20, 2**22, 2**24])


def mpe(host: Host) -> Jobs:
    return _beside_peers(host, gpu_targets.MPE, [2**17, 2**20, 2**22])


def _beside_peers(host: Host, names: Iterable[str], sizes: list[int]) -> Jobs:
    return {name: host.at_full_speed(name, sizes, "--peer-python", host.peer_python) for name in names}


def train(host: Host) -> Jobs:
    # One epoch is the work that the suite does.
    peer = ["env", "EPOCHS=1", host.peer_python, OUTSIDE / "peers" / "train_jax_ppo.py", "CartPole-v1"]
    return {
        "train": host.suite("train"),
        **{f"jax ppo {size}": [*peer, host.batch(size), 1.5] for size in gpu_targets.TRAIN_BATCHES},
    }


def environments(host: Host) -> Jobs:
    return {f"sweep {name}": host.bench(name, [1, 64, 4096, 65536], seconds=0.02) for name in BUILT_IN}


def schema(host: Host) -> Jobs:
    return {"schema": host.suite("schema")}


def profile(host: Host) -> Jobs:
    """Nsight Compute's report on one step."""
    ncu = ["ncu", "--clock-control", "none", "-k", "warpenv_run", "-s", 5, "-c", 1, "--set", "full"]
    return {
        "profile large gridworld": host.under(ncu, "tag_gridworld", 2000, LARGE_GRIDWORLD),
        **{
            f"profile {name}": host.under(ncu, name, 2**16, {})
            for name in ("covid", "paint", "tag_continuous")
        },
    }


PARTS: dict[str, Callable[[Host], Jobs]] = {
    part.__name__: part
    for part in (tests, sanitizer, headline, classic, mpe, train, environments, schema, profile)
}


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
            cause = "" if record["passed"] else record["stderr"].strip().rpartition("\n")[2]
            click.echo(
                f"{'ok' if record['passed'] else 'FAILED':8}{name} ({record['seconds']} s) {cause}".strip()
            )
            targets = list(gpu_targets.judge({key: each.get("result") for key, each in records.items()}))
            with atomic_path(path) as temporary:
                report = {**about, "commands": records, "targets": [each._asdict() for each in targets]}
                temporary.write_text(json.dumps(report, indent=1))
    for target, measured, met in targets:
        click.echo(f"{'met' if met else 'UNKNOWN' if met is None else 'MISSED':8}{target}: {measured}")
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
    about = {"hardware": hardware(host.device), "torch": torch.__version__, "rehearsal": rehearse}
    click.echo(f"{'A rehearsal, which says nothing of a GPU, on' if rehearse else 'On'} {about['hardware']}")
    passed = True
    for part in parts or PARTS:
        at_once = CORES if part == "sanitizer" else 1  # timings run alone
        passed &= run_part(PARTS[part](host), out / f"{part}.json", about, at_once)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
