"""Playing one episode in every replica under a policy, and keeping the results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from warpenv.declare.environment import Environment
from warpenv.policies import Policy
from warpenv.recording import Recorder, Recording
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step

MAX_STEPS = 100_000  # of an episode, where the environment sets no `max_episode_steps`


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One whole episode of each replica."""

    env: Environment
    returns: dict[str, np.ndarray]  # by group: (envs, agents)
    lengths: np.ndarray  # (envs,)
    metrics: dict[str, np.ndarray]  # (envs,)
    recording: Recording  # row t is the state after step t; a replica that has ended keeps its last state


@torch.no_grad()
def evaluate(
    sim: Simulator,
    policy: Policy,
    seed: int | None = 0,
    record: Iterable[str] | None = None,
    replicas: Sequence[int] | None = None,
) -> Evaluation:
    """Reset `sim` and play the first episode of every replica, so that short ones count no more than long.

    `record` names what to record (by default, what the environment's report needs) in `replicas` (by
    default, all). An illegal action is a ValueError.
    """
    names = sim.env.report_fields if record is None else record
    if names and sim.autoreset == "same_step":
        raise ValueError(
            "a same-step reset overwrites an episode's last state before it can be recorded: "
            "make the simulator with autoreset='next_step', or pass record=()"
        )
    recorder = Recorder(sim, names, replicas)
    step = sim.reset(seed=seed)
    recorder.capture(step)
    playing = torch.ones_like(step.terminated)
    totals = [torch.zeros_like(total) for total in _totals(sim, step)]
    limit = sim.env.max_episode_steps or MAX_STEPS
    for t in range(1, limit + 1):
        step = sim.step(policy(step))
        recorder.capture(step)
        _refuse_illegal(step, playing, t)
        ended = step.terminated | step.truncated
        if not ended.any():
            continue
        first = ended & playing
        for kept, total in zip(totals, _totals(sim, step), strict=True):
            kept[first] = total[first]
        playing &= ~ended
        if not playing.any():
            break
        if sim.autoreset == "disabled":
            step = sim.reset(mask=ended)
    sim.check_errors()
    if playing.any():
        raise ValueError(f"an episode has not ended after {limit:,} steps: set max_episode_steps")

    arrays = (total.cpu().numpy() for total in totals)
    lengths = next(arrays)
    return Evaluation(
        env=sim.env,
        lengths=lengths,
        returns={name: next(arrays) for name in sim.groups},
        metrics={name: next(arrays) for name in sim.spec.metrics},
        recording=recorder.recording().ended_at(lengths),
    )


def _totals(sim: Simulator, step: Step) -> list[torch.Tensor]:
    returns = [step.episode["return"][name] for name in sim.groups]
    return [step.episode["length"], *returns, *(step.episode[name] for name in sim.spec.metrics)]


def _refuse_illegal(step: Step, playing: torch.Tensor, t: int) -> None:
    for group, illegal in step.illegal.items():
        if illegal.any() and len(found := (illegal & playing[:, None]).nonzero()):
            replica, agent = found[0].tolist()
            who = f"group {group!r}, replica {replica}, agent {agent}"
            raise ValueError(f"the policy took an illegal action at step {t}: {who}")
