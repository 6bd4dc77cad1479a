"""The map's rules: building, moving, gathering and regrowth, and what a worker sees of it."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from warpenv import Size, State, parallel
from warpenv.envs.economy.layouts import (
    HOUSE,
    NUM_FLAGS,
    ON_MAP,
    RESOURCES,
    STONE,
    WATER,
    WOOD,
    read_layout,
    start_cells,
)
from warpenv.envs.economy.workers import Workers
from warpenv.schema import Grid

STEP_ROW, STEP_COLUMN = (0, 0, -1, 1), (-1, 1, 0, 0)  # left, right, up and down
NOBODY, ONESELF, FIRST_WORKER = range(3)  # how a view shows who owns a house, or stands in a cell


class Landscape(Workers):
    """The fields `cells` and `owners` have a margin as wide as a worker sees, so every view is a window."""

    layout: str = "quadrant"
    view_range: Annotated[Size, Field(le=32)] = 5
    resource_regen_prob: Annotated[float, Field(ge=0, le=1)] = 0.01
    build_labor: NonNegativeFloat = 10.0
    move_labor: NonNegativeFloat = 1.0
    collect_labor: NonNegativeFloat = 1.0

    @cached_property
    def terrain(self) -> np.ndarray:
        """(rows, columns) flags: the map as an episode starts, without a margin."""
        return read_layout(self.layout)

    @cached_property
    def starts(self) -> np.ndarray:
        """(workers, 2): the row and the column where each rank of skill starts."""
        return start_cells(self.terrain, self.num_workers)

    @cached_property
    def sources(self) -> np.ndarray:
        """(3, sources): the row, the column and the resource's flag of each cell where one grows."""
        grows = self.terrain & (STONE | WOOD)
        return np.array([*grows.nonzero(), grows[grows > 0]])

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        _ = self.starts
        return self

    def _world_fields(self) -> dict:
        with_margin = [side + 2 * self.view_range for side in self.terrain.shape]
        return {
            "cells": State(np.uint8, *with_margin),
            "owners": State(np.uint8, *with_margin),  # of houses: NOBODY, or FIRST_WORKER + an index
            "row": State(int, "workers"),
            "column": State(int, "workers"),
            "gathered": State(int, "workers", 2),
            "built": State(int, "workers"),
        }

    def _view_schemas(self) -> dict[str, Grid]:
        """The benchmark's views have their channels first."""
        side = 2 * self.view_range + 1
        return {
            "map": Grid(NUM_FLAGS, side, side, np.uint8),
            "idx_map": Grid(2, side, side, np.uint8, scale=FIRST_WORKER + self.num_workers - 1),
        }

    def _reset_world(self, ranks: np.ndarray) -> None:
        self.cells = np.pad(self.terrain, self.view_range)
        self.owners[:] = NOBODY
        self.row, self.column = self.starts[ranks, 0], self.starts[ranks, 1]
        self.gathered[:] = self.built[:] = 0

    def _at(self, row: int, column: int) -> tuple[int, int]:
        """A cell's index in the fields that have a margin."""
        return row + self.view_range, column + self.view_range

    def _under(self, worker: int) -> tuple[int, int]:
        return self._at(self.row[worker], self.column[worker])

    def _can_build(self, worker: int) -> bool:
        return self.cells[self._under(worker)] == ON_MAP and (self.goods[worker] > 0).all()

    def _build(self, worker: int) -> None:
        self.cells[self._under(worker)] |= HOUSE
        self.owners[self._under(worker)] = FIRST_WORKER + worker
        self.goods[worker] -= 1
        self.coin[worker] += self.build_payment[worker]
        self.labor[worker] += self.build_labor
        self.built[worker] += 1

    def _can_move(self, worker: int, direction: int) -> bool:
        row, column = self.row[worker] + STEP_ROW[direction], self.column[worker] + STEP_COLUMN[direction]
        is_land = self.cells[self._at(row, column)] & (ON_MAP | WATER) == ON_MAP
        may_enter = self.owners[self._at(row, column)] in (NOBODY, FIRST_WORKER + worker)
        is_taken = ((self.row == row) & (self.column == column)).any()
        return is_land and may_enter and not is_taken

    def _move(self, worker: int, direction: int) -> None:
        if self._can_move(worker, direction):
            self.row[worker] += STEP_ROW[direction]
            self.column[worker] += STEP_COLUMN[direction]
            self.labor[worker] += self.move_labor

    def _gather(self) -> None:
        for worker in parallel(range(self.num_workers)):  # no two share a cell
            for resource, flag in enumerate(RESOURCES):
                if self.cells[self._under(worker)] & flag:
                    self.cells[self._under(worker)] ^= flag
                    amount = 2 if self._bonus_draw(worker) < self.bonus_gather_prob[worker] else 1
                    self.goods[worker, resource] += amount
                    self.gathered[worker, resource] += amount
                    self.labor[worker] += self.collect_labor

    def _regrow(self) -> None:
        rows, columns, flags = self.sources
        regrows = self._regrowth_draws() < self.resource_regen_prob
        for source in parallel(range(len(flags))):
            if regrows[source]:
                self.cells[self._at(rows[source], columns[source])] |= flags[source]

    # A step's draws are methods, so that a subclass can note them or supply them.
    def _turn_order(self) -> np.ndarray:
        return self.random.permutation(self.num_workers)

    def _bonus_draw(self, worker: int) -> float:
        return self.random.uniform()

    def _regrowth_draws(self) -> np.ndarray:
        return self.random.uniform(size=self.sources.shape[1])

    def _show_views(self) -> None:
        count, side, obs = self.num_workers, 2 * self.view_range + 1, self.workers.obs
        cells, owners = self._windows(self.cells), self._windows(self.owners)
        channels, indices = obs.map.reshape(count, NUM_FLAGS, -1), obs.idx_map.reshape(count, 2, -1)
        for i, cell in np.ndindex(count, side * side):
            for flag in range(NUM_FLAGS):
                channels[i, flag, cell] = cells[i, cell] >> flag & 1
            indices[i, 0, cell] = ONESELF if owners[i, cell] == FIRST_WORKER + i else owners[i, cell]
        for i, other in np.ndindex(count, count):
            down, across = self._at(self.row[other] - self.row[i], self.column[other] - self.column[i])
            if 0 <= down < side and 0 <= across < side:
                obs.idx_map[i, 1, down, across] = ONESELF if other == i else FIRST_WORKER + other

    def _windows(self, field: np.ndarray) -> np.ndarray:
        """(workers, cells): what each sees of a field. Flat, its loops fill a CPU's vectors."""
        side, corners = 2 * self.view_range + 1, zip(self.row, self.column, strict=True)
        windows = [field[top : top + side, left : left + side] for top, left in corners]
        return np.asarray(windows).reshape(self.num_workers, -1)
