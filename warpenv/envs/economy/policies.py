"""Fixed policies to compare with: scripted workers, and the fixed tax schedules."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from warpenv import Simulator, Step
from warpenv.envs.economy.layouts import ON_MAP, STONE, WATER, WOOD
from warpenv.envs.economy.market import ASK, BID
from warpenv.envs.economy.workers import BUILD, FIRST_ORDER, IDLE
from warpenv.envs.economy.world import STEP_COLUMN, STEP_ROW
from warpenv.policies import FixedPolicy, PolicyFunction

SCHEDULES = "free-market", "us-federal", "saez"
DETOUR_CHANCE = 0.1  # of a random move, which gets a worker round the houses that its map lacks
FAR = 1e6  # steps, to a source that cannot be reached or is not wanted


def fixed_policies() -> dict[str, FixedPolicy]:
    """`scripted`, which leaves the taxes as they are set, and the same workers under each fixed schedule."""
    policies = {"scripted": FixedPolicy(scripted_policy)}
    for name in SCHEDULES:
        settings = {"tax_model": name, "tax_annealing_schedule": None, "fixed_bracket_rates": None}
        if name != "saez":
            settings["saez_fixed_elas"] = None
        policies[name] = FixedPolicy(scripted_policy, settings)
    return policies


def scripted_policy(sim: Simulator) -> PolicyFunction:
    """The best-paid worker buys and builds, and the others gather and sell. The planner keeps its rates.

    All of them trade at half the highest price. They read the state, and take no notice of taxes.
    """
    env: Any = sim.env
    data, margin, price = dict(sim.data), env.view_range, env.max_bid_ask // 2
    source_rows, source_columns, flags = torch.tensor(env.sources, device=sim.device)
    distances = torch.tensor(_steps_to_sources(env), dtype=torch.float32, device=sim.device)
    step_row, step_column = torch.tensor([STEP_ROW, STEP_COLUMN], device=sim.device)
    replicas = torch.arange(sim.num_envs, device=sim.device)[:, None, None]
    resource_of = (flags == WOOD).long()
    keep_rates = torch.zeros(sim.num_envs, 1, len(env.bracket_cutoffs), dtype=torch.int64, device=sim.device)

    def best_move(wanted: Tensor, seeks_site: Tensor, allowed: Tensor) -> Tensor:
        """Towards the nearest resource of a `wanted` kind, or else onto bare ground: (envs, workers)."""
        rows = data["row"][..., None] + margin + step_row  # (envs, workers, directions)
        columns = data["column"][..., None] + margin + step_column
        is_stocked = data["cells"][:, source_rows + margin, source_columns + margin] & (STONE | WOOD) > 0
        is_target = is_stocked[:, None] & wanted[..., resource_of]  # (envs, workers, sources)
        to_goods = distances[rows, columns].where(is_target[:, :, None], FAR).amin(-1)
        cost = to_goods.where(~seeks_site[..., None], data["cells"][replicas, rows, columns] != ON_MAP)
        cost *= torch.rand_like(cost[..., :1]) >= DETOUR_CHANCE
        cost, direction = (cost + torch.rand_like(cost) / 2).where(allowed, FAR).min(-1)
        return (env.first_move + direction).where(cost < FAR, IDLE)

    def play(step: Step) -> dict[str, Tensor]:
        allowed, has = step.action_mask["workers"], data["goods"] > 0
        is_builder = data["build_payment"] == data["build_payment"].amax(1, keepdim=True)
        wanted = ~has | ~is_builder[..., None]
        choice = best_move(wanted, is_builder & has.all(-1), allowed[..., env.first_move :])
        for resource in range(2):
            side = torch.where(is_builder, BID, ASK)
            order = FIRST_ORDER + (2 * resource + side) * env.num_prices + price
            needs_more = ~has[..., resource] & (data["order_side"][:, resource] != BID).all(-1)
            places = allowed.gather(-1, order[..., None])[..., 0] & (needs_more | ~is_builder)
            choice = order.where(places, choice)
        return {"workers": choice.masked_fill(is_builder & allowed[..., BUILD], BUILD), "planner": keep_rates}

    return play


def _steps_to_sources(env: Any) -> np.ndarray:
    """(rows, columns, sources), with the margin: the length of the shortest walk, if there were no houses."""
    cells = np.pad(env.terrain, env.view_range)
    is_land = cells & (ON_MAP | WATER) == ON_MAP
    rows, columns, _ = env.sources
    steps = np.full((*cells.shape, len(rows)), FAR, np.float32)
    steps[rows + env.view_range, columns + env.view_range, np.arange(len(rows))] = 0
    while True:
        beside = np.min([np.roll(steps, way, (0, 1)) for way in zip(STEP_ROW, STEP_COLUMN, strict=True)], 0)
        shorter = is_land[..., None] & (beside + 1 < steps)
        if not shorter.any():
            return steps
        steps[shorter] = beside[shorter] + 1
