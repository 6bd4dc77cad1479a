"""Check and time warpenv on a GPU host, going on past failures.

python scripts/gpu_checks.py [PART ...] [--out FOLDER]

Each part takes under ten minutes and leaves FOLDER/PART.json.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from warpenv.envs import BUILT_IN
from warpenv.files import atomic_path

ROOT = Path(__file__).resolve().parents[1]
ORIGINAL_COVID = ROOT.parent / "shared" / "tools" / "seed_covid.py"  # outside the project; used if present
PART_SECONDS = 570
CORES = len(os.sched_getaffinity(0))

# Short episodes, so that resets, final observations and the sampler all run under the sanitizer.
EXERCISE = """
import sys, warpenv
with warpenv.make(sys.argv[1], 35, "cuda", max_episode_steps=4) as sim:
    sim.reset(seed=0)
    for _ in range(9):
        sim.step(sim.sample_actions())
"""
LARGE_TAG = ["num_taggers=999", "use_full_observation=false", "grid_length=1000"]
# Batches for beside the peers, whose best is among them.
PEER_BATCHES = {"cartpole": 20, "acrobot": 20, "pendulum": 20, "mpe_spread": 18, "mpe_tag": 18}


def python(*arguments):
    return [sys.executable, *map(str, arguments)]


def bench(*arguments, settings=()):
    changes = [word for setting in settings for word in ("--set", setting)]
    return python(
        "-m", "warpenv", "bench", *arguments, *changes, "--device", "cuda", "--seconds", 0.1, "--json"
    )


def tests():
    return [python("-m", "pytest", "-q", "-n", min(CORES, 12), "--tb=short")]


def sanitizer():
    options = ["--error-exitcode", "1", "--kernel-name", "kns=warpenv"]
    tools = [["compute-sanitizer", "--tool", tool, *options] for tool in ("memcheck", "racecheck")]
    return [[*tool, *python("-c", EXERCISE, name)] for tool in tools for name in BUILT_IN]


def environments():
    original = [python(ORIGINAL_COVID, "bench", "--device", "cuda", "--num-envs", 8192)]
    return [
        *(bench(name, "--num-envs", "1,64,4096,65536") for name in BUILT_IN),
        bench("tag_gridworld", "--num-envs", 2000, "--interface", "graph", settings=LARGE_TAG),
        *(original if ORIGINAL_COVID.exists() else []),
    ]


def peers():
    return [
        bench(
            name,
            "--num-envs",
            f"{2 ** (power - 2)},{2**power},{2 ** (power + 2)}",
            "--interface",
            "graph",
            "--peers",
        )
        for name, power in PEER_BATCHES.items()
    ]


def schema():
    return [bench("--suite", "schema")]


def train():
    return [bench("--suite", "train")]


PARTS = {part.__name__: part for part in (tests, sanitizer, environments, peers, schema, train)}


def run(command, deadline):
    limited = ["timeout", str(max(1, round(deadline - time.monotonic()))), *command]
    # torch's caching allocator would hide one tensor's overrun inside another's block.
    env = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if command[0] == "compute-sanitizer" else None
    done = subprocess.run(limited, cwd=ROOT, env=env, capture_output=True, text=True, errors="replace")
    result = {"command": command, "passed": done.returncode == 0, "stderr": done.stderr[-4000:]}
    click.echo(f"{'ok    ' if result['passed'] else 'FAILED'} {' '.join(command).replace(EXERCISE, '…')}")
    try:
        return {**result, "result": json.loads(done.stdout)}
    except json.JSONDecodeError:
        return {**result, "stdout": done.stdout[-60_000:]}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="runs/gpu", show_default=True
)
def main(parts, out):
    passed = True
    for part in parts or PARTS:
        commands = PARTS[part]()
        deadlines = [time.monotonic() + PART_SECONDS] * len(commands)
        with ThreadPoolExecutor(CORES if part == "sanitizer" else 1) as pool:  # timings run alone
            results = list(pool.map(run, commands, deadlines))
        with atomic_path(out / f"{part}.json") as temporary:
            temporary.write_text(json.dumps(results, indent=1))
        passed &= all(result["passed"] for result in results)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
