"""Training speed on CartPole, and what the shipped configs learn.

`python -m warpenv.bench.train [--device cuda] [--covid | --features | --config NAME]` prints lines of JSON.
With `--against CHECKOUT` or `--peer-ppo SCRIPT` it times another trainer too, and judges a target.
"""

import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

import warpenv
from warpenv.bench import features, side_by_side
from warpenv.catalogue import BUILT_IN
from warpenv.envs.covid.policies import RECORDED
from warpenv.evaluation import evaluate
from warpenv.policies import FixedPolicy, find_policy, random_policy
from warpenv.runtime.backends import devices
from warpenv.train import Trainer
from warpenv.train.runs.metrics import draw_panels, series
from warpenv.train.runs.plan import plan
from warpenv.train.runs.playback import trained_policy

Row = dict[str, Any]

SEEDS = range(5)
SOLVED = 475
# The same work as a common JAX PPO: separate 2×64 tanh actor and critic, and one epoch of four minibatches.
WORK = {
    "rollout_length": 32,
    "epochs": 1,
    "minibatches": 4,
    "hidden": [64, 64],
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": 3e-3,
    "normalise_observations": False,
    "normalise_values": False,
    "total_steps": 10**12,  # so that the defaults are those of a long run
}
# By device: the name, the replicas, and what differs from the defaults of a long run.
VARIANTS: dict[str, list[tuple[str, int, dict[str, Any]]]] = {
    "cpu": [
        ("defaults", 256, {}),
        ("no compiling, as in a short run", 256, {"speed.compile": False}),
        ("no compiling or graphs", 256, {"speed.compile": False, "speed.cpu_graphs": False}),
        ("no compiling, bfloat16", 256, {"speed.compile": False, "speed.precision": "bfloat16"}),
    ],
    "cuda": [
        ("defaults", 4096, {}),
        ("defaults", 65536, {}),
        ("defaults", 262144, {}),
        ("shared trunk", 65536, {"shared_trunk": True}),
        ("no compiling", 65536, {"speed.compile": False}),
        ("no graphs", 65536, {"speed.cuda_graphs": False}),
        ("float32", 65536, {"speed.precision": "float32"}),
        ("no padding", 65536, {"speed.pad_layers": False}),
        ("shuffled row by row", 65536, {"speed.shuffle_block": 1}),
        ("unfused Adam", 65536, {"speed.fused_adam": False}),
    ],
}
WARM_UP_ITERATIONS = 10  # after which every graph is captured
MEASURED_SECONDS = 2.0
PEER_ROUNDS = 3  # in which each side is timed in turn
PROFILED_KERNELS = 40  # the costliest ones

_trainer: Trainer  # of a worker process


def run(device: str | torch.device, profile: bool = False) -> list[Row]:
    """The time to solve CartPole over five seeds, then the throughput of each variant."""
    device = devices.resolve(device)
    return [time_to_solve(device), *throughput(device, profile)]


def time_to_solve(device: torch.device) -> Row:
    """With the shipped config, from making the simulator to a mean return of 475. Imports are not counted.

    It is given more steps, since the mean over the latest episodes lags behind the policy.
    """
    planned = plan("cartpole", {"target_return": SOLVED, "total_steps": 300_000})
    warpenv.make(planned.env, 1, device).close()  # fills the kernel cache
    seconds, steps, solved = [], [], []
    for seed in SEEDS:
        start = time.perf_counter()
        trainer = Trainer(warpenv.make(planned.env, planned.num_envs, device), planned.config, seed)
        *_, last = trainer
        seconds.append(time.perf_counter() - start)
        steps.append(trainer.steps)
        solved.append(last["return/agent"] >= SOLVED)
    row: Row = {"case": f"CartPole to {SOLVED}", "device": str(device), "seconds": statistics.median(seconds)}
    return row | {"each_seconds": seconds, "each_steps": steps, "solved": all(solved)}


def throughput(device: torch.device, profile: bool = False) -> Iterator[Row]:
    """Each variant has a process, so that one that fails, even in a capture, leaves the others sound.

    They compile side by side, and are then timed one at a time.
    """
    variants, context = VARIANTS[device.type], multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in variants]
        preparing = [
            worker.submit(_prepare, device, num_envs, changes)
            for worker, (_, num_envs, changes) in zip(workers, variants, strict=True)
        ]
        prepared = list(map(_outcome, preparing))
        for worker, (name, num_envs, _), row in zip(workers, variants, prepared, strict=True):
            if "error" not in row:
                row |= _outcome(worker.submit(_measure, profile and name == "defaults"))
            about = {"case": f"training throughput: {name}", "device": str(device), "num_envs": num_envs}
            yield about | row


