"""Playing one episode in every replica under a policy, and keeping the results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.policies import PolicyFunction, find_policy
from warpenv.recording import Recorder, Recording
from warpenv.report import CSV, JSON, REPORT_FILES, Report, Row, cell
from warpenv.runtime.cores import share_cores
from warpenv.runtime.random_stream import RandomStream
from warpenv.runtime.seeding import Seed
from warpenv.seats import are_competitive, returns_by_seat, winners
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

    @staticmethod
    def compare(env: Environment, runs: "Mapping[str, Evaluation]") -> Report:
        """The default report: for each policy, means over episodes of returns, the length and the metrics.

        A return is a group's, per agent, and `_sd` is its spread. A column whose name is already taken gets
        the prefix `metric_`, or `group_` for a return. A constant-sum game also gets `seat_columns`.
        """
        rows = [run._row(policy) for policy, run in runs.items()]
        if are_competitive([run.returns for run in runs.values()]):
            by_seat = seat_columns(runs, win_rates=True)
            rows = [row | by_seat[row["policy"]] for row in rows]
        return Report(env, rows, rows)

    def part(self, replicas: slice) -> "Evaluation":
        """The episodes of those replicas. The recording stays whole."""
        return replace(
            self,
            returns={group: returns[replicas] for group, returns in self.returns.items()},
            lengths=self.lengths[replicas],
            metrics={name: totals[replicas] for name, totals in self.metrics.items()},
        )

    def _row(self, policy: str) -> Row:
        row: Row = {"policy": policy, "episodes": len(self.lengths)}
        for group, returns in self.returns.items():
            episodes = returns.mean(1, dtype=float)
            _add_column(row, f"return_{group}", episodes.mean(), prefix="group_")
            _add_column(row, f"return_{group}_sd", episodes.std(), prefix="group_")
        row["length"] = cell(self.lengths.mean(dtype=float))
        for name, totals in self.metrics.items():
            _add_column(row, name, totals.mean(dtype=float), prefix="metric_")
        return row


def seat_columns(runs: Mapping[str, Evaluation], win_rates: bool) -> dict[str, Row]:
    """For each policy, the mean return of each seat, and its share of wins beside the share of ties."""
    columns = {}
    for policy, seats in zip(runs, returns_by_seat([run.returns for run in runs.values()]), strict=True):
        row: Row = {f"return_{seat}": cell(returns.mean()) for seat, returns in seats.items() if "." in seat}
        if win_rates and len(seats) > 1:
            won = winners(np.stack(list(seats.values()), -1))
            row |= {f"win_rate_{seat}": cell(each.mean()) for seat, each in zip(seats, won.T, strict=True)}
            row["tie_rate"] = cell((~won.any(1)).mean())
        columns[policy] = row
    return columns


def report_files_of(env: Environment) -> tuple[str, ...]:
    """The names of the files that a report on `env` may write. The default report has no figure."""
    return (JSON, CSV) if type(env).report is Environment.report else REPORT_FILES


def _add_column(row: Row, name: str, value: float | np.floating, prefix: str) -> None:
    while name in row:
        name = prefix + name
    row[name] = cell(value)


@torch.no_grad()
def evaluate(
    sim: Simulator,
    policy: PolicyFunction,
    seed: Seed = 0,
    record: Iterable[str] | None = None,
    replicas: Sequence[int] | None = None,
) -> Evaluation:
    """Reset `sim` and play the first episode of every replica, so that short ones count no more than long.

    `seed` fixes the episodes, and whatever the policy draws from torch's default generator. With None, both
    go on from where they are. `record` names what to record (by default, what the environment's report needs)
    in `replicas` (by default, all). Any `warm_up_episodes` of the environment come first, and do not count.

    Raises ValueError for an illegal action, for an episode that does not end, and for recording under
    `autoreset="same_step"`.
    """
    names = sim.env.report_fields if record is None else record
    if names and sim.autoreset == "same_step":
        raise ValueError(
            "a same-step reset overwrites an episode's last state before it can be recorded: "
            "make the simulator with autoreset='next_step', or pass record=()"
        )
    recorder = Recorder(sim, names, replicas)
    step = sim.reset(seed=seed)
    with seeded_draws(seed, sim.device):
        totals = _play_first_episodes(sim, policy, warm_up(sim, policy, step), recorder)

    arrays = (total.cpu().numpy() for total in totals)
    lengths = next(arrays)
    return Evaluation(
        env=sim.env,
        lengths=lengths,
        returns={name: next(arrays) for name in sim.groups},
        metrics={name: next(arrays) for name in sim.spec.metrics},
        recording=recorder.recording().ended_at(lengths),
    )


def warm_up(sim: Simulator, policy: PolicyFunction, step: Step) -> Step:
    """Play any `warm_up_episodes` from the `step` of a reset, and return the start of the one that counts."""
    for _ in range(sim.env.warm_up_episodes()):
        _play_first_episodes(sim, policy, step, Recorder(sim, ()))
        step = sim.reset()
    return step


def try_out(env: Environment, name: str, device: str | torch.device, **options: Any) -> None:
    """Raise ValueError now if the fixed policy `name` cannot play `env`. `options` are those of `make`."""
    policy = find_policy(env, name)
    with registry.make(env, 1, device, "next_step", **{**options, **policy.settings}) as sim:
        try:
            policy.build(sim)
        except ValueError as error:
            raise ValueError(f"the policy {name!r} cannot play: {error}") from error


@contextmanager
def seeded_draws(seed: Any, device: torch.device) -> Iterator[None]:
    """Within the block, torch's default generators on the CPU and on `device` follow from `seed`.

    `seed` is anything that `Simulator.reset` takes. None leaves the generators alone.
    """
    with ExitStack() as stack:
        if seed is not None:
            seed = seed.tolist() if isinstance(seed, torch.Tensor | np.ndarray) else seed
            if isinstance(seed, Sequence):  # one for each replica, or None
                seed = np.random.SeedSequence([each or 0 for each in seed]).generate_state(1).item()
            for place in {torch.device("cpu"), device}:
                stack.enter_context(RandomStream(int(seed), place).active())
        yield


def _play_first_episodes(
    sim: Simulator, policy: PolicyFunction, step: Step, recorder: Recorder
) -> list[torch.Tensor]:
    """The `_totals` of each replica's first episode, starting from the `step` of a reset."""
    recorder.capture(step)
    playing = torch.ones_like(step.terminated)
    totals = [torch.zeros_like(total) for total in _totals(sim, step)]
    limit = sim.env.max_episode_steps or MAX_STEPS
    for t in range(1, limit + 1):
        share_cores()
        actions = policy(step)
        step = sim.step(actions)
        recorder.capture(step, actions)
        _refuse_illegal(step, playing, t)
        ended = step.terminated | step.truncated
        if not ended.any():
            continue
        first_end = ended & playing
        for kept, total in zip(totals, _totals(sim, step), strict=True):
            kept[first_end] = total[first_end]
        playing &= ~ended
        if not playing.any():
            break
        if sim.autoreset == "disabled":
            step = sim.reset(mask=ended)
    sim.check_errors()
    if playing.any():
        raise ValueError(f"an episode has not ended after {limit:,} steps: set max_episode_steps")
    return totals


def _totals(sim: Simulator, step: Step) -> list[torch.Tensor]:
    returns = [step.episode["return"][name] for name in sim.groups]
    return [step.episode["length"], *returns, *(step.episode[name] for name in sim.spec.metrics)]


def _refuse_illegal(step: Step, playing: torch.Tensor, t: int) -> None:
    for group, illegal in step.illegal.items():
        if illegal.any() and len(found := (illegal & playing[:, None]).nonzero()):
            replica, agent = found[0].tolist()
            who = f"group {group!r}, replica {replica}, agent {agent}"
            raise ValueError(f"the policy took an illegal action at step {t}: {who}")
