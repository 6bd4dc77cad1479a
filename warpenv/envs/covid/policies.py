"""Fixed policies to compare with: constant levels, and the levels and payments of the record."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import torch

from warpenv import Simulator, Step
from warpenv.envs.covid.record import Record, is_data_source, read_record
from warpenv.policies import FixedPolicy, Policy, constant_policy

if TYPE_CHECKING:
    from warpenv.envs.covid.environment import Covid

RECORDED = "recorded"
DAILY_DECISIONS = {"action_cooldown_period": 1, "subsidy_interval": 1}  # the record keeps to neither
PAYMENT_DAYS = 90  # over which a lump sum is spread
REPLAY_SUBSIDY_LEVELS = 1000  # so that rounding to a level moves no payment by more than 0.05% of the largest


def fixed_policies(env: "Covid", data: Path | None) -> dict[str, FixedPolicy]:
    record = find_record(env, data)
    constant = {
        f"level-{level}": FixedPolicy(partial(constant_policy, actions={"states": level}))
        for level in range(1, env.fit.num_levels + 1)
    }
    return {**constant, RECORDED: FixedPolicy(_needs_data) if record is None else _recorded(env, record)}


def find_record(env: "Covid", data: Path | None) -> Record | None:
    """The record in `data`, or else in the data files that the environment is calibrated from."""
    if data is None and env.calibration is not None and is_data_source(env.calibration):
        data = env.calibration
    record = None if data is None else read_record(data)
    if record is not None and record.state_names != env.fit.state_names:
        raise ValueError(f"the record in {data} is not of the same states as the calibration")
    return record


def schedule_policy(sim: Simulator, levels: np.ndarray, subsidy_levels: np.ndarray | None = None) -> Policy:
    """Step t plays row t - 1 of `levels` (days, 1 or envs, states), and of `subsidy_levels` (days,)."""
    days, clock = len(levels), sim.data["t"]
    subsidy_levels = np.zeros(days) if subsidy_levels is None else subsidy_levels
    states = torch.tensor(levels, dtype=torch.int32, device=sim.device).expand(-1, sim.num_envs, -1)
    planner = torch.tensor(subsidy_levels[:, None], dtype=torch.int32, device=sim.device)
    replicas = torch.arange(sim.num_envs, device=sim.device)

    def play(step: Step) -> dict[str, torch.Tensor]:
        day = clock.clamp(max=days - 1)
        return {"states": states[day, replicas], "planner": planner[day]}

    return play


def _recorded(env: "Covid", record: Record) -> FixedPolicy:
    start = env.fit.start_date
    days = min(env.episode_length, record.days_after(start))
    daily = np.convolve(record.payments, np.full(PAYMENT_DAYS, 1 / PAYMENT_DAYS))[record.row(start) :][:days]
    annual = daily.clip(0) * 365 / record.population.sum()  # dollars a person
    most = max(float(annual.max()), 1.0)
    return FixedPolicy(
        partial(
            schedule_policy,
            levels=record.levels_played(start, days)[:, None],
            subsidy_levels=np.rint(annual / most * REPLAY_SUBSIDY_LEVELS),
        ),
        {
            **DAILY_DECISIONS,
            "episode_length": days,
            "num_subsidy_levels": REPLAY_SUBSIDY_LEVELS,
            "max_annual_subsidy_per_person": most,
        },
    )


def _needs_data(sim: Simulator) -> NoReturn:
    raise ValueError(
        f"the policy {RECORDED!r} needs the record: give --data, a folder of the data files "
        "or the wheel from `pip download --no-deps ai-economist`"
    )
