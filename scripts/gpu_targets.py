"""The GPU's speed targets, judged from the results of gpu_checks.py."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from warpenv.bench.peers import TASKS

Results = Mapping[str, Any]  # each job's JSON output by its name; None where it failed
Row = Mapping[str, Any]

CLASSIC, MPE = tuple(TASKS["gymnax"]), ("mpe_spread", "mpe_tag")
# Our batch and our peer's, and the settings of the task that is timed.
BENCHMARKS: dict[str, tuple[int, dict[str, Any]]] = {
    "smax": (2**16, {"map": "2s3z"}),
    "overcooked": (2**18, {"layout": "cramped_room"}),
    "hanabi": (2**16, {"num_players": 2}),
    "foraging": (2**20, {"task": "8x8-2p-2f-coop", "masked": True}),
    "warehouse": (2**17, {"task": "tiny-4ag", "masked": True}),
}
SMAX_WINS, SEEDS = 0.9, 64
HOST_TIMED = ("covid", "cartpole")
TRAIN_BATCHES = (65536, 262144)
WARPDRIVE_TAG = 2.9e6  # steps a second in WarpDrive's paper, with 2,000 replicas of 1,000 agents
# By the first word of a job that times one environment against another: what it gives, and the least allowed.
SHARES = {
    "python": ("speed in Python, as a share of C++'s", 0.9),
    "checked": ("speed with checked indices, as a share of unchecked", 0.95),
}
# The least speed of each of the schema suite's features, as a share of its baseline's.
SCHEMA_SHARES = {"writer": 0.91, "stack=4": 0.5, "textures": 0.5, "flat encoder": 0.91}


class Verdict(NamedTuple):
    target: str
    measured: str
    met: bool | None  # None where a figure is missing


def judge(results: Results) -> Iterator[Verdict]:
    """The targets whose jobs were run."""
    yield from _benchmarks(results)
    yield from _learning(results)
    yield from _rules(results)
    yield from _headline(results)
    yield from _suites(results)


def _benchmarks(results: Results) -> Iterator[Verdict]:
    for name in (name for name in BENCHMARKS if name in results):
        (peer,) = (peer for peer, tasks in TASKS.items() if name in tasks)
        best, theirs = _fastest(results[name]), _fastest(results[name], peer)
        yield _or_bandwidth(_at_least(f"{name}: times {peer}", 10, _ratio(_rate(best), _rate(theirs))), best)


def _learning(results: Results) -> Iterator[Verdict]:
    if "smax learning" in results:
        ours, theirs = results["smax learning"] or {}, results.get("jax smax learning") or {}
        # A peer that ran out of time would have needed longer, so its time is then a lower bound.
        their_seconds = theirs.get("setup_s", 0) + theirs.get("train_s", 0)
        speed_up = _ratio(their_seconds, ours["seconds"] if ours.get("reached") else None)
        yield _at_least(f"smax to {SMAX_WINS:.0%} wins: times as soon as a JAX IPPO", 5, speed_up)
    if "seeds" in results:
        timed = results["seeds"] or {"seeds": SEEDS, "wait": {"ratio": None}}
        yield _at_most(f"{timed['seeds']} seeds: times the wait for one", 3, timed["wait"]["ratio"])


def _rules(results: Results) -> Iterator[Verdict]:
    for job, report in results.items():
        kind, _, name = job.partition(" ")
        if kind in SHARES:
            words, least = SHARES[kind]
            ratio = min((row["speed_ratio"] for row in _rows(report)), default=None)
            yield _at_least(f"{name}: {words}", least, ratio)


def _headline(results: Results) -> Iterator[Verdict]:
    if "covid" in results:
        best = _fastest(results["covid"])
        yield _at_least("covid: share of copy bandwidth", 0.5, best.get("copy_bandwidth_share"))
        original = results.get("original covid") or {}
        yield _at_least("covid: times the authors' kernels", 200, _ratio(_rate(best), _rate(original)))
    for names, peer, goal in (CLASSIC, "gymnax", 2), (MPE, "jaxmarl", 5):
        for name in (name for name in names if name in results):
            ours, theirs = (_rate(_fastest(results[name], each)) for each in (None, peer))
            yield _at_least(f"{name}: times {peer}", goal, _ratio(ours, theirs))
    if "large gridworld" in results:
        best = _fastest(results["large gridworld"])
        yield _at_least("gridworld: times WarpDrive's paper", 10, _ratio(_rate(best), WARPDRIVE_TAG))
        yield _at_least("gridworld: share of copy bandwidth", 0.7, best.get("copy_bandwidth_share"))
    if "paint" in results:
        # A game of random play outlasts the timing, and a reset is a small part of one.
        share = max((row["copy_bandwidth_share"] for row in _rows(results["paint"])), default=None)
        yield _at_least("paint: share of copy bandwidth", 0.5, share)
    for name in (name for name in HOST_TIMED if f"{name} host time" in results):
        taken = max((row["host_us_per_call"] for row in _rows(results[f"{name} host time"])), default=None)
        yield _at_most(f"{name}: host µs of step(out=)", 10, taken)
    if "covid new tensors" in results:
        taken = max((row["us_per_call"] for row in _rows(results["covid new tensors"])), default=None)
        yield _at_most("covid: µs of a step with new tensors", 30, taken)


def _suites(results: Results) -> Iterator[Verdict]:
    if "train" in results:
        rows = [row for row in _rows(results["train"]) if row["case"] == "training throughput: defaults"]
        ours = max((row.get("agent_steps_per_s", 0) for row in rows), default=0) or None
        theirs = max(_rate(results.get(f"jax ppo {size}") or {}) or 0 for size in TRAIN_BATCHES)
        yield _at_least("training: million steps a second", 120, _ratio(ours, 1e6))
        yield _at_least("training: times a JAX PPO", 2, _ratio(ours, theirs))
    if "schema" in results:
        for feature, least in SCHEMA_SHARES.items():
            ratios = [row["ratio"] for row in _rows(results["schema"]) if row["case"].startswith(feature)]
            yield _at_least(f"{feature}: share of its baseline's speed", least, min(ratios, default=None))


def _rows(report: Any) -> list[Row]:
    return report["rows"] if report else []


def _rate(row: Row) -> float | None:
    return row.get("env_steps_per_s")


def _fastest(report: Any, peer: str | None = None) -> Row:
    """The best batch. One of ours counts only if its timing took in whole episodes, and so their resets."""
    rows = [
        row for row in _rows(report) if row.get("peer") == peer and (peer or row["episodes_per_env"] >= 1)
    ]
    return max(rows, key=lambda row: row["env_steps_per_s"], default={})


def _ratio(ours: float | None, theirs: float | None) -> float | None:
    return ours / theirs if ours and theirs else None


def _at_least(what: str, goal: float, measured: float | None) -> Verdict:
    return _verdict(f"{what} ≥ {goal}", measured, measured is not None and measured >= goal)


def _at_most(what: str, goal: float, measured: float | None) -> Verdict:
    return _verdict(f"{what} ≤ {goal}", measured, measured is not None and measured <= goal)


def _or_bandwidth(speed_up: Verdict, row: Row) -> Verdict:
    """Nothing can be much faster than a copy of the same bytes."""
    share = _at_least("share of copy bandwidth", 0.7, row.get("copy_bandwidth_share"))
    target, measured = f"{speed_up.target}, or {share.target}", f"{speed_up.measured}, {share.measured}"
    return Verdict(target, measured, share.met or speed_up.met)


def _verdict(target: str, measured: float | None, met: bool) -> Verdict:
    return Verdict(target, "no figure", None) if measured is None else Verdict(target, f"{measured:.4g}", met)