def _outcome(future: Future[Row]) -> Row:
    error = future.exception()
    return future.result() if error is None else {"error": f"{error!r}{error.__cause__ or ''}"}


def _prepare(device: torch.device, num_envs: int, changes: dict[str, Any]) -> Row:
    global _trainer
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    start = time.perf_counter()
    _trainer = Trainer(warpenv.make("cartpole", num_envs, device), WORK | changes)
    for _ in range(WARM_UP_ITERATIONS):
        _trainer.iterate()
    return {"setup_seconds": time.perf_counter() - start}


def _measure(profile: bool) -> Row:
    records, start = [], time.perf_counter()
    while (seconds := time.perf_counter() - start) < MEASURED_SECONDS:
        records.append(_trainer.iterate())
    row: Row = {"agent_steps_per_s": len(records) * _trainer.steps_per_iteration / seconds}
    for phase in "rollout", "update":
        row[f"{phase}_ms"] = 1e3 * statistics.median(record[f"time/{phase}"] for record in records)
    row["mean_return"] = records[-1]["return/agent"]  # shows that this was real training
    if profile:
        with torch.profiler.profile() as profiler:
            _trainer.iterate()
        clock = "self_cpu_time_total" if _trainer.sim.device.type == "cpu" else "self_device_time_total"
        costs = [
            (round(getattr(each, clock)), each.count, each.key[:100]) for each in profiler.key_averages()
        ]
        row["microseconds_calls_kernel"] = sorted(costs, reverse=True)[:PROFILED_KERNELS]
    return row


def against_peer(device: str | torch.device, python: str, script: Path, num_envs: int = 256) -> Iterator[Row]:
    """Our median throughput, compiled and not, beside that of a JAX PPO on the same work."""
    for compiles in False, True:
        row = _prepare(devices.resolve(device), num_envs, {"speed.compile": compiles})
        ours, theirs = [], []
        for _ in range(PEER_ROUNDS):
            ours.append(_measure(profile=False)["agent_steps_per_s"])
            theirs.append(side_by_side.peer_throughput(python, script, num_envs, WORK, MEASURED_SECONDS))
        speed_up = statistics.median(ours) / statistics.median(theirs)
        row |= {"our_steps_per_s": ours, "their_steps_per_s": theirs, "speed_up": speed_up}
        about = {"case": "throughput against a JAX PPO", "compile": compiles, "num_envs": num_envs}
        yield about | row | {"target_met": speed_up >= side_by_side.WANTED_SPEED_UP}


def covid_comparison(device: str | torch.device, data: Path | None = None) -> Iterator[Row]:
    """Train the states on each seed, with no subsidy, and compare their mean return with fixed policies'.

    The recorded policy needs `data`. Its subsidies are left out too, and it is compared over its own days.
    """
    planned = plan("covid", {"groups.planner": {"mode": "constant", "action": 0}})
    env: Any = planned.env

    def rewards(policy: FixedPolicy, num_envs: int = 64) -> np.ndarray:
        """(days, replicas, states)"""
        with warpenv.make(env, num_envs, device, "next_step", **policy.settings) as sim:
            play = policy.build(sim)
            no_subsidy = torch.zeros(num_envs, 1, dtype=torch.int32, device=sim.device)
            played = evaluate(sim, lambda step: play(step) | {"planner": no_subsidy}, 1000, ["reward.states"])
        return played.recording["reward.states"][1:].astype(float)

    levels = range(1, env.fit.num_levels + 1)
    constants = np.concatenate([rewards(find_policy(env, f"level-{level}"), 1).sum(0) for level in levels])
    baselines = {"random": rewards(find_policy(env, "random")).sum(0).mean()}
    baselines |= {"best_level": constants.mean(1).max(), "best_level_of_each_state": constants.max(0).mean()}
    recorded = None if data is None else rewards(find_policy(env, RECORDED, data), 1)
    for seed in SEEDS:
        trainer = Trainer(warpenv.make(env, planned.num_envs, device), planned.config, seed)
        for _ in trainer:
            pass
        checkpoint = trainer.checkpoint()
        sampled = rewards(trained_policy(checkpoint, seed=seed))
        greedy = rewards(trained_policy(checkpoint, greedy=True))
        row: Row = {"case": "COVID states' return", "device": str(trainer.sim.device), "seed": seed}
        row |= {"seconds": trainer.seconds, "trained": sampled.sum(0).mean(), "greedy": greedy.sum(0).mean()}
        row["states_above_their_best_level"] = int((greedy.sum(0).mean(0) > constants.max(0)).sum())
        beats_all = row["trained"] > max(baselines.values())
        if recorded is not None:
            ours, theirs = sampled[: len(recorded)].sum(0).mean(), recorded.sum(0).mean()
            row |= {"recorded_days": len(recorded), "recorded": theirs, "trained_in_recorded_days": ours}
            beats_all &= ours > theirs
        yield row | baselines | {"beats_baselines": bool(beats_all)}


