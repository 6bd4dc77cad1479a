"""Gather-Trade-Build (Zheng et al., 2020), as `ai-economist` 1.7.1 plays it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from warpenv import Group, Spec, parallel
from warpenv.envs.economy import saez
from warpenv.envs.economy.market import ASK, BID, Market
from warpenv.envs.economy.render import draw_economy
from warpenv.envs.economy.taxes import Taxes
from warpenv.envs.economy.welfare import equality, favouring_the_poor, isoelastic
from warpenv.envs.economy.workers import BUILD, FIRST_ORDER
from warpenv.envs.economy.world import Landscape
from warpenv.schema import And, Array, Continuous, Discrete

if TYPE_CHECKING:
    from warpenv.evaluation import Evaluation
    from warpenv.policies import FixedPolicy
    from warpenv.report import Report

STOCK_SCALE = 100  # coin, goods and counts of trades are seen in hundreds
WARP = 32


class Economy(Taxes, Market, Landscape):
    """The group `workers` gathers, trades and builds for coin, and the `planner` taxes their incomes."""

    render_fps: ClassVar[int] = 25
    report_fields: ClassVar[tuple[str, ...]] = (
        *("build_payment", "gathered", "bought", "sold", "built"),
        *("coin", "escrow", "tax_paid", "rates", "rate_limit"),
    )

    episode_length: PositiveInt = 1000
    isoelastic_eta: Annotated[float, Field(ge=0, le=0.999)] = 0.23
    energy_cost: NonNegativeFloat = 0.21
    planner_reward_type: Literal[
        "coin_eq_times_productivity", "inv_income_weighted_coin_endowments", "inv_income_weighted_utility"
    ] = "coin_eq_times_productivity"
    mixing_weight_gini_vs_coin: Annotated[float, Field(ge=0, le=1)] = 0.0

    @property
    def first_move(self) -> int:
        """A worker's choice to go left. Right, up and down follow it."""
        return FIRST_ORDER + 2 * 2 * self.num_prices

    def declare(self) -> Spec:
        worker_sees, planner_sees = self._vector_schemas()
        rate_choices = [1 + len(self.rate_choices)] * len(self.bracket_cutoffs)
        workers = Group(
            self.num_workers,
            {**self._view_schemas(), "flat": worker_sees},
            Discrete(self.first_move + 4),
            masked=True,
            shaped=True,
        )
        return Spec(
            groups={
                "workers": workers,
                "planner": Group(1, planner_sees, Discrete(*rate_choices), masked=True),
            },
            fields=self._worker_fields() | self._world_fields() | self._market_fields() | self._tax_fields(),
            metrics=["productivity", "equality", "houses", "trades"],
            team_size=WARP,  # a larger team would mostly wait for the moves and the matching
        )

    def _vector_schemas(self) -> tuple[And, And]:
        """A worker's and the planner's. The parts are in the order of the benchmark's sorted keys."""
        number, by_price = Continuous(1), Continuous(2 * self.num_prices)  # stone's prices, and then wood's
        market_rate, price_history = Continuous(2), Continuous(2 * self.num_prices, STOCK_SCALE)
        stock = {"coin": Continuous(1, STOCK_SCALE), "goods": Continuous(2, STOCK_SCALE)}
        tax = {
            "rates": Continuous(len(self.bracket_cutoffs)),
            "is_first_day": number,
            "is_tax_day": number,
            "last_incomes": Continuous(self.num_workers),
        }
        clock = {"tax_phase": number, "time": number}
        worker = (
            {"build_payment": number, "build_skill": number}
            | {"available_asks": by_price, "available_bids": by_price, "market_rate": market_rate}
            | {"my_asks": by_price, "my_bids": by_price, "price_history": price_history}
            | {"bonus_gather_prob": number, **tax, "marginal_rate": number, **clock}
            | {**stock, "column": number, "row": number}
        )
        tax_return = And(
            {"marginal_rate": number, "last_income": number, "last_marginal_rate": number, **stock}
        )
        planner = (
            {"asks": by_price, "bids": by_price, "market_rate": market_rate, "price_history": price_history}
            | {**tax, **clock, **stock}
            | {"workers": Array(tax_return, self.num_workers)}
        )
        return And(worker), And(planner)

    def reset(self) -> None:
        ranks = self.random.permutation(self.num_workers)  # of skill
        self._reset_workers(ranks)
        self._reset_world(ranks)
        self._reset_market()
        self._reset_taxes()

    def step(self) -> bool:
        wealth_before, labor_before = self.wealth, self.labor.copy()
        choices = self.workers.action
        for worker in parallel(range(self.num_workers)):  # each builds on a cell of its own
            if choices[worker] == BUILD:
                self._build(worker)
            elif FIRST_ORDER <= choices[worker] < self.first_move:
                self._place_order(worker, choices[worker] - FIRST_ORDER)
        self._trade()
        for worker in self._turn_order():
            if choices[worker] >= self.first_move:
                self._move(worker, choices[worker] - self.first_move)
        self._gather()
        self._tax()
        self._regrow()
        self._reward(wealth_before, labor_before)

        is_over = self.t >= self.episode_length
        self.finished_episodes += is_over
        return is_over

    def _utility(self, wealth: np.ndarray, labor: np.ndarray) -> np.ndarray:
        return isoelastic(wealth, self.isoelastic_eta) - self.energy_cost * labor

    def _welfare(self, wealth: np.ndarray, utility: np.ndarray) -> float:
        if self.planner_reward_type == "inv_income_weighted_coin_endowments":
            return favouring_the_poor(wealth, wealth)
        if self.planner_reward_type == "inv_income_weighted_utility":
            return favouring_the_poor(utility, wealth)
        inequality = (1 - self.mixing_weight_gini_vs_coin) * (1 - equality(wealth))
        return (1 - inequality) * wealth.mean()

    def _reward(self, wealth_before: np.ndarray, labor_before: np.ndarray) -> None:
        wealth = self.wealth
        utility = self._utility(wealth, self.labor)
        utility_before = self._utility(wealth_before, labor_before)
        self.workers.reward = utility - utility_before
        self.workers.shaped_reward = self.energy_cost * (self.labor - labor_before)  # makes labor free
        self.planner.reward = self._welfare(wealth, utility) - self._welfare(wealth_before, utility_before)
        self.metrics.productivity, self.metrics.equality = wealth.sum(), equality(wealth)
        self.metrics.houses = self.built.sum()

    def observe(self) -> None:
        self._show_views()
        workers, planner = self.workers.obs.flat, self.planner[0].obs
        self._show_public_figures(workers, planner)
        planner.coin = planner.goods = 0  # it owns nothing, but the benchmark shows it

        own = self._order_counts().reshape(3, self.num_workers, -1)
        asks, bids = own[ASK].sum(axis=0), own[BID].sum(axis=0)
        planner.asks, planner.bids = asks, bids
        workers.available_asks = asks - own[ASK]
        workers.available_bids = bids - own[BID]
        workers.my_asks, workers.my_bids = own[ASK], own[BID]

        rows, columns = self.terrain.shape
        for worker in self.workers:
            i, obs, tax_return = worker.index, worker.obs.flat, planner.workers[worker.index]
            obs.build_payment, obs.build_skill = self.build_payment[i] / self.payment, self.build_skill[i]
            obs.bonus_gather_prob = self.bonus_gather_prob[i]
            obs.row, obs.column = self.row[i] / rows, self.column[i] / columns
            obs.coin = tax_return.coin = self.coin[i]
            obs.goods = tax_return.goods = self.goods[i]
            income = self.coin[i] + self.escrow[i] - self.taxed_wealth[i]
            obs.marginal_rate = tax_return.marginal_rate = self._marginal_rate(income)
            tax_return.last_income = self.last_income[i] / self.period
            tax_return.last_marginal_rate = self.last_marginal_rate[i]
            worker.mask[BUILD] = self._can_build(i)
        for i, direction in np.ndindex(self.num_workers, 4):
            self.workers.mask[i, self.first_move + direction] = self._can_move(i, direction)
        self._mask_orders(self.workers.mask[:, FIRST_ORDER : self.first_move])
        self._mask_rates()

    def _show_public_figures(self, *observers: Any) -> None:
        day = self.t % self.period + 1  # of the coming step
        market_rates, last_incomes = self._market_rates(), np.sort(self.last_income) / self.period
        for obs in observers:
            obs.market_rate, obs.price_history = market_rates, self.price_history.ravel()
            obs.rates, obs.last_incomes = self.rates, last_incomes
            obs.is_first_day, obs.is_tax_day = day == 1, day == self.period
            obs.tax_phase, obs.time = day / self.period, self.t / self.episode_length

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        return draw_economy(data, self.view_range)

    def warm_up_episodes(self) -> int:
        """Saez's rates are random until it has its sample of incomes, which takes this many episodes."""
        periods = min(self.episode_length, self.max_episode_steps or self.episode_length) // self.period
        if self.tax_model != "saez" or periods == 0:
            return 0
        return math.ceil(saez.SAMPLES / (periods * self.num_workers))

    # These import their modules when called, so that making a simulator never waits for them.
    def fixed_policies(self, data: Path | None = None) -> Mapping[str, "FixedPolicy"]:
        from warpenv.envs.economy.policies import fixed_policies

        return fixed_policies()

    def report(self, runs: Mapping[str, "Evaluation"], data: Path | None = None) -> "Report":
        from warpenv.envs.economy.report import build_report

        if data is not None or not runs:
            return super().report(runs, data)  # which refuses both
        return build_report(self, runs)
