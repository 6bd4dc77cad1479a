"""Training side by side with another checkout of warpenv, and with another library's PPO."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import warpenv
from warpenv.evaluation import evaluate
from warpenv.train.runs.checkpoint import FILE_NAME, Checkpoint
from warpenv.train.runs.playback import environment_of
from warpenv.train.runs.players import load_policy
from warpenv.train.selfplay import win_rates

Row = dict[str, Any]

THIS_CHECKOUT = Path(warpenv.__file__).parent.parent
WANTED_SPEED_UP = 2
EPISODES, EVALUATION_SEED = 1024, 1000
MOST_AGENTS = 4096  # in one evaluation, which has fewer episodes of a crowded environment


class Score(NamedTuple):
    """A mean over episodes, and its standard error."""

    mean: float
    error: float


class Run(NamedTuple):
    """One `warpenv train` with an empty kernel cache."""

    seconds: float  # from the start of Python until the trained policies are saved
    command_seconds: float  # until the curves and the report are written too
    settings: dict[str, Any]  # of the environment
    scores: dict[str, Score]


def against_checkout(
    checkout: Path, names: Iterable[str], seeds: Sequence[int], device: str, runs: Path | None = None
) -> Iterator[Row]:
    """Train each shipped config with both checkouts in turn, and judge the speed-up and the scores.

    A score is reached if ours is at most two standard errors of the evaluation below theirs, with both
    averaged over the seeds. Our runs are kept in the folder `runs`, if one is given.
    Raises ValueError if `checkout` holds no warpenv, or if a run fails.
    """
    if not (checkout / "warpenv" / "__main__.py").is_file():
        raise ValueError(f"{checkout} is not a checkout of warpenv")
    for name in names:
        ours, theirs = [], []
        for seed in seeds:
            theirs.append(train_with(checkout, name, seed, device))
            ours.append(train_with(THIS_CHECKOUT, name, seed, device, runs and runs / f"{name}-{seed}"))
        yield {"case": f"time to the same return: {name}", "seeds": list(seeds)} | verdict(ours, theirs)


def verdict(ours: Sequence[Run], theirs: Sequence[Run]) -> Row:
    """Both sides' figures, and whether the target is met. Scores under other settings are not comparable."""
    our_scores, their_scores = _mean_scores(ours), _mean_scores(theirs)
    row: Row = {"same_environment": ours[0].settings == theirs[0].settings}
    for side, runs, scores in ("our", ours, our_scores), ("their", theirs, their_scores):
        row[f"{side}_seconds"] = statistics.fmean(run.seconds for run in runs)
        row[f"{side}_command_seconds"] = statistics.fmean(run.command_seconds for run in runs)
        row[f"{side}_scores"] = {key: score.mean for key, score in scores.items()}
    row["speed_up"] = row["their_seconds"] / row["our_seconds"]
    row["not_reached"] = [
        key
        for key, wanted in their_scores.items()
        if key not in our_scores
        or our_scores[key].mean < wanted.mean - 2 * np.hypot(wanted.error, our_scores[key].error)
    ]
    met = row["same_environment"] and not row["not_reached"] and row["speed_up"] >= WANTED_SPEED_UP
    return row | {"target_met": bool(met)}


def _mean_scores(runs: Sequence[Run]) -> dict[str, Score]:
    # Every seed plays the same episodes, so their errors do not average out.
    return {key: Score(*np.mean([run.scores[key] for run in runs], 0).tolist()) for key in runs[0].scores}


def train_with(checkout: Path, name: str, seed: int, device: str, kept_in: Path | None = None) -> Run:
    """Run that checkout's command in a process of its own, then score its checkpoint with this checkout."""
    with tempfile.TemporaryDirectory(prefix="warpenv-") as folder:
        out = kept_in.resolve() if kept_in else Path(folder, "run")
        caches = {"WARPENV_CACHE_DIR": f"{folder}/kernels", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        variables = {**os.environ, **caches, "PYTHONPATH": str(checkout.resolve())}
        command = ["-m", "warpenv", "train", name, "--seed", str(seed), "--device", device, "--out", str(out)]
        start = time.time()
        _output_of([sys.executable, *command], variables, folder)
        ended, saved = time.time(), (out / FILE_NAME).stat().st_mtime
        checkpoint = Checkpoint.load(out)
    settings = environment_of(checkpoint).model_dump()
    return Run(saved - start, ended - start, settings, scores_of(checkpoint, device))


def scores_of(checkpoint: Checkpoint, device: str) -> dict[str, Score]:
    """Each trained group's return against random others, or after self-play its win rates."""
    env, config = environment_of(checkpoint), checkpoint.header.config
    episodes = min(EPISODES, max(2, MOST_AGENTS // env.full_spec().num_agents))
    scores = {}
    with warpenv.make(env, episodes, device, stack=config.stack) as sim:
        for group in checkpoint.header.policies:
            policy = load_policy(sim, group, checkpoint)
            if config.self_play is None:
                returns = returns_among_random_players(sim, policy)
                scores[group] = Score(float(returns.mean()), float(returns.std(ddof=1)) / episodes**0.5)
                continue
            rates = win_rates(env, policy, config.self_play.against, episodes, EVALUATION_SEED, config.stack)
            for name in config.self_play.against:
                rate = rates[f"win_rate/{name}"]
                scores[f"win_rate/{name}"] = Score(rate, (rate * (1 - rate) / episodes) ** 0.5)
    return scores


def returns_among_random_players(sim: warpenv.Simulator, policy: Any) -> np.ndarray:
    """The mean return of the policy's agents in each replica, (envs,), while other groups play at random."""

    def play(step: warpenv.Step) -> dict[str, Any]:
        return sim.sample_actions() | {policy.name: policy.play(step)}

    return evaluate(sim, play, EVALUATION_SEED, ()).returns[policy.name].mean(1)


def peer_throughput(python: str, script: Path, num_envs: int, work: Row, seconds: float) -> float:
    """The steps a second of a JAX PPO script that takes its work from the environment, and prints JSON.

    Raises ValueError if it fails.
    """
    names = {
        "STEPS": "rollout_length",
        "EPOCHS": "epochs",
        "MINIBATCHES": "minibatches",
        "LR": "learning_rate",
    }
    variables = os.environ | {variable: str(work[setting]) for variable, setting in names.items()}
    printed = _output_of([python, str(script), "CartPole-v1", str(num_envs), str(seconds)], variables)
    return json.loads(printed.splitlines()[-1])["agent_steps_per_s"]


def _output_of(command: Sequence[str], variables: dict[str, str], folder: str | None = None) -> str:
    done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout
