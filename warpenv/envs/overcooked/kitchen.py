"""The rules that both versions of Overcooked share: walking, counters, piles, pots and serving."""

import os
from collections.abc import Mapping
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveInt, field_validator

from warpenv import Compiled, Environment, Group, Spec, State
from warpenv.envs.overcooked.drawings import Cell, FloorPlan, drawing_in, read_drawing
from warpenv.envs.overcooked.render import draw_kitchen
from warpenv.envs.overcooked.things import (
    COLUMN_STEP,
    COOKED,
    COOKING_TIME,
    COUNTER,
    DISH,
    FIRST_PILE,
    FLOOR,
    NOTHING,
    PLATE,
    PLATE_PILE,
    POT,
    POT_SIZE,
    ROW_STEP,
    SERVING,
    UP,
    count_in,
    ingredient,
)
from warpenv.schema import Discrete, Grid

STAY, INTERACT = 4, 5  # the choices before these are moves
DELIVERY_REWARD = 20
INGREDIENT_BONUS, PLATE_BONUS, SOUP_BONUS = 3, 3, 5  # shaped rewards


class Kitchen(Environment):
    """The base of both versions. Each has a `recipe`, and its own start and observation."""

    render_fps: ClassVar[int] = 8
    layouts: ClassVar[Mapping[str, str]]  # drawings by name
    chefs_reversed_in: ClassVar[tuple[str, ...]]  # the layouts whose chefs are not in reading order
    symbols: ClassVar[Mapping[str, int]]
    moves: ClassVar[tuple[int, ...]]  # the direction of each of the first four choices
    counts_new_plates: ClassVar[bool]  # whether the plate bonus sees what earlier chefs did in this step

    layout: str = "cramped_room"
    episode_length: PositiveInt = 400
    random_reset: Compiled[bool] = False

    @field_validator("layout", mode="before")
    @classmethod
    def _find_layout(cls, layout: object) -> str:
        """A file gives way to its drawing, so that a run keeps its kitchen if the file is edited or moved."""
        if not isinstance(layout, str | os.PathLike):
            raise ValueError("expected a layout's name, a drawing in one string, or the path of a file")
        if isinstance(layout, str) and (layout in cls.layouts or len(layout.splitlines()) > 1):
            return layout
        if not os.path.isfile(os.path.expanduser(layout)):  # noqa: PTH111, PTH113  # these never raise
            raise ValueError(
                "there is no such layout or file, and a drawing would have several lines; "
                f"the layouts are {', '.join(cls.layouts)}"
            )
        return drawing_in(Path(layout), cls.symbols)

    @cached_property
    def plan(self) -> FloorPlan:
        """The layout's stations, and where its chefs start."""
        plan = read_drawing(self.layouts.get(self.layout, self.layout), self.symbols)
        return plan._replace(starts=plan.starts[::-1]) if self.layout in self.chefs_reversed_in else plan

    @cached_property
    def pots(self) -> tuple[Cell, ...]:
        """The row and the column of each pot."""
        return self.plan.cells_of(POT)

    @cached_property
    def num_ingredients(self) -> int:
        """The kinds of ingredient, up to the highest that has a pile."""
        return int(self.plan.stations.max()) - FIRST_PILE + 1

    def _spec(self, sees: Grid, fields: Mapping[str, State], metrics: list[str]) -> Spec:
        return Spec(
            groups={"chefs": Group(len(self.plan.starts), sees, Discrete(6), shaped=True)},
            fields={
                **{name: State(int, "chefs") for name in ("row", "column", "direction", "held")},
                "item": State(int, *self.plan.stations.shape),  # on a counter or in a pot
                "timer": State(int, *self.plan.stations.shape),  # the steps left of a pot or a button
                **fields,
            },
            metrics=["deliveries", *metrics],
            world_reward="mean",  # the chefs share one reward
        )

    def reset(self) -> None:
        self.row, self.column = np.transpose(self.plan.starts)
        self.direction[:] = UP
        self.held[:] = self.item[:] = NOTHING
        self.timer[:] = 0

    def step(self) -> bool:
        self._walk()
        held_before = self.held.copy()
        for chef in self.chefs:
            if chef.action == INTERACT:
                self._interact(chef, self.held if self.counts_new_plates else held_before)
        self._cook()
        return self.t >= self.episode_length

    def _cell_of(self, chef: int) -> Cell:
        return self.row[chef], self.column[chef]

    def _cell_ahead(self, chef: int) -> Cell:
        direction = self.direction[chef]
        return self.row[chef] + ROW_STEP[direction], self.column[chef] + COLUMN_STEP[direction]

    def _walk(self) -> None:
        """A move turns the chef, even where the way is blocked."""
        row, column = self.row.copy(), self.column.copy()
        for chef in self.chefs:  # it has no branch, since a CPU could not predict one
            i, walks = chef.index, chef.action < STAY
            self.direction[i] = np.where(walks, self.moves[chef.action % 4], self.direction[i])
            ahead = self._cell_ahead(i)
            goes = walks & (self.plan.stations[ahead] == FLOOR)
            row[i], column[i] = np.where(goes, ahead[0], row[i]), np.where(goes, ahead[1], column[i])
        for _ in range(len(self.chefs) - 1):  # one who is stopped then stops one who follows
            stopped = self._collide(row, column)
            row[:], column[:] = np.where(stopped, self.row, row), np.where(stopped, self.column, column)
        self.row, self.column = row, column

    def _collide(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Which chefs want the same cell as another, or want to swap. The arguments are what each wants."""
        collides: np.ndarray = np.zeros(len(self.chefs), bool)
        for i, j in combinations(range(len(self.chefs)), 2):
            mine, theirs = (row[i], column[i]), (row[j], column[j])
            if mine == theirs or (mine == self._cell_of(j) and theirs == self._cell_of(i)):
                collides[i] = collides[j] = True
        return collides

    def _interact(self, chef: Any, hands: np.ndarray) -> None:
        """`hands` is what every chef holds, as far as the plate bonus is concerned."""
        i, cell = chef.index, self._cell_ahead(chef.index)
        station, held = self.plan.stations[cell], self.held[i]
        if station == COUNTER:
            if held == NOTHING or self.item[cell] == NOTHING:
                self.held[i], self.item[cell] = self.item[cell], held
        elif station == POT:
            self._use_pot(chef, cell)
        elif station == SERVING and held & COOKED:
            self._serve(held)
            self.held[i] = NOTHING
        elif station == PLATE_PILE and held == NOTHING:
            chef.shaped_reward = PLATE_BONUS * self._plate_is_needed(hands)
            self.held[i] = PLATE
        elif station >= FIRST_PILE and held == NOTHING:
            self.held[i] = ingredient(station - FIRST_PILE)

    def _plate_is_needed(self, hands: np.ndarray) -> bool:
        pots_in_use = np.count_nonzero(np.array([self.item[pot] for pot in self.pots]))
        return (hands == PLATE).sum() < pots_in_use and not (self.item == PLATE).any()

    def _use_pot(self, chef: Any, pot: Cell) -> None:
        held, soup = self.held[chef.index], self.item[pot]
        if soup & COOKED:
            if held == PLATE:
                chef.shaped_reward = SOUP_BONUS * (soup == self.recipe + COOKED)
                self.held[chef.index], self.item[pot] = soup + PLATE, NOTHING
        elif self.timer[pot] == 0:
            if held != NOTHING and not held & PLATE and not self._is_full(soup):
                count_bits = POT_SIZE * held
                chef.shaped_reward = INGREDIENT_BONUS * ((soup & count_bits) < (self.recipe & count_bits))
                self.held[chef.index], self.item[pot] = NOTHING, soup + held
            self._light(chef, pot, held)

    def _is_full(self, soup: int) -> bool:
        return sum(count_in(soup, kind) for kind in range(self.num_ingredients)) == POT_SIZE

    def _light(self, chef: Any, pot: Cell, brought: int) -> None:
        """Start an idle pot, if it should, after `chef` came to it holding `brought`."""
        if self._is_full(self.item[pot]):
            self.timer[pot] = COOKING_TIME

    def _serve(self, dish: int) -> None:
        if dish == self.recipe + DISH:
            self.chefs.reward += DELIVERY_REWARD
            self.metrics.deliveries += 1

    def _cook(self) -> None:
        for pot in self.pots:
            self.item[pot] |= COOKED * (self.timer[pot] == 1)
            self.timer[pot] = max(self.timer[pot] - 1, 0)

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        return draw_kitchen(self.plan.stations, data)
