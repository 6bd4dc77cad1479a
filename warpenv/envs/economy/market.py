"""The market: a continuous double auction for each resource."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat

from warpenv import Size, State
from warpenv.envs.economy.workers import Workers

BID, ASK, NO_ORDER = range(3)
PRICE_MEMORY = 0.995  # what a step leaves of the price history
UNRANKED = -1


class Market(Workers):
    """A worker has `max_num_orders` slots for each resource. An order is for one unit, at a whole price."""

    max_bid_ask: Annotated[Size, Field(le=100)] = 10
    max_num_orders: Annotated[Size, Field(le=100)] = 5
    order_duration: Annotated[int, Field(ge=1, le=10**6)] = 50
    order_labor: NonNegativeFloat = 0.25

    @property
    def num_prices(self) -> int:
        """Prices run from 0 to `max_bid_ask`."""
        return self.max_bid_ask + 1

    def _market_fields(self) -> dict:
        slots = 2, "workers", self.max_num_orders
        return {
            "order_side": State(int, *slots),
            "order_price": State(int, *slots),
            "order_step": State(int, *slots),  # in which it was placed
            "price_history": State(float, 2, self.num_prices),  # a fading count of trades
            "bought": State(int, "workers", 2),
            "sold": State(int, "workers", 2),
        }

    def _reset_market(self) -> None:
        self.order_side[:] = NO_ORDER
        self.order_price[:] = self.order_step[:] = self.price_history[:] = 0
        self.bought[:] = self.sold[:] = 0

    def _mask_orders(self, choices: np.ndarray) -> None:
        """Write the workers' masks for their orders, which go by resource, by side and by price."""
        allowed = choices.reshape(self.num_workers, 2, 2, self.num_prices)
        for worker, resource in np.ndindex(self.num_workers, 2):
            has_slot = (self.order_side[resource, worker] == NO_ORDER).any()
            allowed[worker, resource, BID] = has_slot & (np.arange(self.num_prices) <= self.coin[worker])
            allowed[worker, resource, ASK] = has_slot and self.goods[worker, resource] > 0

    def _place_order(self, worker: int, order: int) -> None:
        resource, side, price = np.unravel_index(order, (2, 2, self.num_prices))
        slot = resource, worker, (self.order_side[resource, worker] == NO_ORDER).argmax()
        self.order_side[slot], self.order_price[slot], self.order_step[slot] = side, price, self.t
        if side == BID:
            self.coin[worker] -= price
            self.escrow[worker] += price
        else:
            self.goods[worker, resource] -= 1
        self.labor[worker] += self.order_labor

    def _trade(self) -> None:
        self.price_history *= PRICE_MEMORY
        for resource in range(2):
            if (self.order_step[resource] == self.t).any():  # older orders have all failed to match before
                self._match(resource)
        for worker in range(self.num_workers):
            for resource, slot in np.ndindex(2, self.max_num_orders):
                is_due = self.t - self.order_step[resource, worker, slot] >= self.order_duration
                if is_due and self.order_side[resource, worker, slot] != NO_ORDER:
                    self._expire(resource, worker, slot)

    def _match(self, resource: int) -> None:
        """The best bid takes the best ask of another worker, for as long as any buyer can."""
        side, price = self.order_side[resource], self.order_price[resource]
        # Price goes before age. `argmax` then gives a tie to the lowest worker.
        age, ages = self.t - self.order_step[resource], self.order_duration + 1
        lowest_ask = np.where(side == ASK, price, self.num_prices).min()
        bids = np.where((side == BID) & (price >= lowest_ask), price * ages + age, UNRANKED)
        asks = np.where(side == ASK, (self.max_bid_ask - price) * ages + age, UNRANKED)
        while bids.max() > UNRANKED:
            buyer, bid = divmod(int(bids.argmax()), self.max_num_orders)
            on_offer = np.where(np.arange(self.num_workers)[:, None] == buyer, UNRANKED, asks)
            seller, ask = divmod(int(on_offer.argmax()), self.max_num_orders)
            if on_offer[seller, ask] > UNRANKED and price[buyer, bid] >= price[seller, ask]:
                bids[buyer, bid] = asks[seller, ask] = UNRANKED
                self._settle(resource, buyer, bid, seller, ask)
            else:
                bids[buyer] = UNRANKED

    def _settle(self, resource: int, buyer: int, bid: int, seller: int, ask: int) -> None:
        """The older of the two orders sets the price, or the ask if they are of one age."""
        offered, asked = self.order_price[resource, buyer, bid], self.order_price[resource, seller, ask]
        bid_is_older = self.order_step[resource, buyer, bid] < self.order_step[resource, seller, ask]
        price = offered if bid_is_older else asked
        self.order_side[resource, buyer, bid] = self.order_side[resource, seller, ask] = NO_ORDER
        self.escrow[buyer] -= offered
        self.coin[buyer] += offered - price
        self.coin[seller] += price
        self.goods[buyer, resource] += 1
        self.price_history[resource, price] += 1
        self.bought[buyer, resource] += 1
        self.sold[seller, resource] += 1
        self.metrics.trades += 1

    def _expire(self, resource: int, worker: int, slot: int) -> None:
        if self.order_side[resource, worker, slot] == BID:
            self.coin[worker] += self.order_price[resource, worker, slot]
            self.escrow[worker] -= self.order_price[resource, worker, slot]
        else:
            self.goods[worker, resource] += 1
        self.order_side[resource, worker, slot] = NO_ORDER

    def _order_counts(self) -> np.ndarray:
        """(sides, workers, resources, prices): how many orders are open. Empty slots are a third side."""
        counts = np.zeros((3, self.num_workers, 2, self.num_prices), int)
        for resource, worker, slot in np.ndindex(2, self.num_workers, self.max_num_orders):
            order = resource, worker, slot
            counts[self.order_side[order], worker, resource, self.order_price[order]] += 1
        return counts

    def _market_rates(self) -> np.ndarray:
        """Each resource's mean price over its history."""
        turnover = (self.price_history * np.arange(self.num_prices)).sum(axis=1)
        return turnover / np.maximum(self.price_history.sum(axis=1), 0.001)