def shipped_configs(
    device: str | torch.device, names: Iterable[str], curves: Path | None = None, seed: int = 0
) -> Iterator[Row]:
    """Train each config, then play each trained group, and random play in its place, against random others.

    Against random others, since a group's return in training also falls when its opponents learn.
    """
    histories = {}
    for name in names:
        planned = plan(name)
        sim = warpenv.make(planned.env, planned.num_envs, device, stack=planned.config.stack)
        trainer = Trainer(sim, planned.config, seed)
        histories[name] = list(trainer)
        if trainer.self_play:  # a group that plays itself has the same mean return however good it is
            rates = {key: value for key, value in histories[name][-1].items() if key.startswith("win_rate/")}
            yield {"case": f"learning: {name}", "seed": seed, "seconds": trainer.seconds, **rates}
            continue
        random = evaluate(sim, random_policy(sim), side_by_side.EVALUATION_SEED, ()).returns
        for group in trainer.learners:
            trained = side_by_side.returns_among_random_players(sim, trainer.policies[group])
            row: Row = {"case": f"learning: {name}", "device": str(sim.device), "group": group}
            row |= {"seed": seed, "steps": trainer.steps}
            row |= {"seconds": trainer.seconds, "in_training": trainer.episode_means().get(f"return/{group}")}
            row |= {"random": float(random[group].mean()), "trained": float(trained.mean())}
            yield row | {"beats_random": row["trained"] > row["random"]}
    if curves is not None:
        panels = {name: series(records, "return") for name, records in histories.items()}
        draw_panels(panels, curves, "Mean return in training")


@click.command()
@click.option("--device", default="auto")
@click.option("--profile", is_flag=True, help="List the costliest kernels of the default variants.")
@click.option("--covid", is_flag=True, help="Run the five-seed COVID comparison instead.")
@click.option(
    "--features", "by_feature", is_flag=True, help="Time each kind of network and algorithm instead."
)
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="The COVID record.")
@click.option("--config", "configs", multiple=True, help="Show instead that this config learns. Repeatable.")
@click.option("--curves", type=click.Path(path_type=Path), help="A picture of those configs' returns.")
@click.option(
    "--seed", "seeds", default=[0], multiple=True, type=int, help="Of those configs' runs. Repeatable."
)
@click.option(
    "--against",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Time those configs, or all, beside the ones of this other checkout.",
)
@click.option("--runs", type=click.Path(file_okay=False, path_type=Path), help="Keep our runs of those here.")
@click.option(
    "--peer-ppo",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Compare the throughput with this JAX PPO script's instead.",
)
@click.option("--peer-python", default=sys.executable, help="The Python that JAX is installed for.")
def _main(
    device: str,
    profile: bool,
    covid: bool,
    by_feature: bool,
    data: Path | None,
    configs: tuple[str, ...],
    curves: Path | None,
    seeds: tuple[int, ...],
    against: Path | None,
    runs: Path | None,
    peer_ppo: Path | None,
    peer_python: str,
) -> None:
    rows: Iterable[Row]
    if against:
        rows = side_by_side.against_checkout(against, configs or BUILT_IN, seeds, device, runs)
    elif peer_ppo:
        rows = against_peer(device, peer_python, peer_ppo)
    elif by_feature:
        rows = features.run(device)
    elif configs:
        rows = (row for seed in seeds for row in shipped_configs(device, configs, curves, seed))
    else:
        rows = covid_comparison(device, data) if covid else run(device, profile)
    try:
        for row in rows:
            click.echo(json.dumps(row))
    except ValueError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    _main()
