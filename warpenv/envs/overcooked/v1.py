"""Overcooked (Carroll et al., 2019), as JaxMARL 0.2.0 plays it: two chefs, and onion soup."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from warpenv import Spec
from warpenv.envs.overcooked.drawings import ONION_SYMBOLS, Cell
from warpenv.envs.overcooked.kitchen import Kitchen
from warpenv.envs.overcooked.layouts import ONION_LAYOUTS
from warpenv.envs.overcooked.things import (
    COOKED,
    COOKING_TIME,
    COUNTER,
    DISH,
    DOWN,
    FIRST_PILE,
    FLOOR,
    LEFT,
    NOTHING,
    PLATE,
    PLATE_PILE,
    POT,
    POT_SIZE,
    RIGHT,
    SERVING,
    UP,
    count_in,
    ingredient,
)
from warpenv.schema import Grid

ONION = ingredient(0)
SOUP = POT_SIZE * ONION + DISH
URGENT_STEPS = 40

# The channels. Those that are left out would be for tomatoes.
CHEFS, DIRECTIONS, NUM_CHANNELS = 0, 2, 26
POTS, EMPTY_COUNTERS, ONION_PILES, PLATE_PILES, SERVING_PLACES = 10, 11, 12, 14, 15
ONIONS_IN_POT, ONIONS_IN_SOUP, TIME_LEFT, SOUP_READY, PLATES, ONIONS, URGENCY = 16, 18, 20, 21, 22, 23, 25


class Overcooked(Kitchen):
    """The group `chefs` fills pots with three onions, and serves the soup on plates."""

    layouts = ONION_LAYOUTS
    chefs_reversed_in = ("forced_coord",)
    symbols = ONION_SYMBOLS
    moves = UP, DOWN, RIGHT, LEFT
    counts_new_plates = True
    recipe: ClassVar[int] = POT_SIZE * ONION

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (count := len(self.plan.starts)) != 2:
            raise ValueError(f"the drawing must have two chefs (A), not {count}; overcooked_v2 takes others")
        return self

    def declare(self) -> Spec:
        return self._spec(Grid(*self.plan.stations.shape, NUM_CHANNELS, np.uint8), {}, [])

    def reset(self) -> None:
        super().reset()
        self.direction = self.random.integer(4, size=2)
        if self.random_reset:
            self.row, self.column = self.random.choice(self.plan.stations == FLOOR, size=2, replace=False)
            self.held = self.random.choice((NOTHING, ONION, PLATE, SOUP), size=2)
            for pot in self.pots:
                # Each onion and each step of cooking is one stage, and all are equally likely.
                last = POT_SIZE + COOKING_TIME
                stage = self.random.integer(last + 1)
                self.item[pot] = ONION * min(stage, POT_SIZE) + COOKED * (stage == last)
                self.timer[pot] = last - stage if stage >= POT_SIZE else 0

    def observe(self) -> None:
        for row, column in np.ndindex(self.plan.stations.shape):
            self._show_station(self.chefs.obs[:, row, column], (row, column))
        for viewer in self.chefs:
            for place in range(2):  # the viewer, and then the other
                chef = viewer.index ^ place
                channels = viewer.obs[self.row[chef], self.column[chef]]
                channels[CHEFS + place] = channels[DIRECTIONS + 4 * place + self.direction[chef]] = 1
                _show_item(channels, self.held[chef])
        if self.episode_length - self.t < URGENT_STEPS:
            self.chefs.obs[..., URGENCY] = 1

    def _show_station(self, channels: Any, cell: Cell) -> None:
        """`channels` is (chefs, channels), since both see a station alike."""
        station, item = self.plan.stations[cell], self.item[cell]
        if station == COUNTER:
            channels[:, EMPTY_COUNTERS] = item == NOTHING
            _show_item(channels, item)
        elif station == POT:
            onions, timer = count_in(item, 0), self.timer[cell]
            has_begun = item & COOKED or 0 < timer < COOKING_TIME
            channels[:, POTS] = 1
            channels[:, ONIONS_IN_SOUP if has_begun else ONIONS_IN_POT] = onions
            channels[:, TIME_LEFT] = timer if has_begun else 0
            channels[:, SOUP_READY] = item & COOKED != 0
        elif station == FIRST_PILE:
            channels[:, ONION_PILES] = 1
        elif station == PLATE_PILE:
            channels[:, PLATE_PILES] = 1
        elif station == SERVING:
            channels[:, SERVING_PLACES] = 1


def _show_item(channels: Any, item: int) -> None:
    """What lies on a counter, or is in a chef's hands."""
    channels[..., PLATES] = item == PLATE
    channels[..., ONIONS] = item == ONION
    channels[..., SOUP_READY] = item == SOUP
    channels[..., ONIONS_IN_SOUP] = POT_SIZE * (item == SOUP)
