"""Overcooked (Carroll et al., 2019), as JaxMARL 0.2.0 plays it: two chefs, and onion soup."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from warpenv import Spec, parallel
from warpenv.envs.overcooked.drawings import ONION_SYMBOLS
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

# The channel that marks a cell, by its station and by the item that lies there or is held there.
CHANNEL_OF = np.zeros((FIRST_PILE + 1, SOUP + 1), int)
CHANNEL_OF[COUNTER], CHANNEL_OF[POT], CHANNEL_OF[SERVING] = EMPTY_COUNTERS, POTS, SERVING_PLACES
CHANNEL_OF[FIRST_PILE], CHANNEL_OF[PLATE_PILE] = ONION_PILES, PLATE_PILES
CHANNEL_OF[np.ix_((FLOOR, COUNTER), (PLATE, ONION, SOUP))] = PLATES, ONIONS, SOUP_READY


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
        rows, columns = self.plan.stations.shape
        return self._spec(Grid(rows, columns, NUM_CHANNELS, np.uint8), {}, [])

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
        obs, stations = self.chefs.obs, self.plan.stations  # the axes are viewers, rows, columns and channels
        for row, column in parallel(np.ndindex(stations.shape)):
            if stations[row, column] != FLOOR:
                _mark(obs[:, row, column], int(stations[row, column]), self.item[row, column])
        for row, column in self.pots:
            _show_soup(obs[:, row, column], self.item[row, column], self.timer[row, column])
        for chef in range(2):
            channels, direction = obs[:, self.row[chef], self.column[chef]], self.direction[chef]
            for place, viewer in enumerate((chef, 1 - chef)):  # each sees itself first
                channels[viewer, CHEFS + place] = channels[viewer, DIRECTIONS + 4 * place + direction] = 1
            if self.held[chef] != NOTHING:
                _mark(channels, FLOOR, self.held[chef])
        if self.episode_length - self.t < URGENT_STEPS:
            obs[..., URGENCY] = 1


def _mark(channels: Any, station: int, item: int) -> None:
    """`channels` is (viewers, channels), of one cell."""
    channels[:, CHANNEL_OF[station, item]] = 1
    if item == SOUP:
        channels[:, ONIONS_IN_SOUP] = POT_SIZE


def _show_soup(channels: Any, soup: int, timer: int) -> None:
    is_ready = soup & COOKED != 0
    has_begun = is_ready or 0 < timer < COOKING_TIME
    channels[:, ONIONS_IN_SOUP if has_begun else ONIONS_IN_POT] = count_in(soup, 0)
    channels[:, TIME_LEFT] = timer * has_begun
    channels[:, SOUP_READY] = is_ready
