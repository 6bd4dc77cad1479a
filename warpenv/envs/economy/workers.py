"""What workers own and how skilled they are, which the world, the market and the taxes all build on."""

from functools import cache
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from warpenv import Constant, Environment, Size, State

# A worker's choices. The orders go by resource, side and price, and the four moves come last.
IDLE, BUILD, FIRST_ORDER = range(3)
BUILD_SKILL_SHAPE, GATHER_SKILL_SHAPE = 4, 3  # of their Pareto distributions


@cache
def pay_by_rank(num_workers: int, highest: int) -> np.ndarray:
    """(num_workers,) multiples of the base payment: the mean of the lowest of that many skills, and so on.

    The benchmark defines them by this very sample, so they are its figures to the last bit.
    """
    skills = np.random.RandomState(1).pareto(BUILD_SKILL_SHAPE, (100_000, num_workers))
    return np.sort(np.minimum(1 + (highest - 1) * skills, highest)).mean(axis=0)


class Workers(Environment):
    """The workers' coin, goods, labor and skills. Coin has 64 bits, since rewards are its small changes."""

    num_workers: Annotated[Size, Field(ge=2, le=16)] = 4
    starting_agent_coin: NonNegativeFloat = 0.0
    payment: PositiveInt = 10
    payment_max_skill_multiplier: PositiveInt = 3

    def _worker_fields(self) -> dict:
        multiples = pay_by_rank(self.num_workers, self.payment_max_skill_multiplier)
        return {
            "starting_agent_coin": Constant(np.float64, value=self.starting_agent_coin),
            "ranked_payments": Constant(np.float64, value=multiples * self.payment),
            "coin": State(np.float64, "workers"),  # in hand
            "escrow": State(int, "workers"),  # coin that is set aside for open bids
            "goods": State(int, "workers", 2),  # in hand, so without those that are on offer
            "labor": State(np.float64, "workers"),
            "build_payment": State(np.float64, "workers"),
            "build_skill": State(float, "workers"),  # it is observed, and has no other effect
            "bonus_gather_prob": State(float, "workers"),
        }

    def _reset_workers(self, ranks: np.ndarray) -> None:
        self.coin[:] = self.starting_agent_coin
        self.escrow[:] = self.goods[:] = self.labor[:] = 0
        self.build_payment = self.ranked_payments[ranks]
        self.build_skill = self._pareto_draws(BUILD_SKILL_SHAPE)
        self.bonus_gather_prob = np.minimum(self._pareto_draws(GATHER_SKILL_SHAPE) / 2, 1)

    def _pareto_draws(self, shape: int) -> np.ndarray:
        return (1 - self.random.uniform(size=self.num_workers)) ** (-1 / shape) - 1

    @property
    def wealth(self) -> np.ndarray:
        """In the rules, each worker's coin in hand and in escrow."""
        return self.coin + self.escrow
