"""The GPU's speed targets, judged from the results of gpu_checks.py."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from warpenv.bench.peers import TASKS

Results = Mapping[str, Any]  # each job's JSON output by its name; None where it failed
Row = Mapping[str, Any]

CLASSIC, MPE = tuple(TASKS["gymnax"]), tuple(TASKS["jaxmarl"])
HOST_TIMED = ("covid", "cartpole")
TRAIN_BATCHES = (65536, 262144)
WARPDRIVE_TAG = 2.9e6  # steps a second in WarpDrive's paper, with 2,000 replicas of 1,000 agents
# The least speed of each of the schema suite's features, as a share of its baseline's.
SCHEMA_SHARES = {"writer": 0.91, "stack=4": 0.5, "textures": 0.5, "flat encoder": 0.91}


class Verdict(NamedTuple):
    target: str
    measured: str
    met: bool | None  # None where a figure is missing


def judge(results: Results) -> Iterator[Verdict]:
    """The targets whose jobs were run."""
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
        times = _at_least("gridworld: times WarpDrive's paper", 10, _ratio(_rate(best), WARPDRIVE_TAG))
        share = _at_least("share of copy bandwidth", 0.7, best.get("copy_bandwidth_share"))
        yield Verdict(
            f"{times.target}, or {share.target}",
            f"{times.measured}, {share.measured}",
            times.met or share.met,
        )
    for name in (name for name in HOST_TIMED if f"{name} host time" in results):
        taken = max((row["host_us_per_call"] for row in _rows(results[f"{name} host time"])), default=None)
        yield _verdict(f"{name}: host µs of step(out=) ≤ 10", taken, taken is not None and taken <= 10)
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


def _verdict(target: str, measured: float | None, met: bool) -> Verdict:
    return Verdict(target, "no figure", None) if measured is None else Verdict(target, f"{measured:.4g}", met)
