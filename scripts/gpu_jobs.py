"""The commands of each part of gpu_checks.py."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpu_targets
import torch

from warpenv.envs import BUILT_IN

Command = list[Any]
Jobs = dict[str, Command]

ROOT = Path(__file__).resolve().parents[1]
# The authors' COVID kernels and two JAX trainers, which are not ours to ship.
OUTSIDE = ROOT.parent / "shared"
CORES = len(os.sched_getaffinity(0))
REHEARSAL_BATCH = 256
H100_BYTES = 79 * 2**30  # the batches below are for a card of this size
VARIANTS, TWINS = ROOT / "scripts" / "gpu_variants.py", ROOT / "tests" / "rules" / "twins.py"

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
    "hanabi in a block": (f"{VARIANTS}:block_hanabi", {}),
    "warehouse in a block": (f"{VARIANTS}:block_warehouse", {}),
    "largest smax": ("smax", {"map": "27m_vs_30m"}),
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
        """`size`, halved as often as this card is smaller than an H100."""
        if self.rehearsing:
            return min(size, REHEARSAL_BATCH)
        shortfall = H100_BYTES / torch.cuda.get_device_properties(self.device).total_memory
        return max(1, size >> max(0, math.ceil(math.log2(shortfall))))

    def bench(self, env: str, sizes: Iterable[int], *options: Any, seconds: float = 0.2) -> Command:
        batches = ",".join(map(str, sorted(set(map(self.batch, sizes)))))
        options = "--num-envs", batches, "--seconds", seconds, *options
        return python("-m", "warpenv", "bench", env, *options, "--device", self.device, "--json")

    def at_full_speed(self, env: str, sizes: Iterable[int], *options: Any) -> Command:
        return self.bench(env, sizes, "--interface", "out" if self.rehearsing else "graph", *options)

    def beside_peers(self, env: str, sizes: Iterable[int], settings: Mapping[str, Any]) -> Command:
        return self.at_full_speed(env, sizes, *as_options(settings), "--peer-python", self.peer_python)

    def suite(self, name: str) -> Command:
        return python("-m", "warpenv", "bench", "--suite", name, "--device", self.device, "--json")

    def under(self, tool: Command, env: str, num_envs: int, settings: Mapping[str, Any]) -> Command:
        options = {"num_envs": self.batch(num_envs), "device": str(self.device), **settings}
        return [*([] if self.rehearsing else tool), *python("-c", EXERCISE, env, json.dumps(options))]


def python(*arguments: Any) -> Command:
    return [sys.executable, *arguments]


def as_options(settings: Mapping[str, Any]) -> list[str]:
    return [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]


def tests(host: Host) -> Jobs:
    return {"pytest": python("-m", "pytest", "-q", "-n", min(CORES, 16), "--tb=short", "-rfE")}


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


def benchmarks(host: Host) -> Jobs:
    return {
        name: host.beside_peers(name, [size], settings)
        for name, (size, settings) in gpu_targets.BENCHMARKS.items()
    }


def learning(host: Host) -> Jobs:
    seconds, seeds = (5, 2) if host.rehearsing else (200, gpu_targets.SEEDS)
    goal = gpu_targets.SMAX_WINS
    reach = "warpenv.bench.reach", "smax_gpu", "episode/won", goal, "--seconds", seconds
    peer = ["env", f"TARGET={goal}", host.peer_python, OUTSIDE / "peers" / "train_jax_smax.py"]
    return {
        "smax learning": python("-m", *reach, "--device", host.device),
        "jax smax learning": [*peer, "2s3z", seconds],
        "seeds": python("-m", "warpenv.bench.seeds", "--seeds", seeds, "--device", host.device, "--json"),
    }


def rules(host: Host) -> Jobs:
    """Python beside C++, and the checks of indices beside none."""
    twins = {
        "cartpole": ("PythonCartPole", "cartpole", 2**22),
        "tag_gridworld": ("PythonTag", "tag_gridworld", 2**18),
        "mpe_spread": ("PythonSpread", "mpe_spread", 2**20),
        "climate": ("Climate", f"{TWINS}:CppClimate", 2**17),
    }
    checked = {"covid": 2**16, "paint": 2**16, "hanabi": 2**16, "tag_continuous": 2**16, "mpe_spread": 2**20}
    return {
        **{
            f"python {name}": host.at_full_speed(f"{TWINS}:{twin}", [size], "--against", original)
            for name, (twin, original, size) in twins.items()
        },
        **{
            f"checked {name}": host.at_full_speed(name, [size], "--against", f"{VARIANTS}:unchecked_{name}")
            for name, size in checked.items()
        },
    }


def headline(host: Host) -> Jobs:
    original = ["bench", "--device", host.device.type, "--num-envs", host.batch(8192)]
    return {
        "large gridworld": host.at_full_speed("tag_gridworld", [2000], *as_options(LARGE_GRIDWORLD)),
        "paint": host.at_full_speed("paint", [2**16]),
        "covid new tensors": host.bench("covid", [1], "--interface", "new"),
        **{
            f"{name} host time": host.bench(name, [1], "--interface", "out")
            for name in gpu_targets.HOST_TIMED
        },
        "covid": host.at_full_speed("covid", [2**17]),
        "original covid": python(OUTSIDE / "tools" / "seed_covid.py", *original),
    }


def classic(host: Host) -> Jobs:
    return {name: host.beside_peers(name, [2**20, 2**22, 2**24], {}) for name in gpu_targets.CLASSIC}


def mpe(host: Host) -> Jobs:
    return {name: host.beside_peers(name, [2**17, 2**20, 2**22], {}) for name in gpu_targets.MPE}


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
    for part in (
        *(tests, sanitizer, benchmarks, learning, rules, headline),
        *(classic, mpe, train, environments, schema, profile),
    )
}
