"""Fixed policies to compare with: constant levels, and the levels and payments of the record."""

import datetime as dt
from functools import partial
from typing import NoReturn

import numpy as np
import torch

from warpenv import Simulator, Step
from warpenv.envs.covid.calibration import Calibration
from warpenv.envs.covid.record import Record
from warpenv.errors import option
from warpenv.policies import FixedPolicy, PolicyFunction, constant_policy

RECORDED = "recorded"
DAILY_DECISIONS = {"action_cooldown_period": 1, "subsidy_interval": 1}  # the record keeps to neither
PAYMENT_DAYS = 90  # over which a lump sum is spread
REPLAY_SUBSIDY_LEVELS = 1000  # so that rounding to a level moves no payment by more than 0.05% of the largest


def fixed_policies(fit: Calibration, episode_length: int, record: Record | None) -> dict[str, FixedPolicy]:
    """`level-1` to `level-10`, and `recorded`, which raises ValueError when it is built without a record."""
    policies = {
        f"level-{level}": FixedPolicy(partial(constant_policy, actions={"states": level}))
        for level in range(1, fit.num_levels + 1)
    }
    if record is None:
        return policies | {RECORDED: FixedPolicy(_needs_data)}
    return policies | {RECORDED: _recorded(record, fit.start_date, episode_length)}


def schedule_policy(
    sim: Simulator, levels: np.ndarray, subsidy_levels: np.ndarray | None = None
) -> PolicyFunction:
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


def _recorded(record: Record, start: dt.date, episode_length: int) -> FixedPolicy:
    days = min(episode_length, record.days_after(start))
    spread_payments = np.convolve(record.payments, np.full(PAYMENT_DAYS, 1 / PAYMENT_DAYS))
    daily = spread_payments[record.row(start) :][:days]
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
        f"the policy {RECORDED!r} needs the record: give {option('data=', '--data')} a folder of the data "
        "files, or the wheel from `pip download --no-deps ai-economist`"
    )
