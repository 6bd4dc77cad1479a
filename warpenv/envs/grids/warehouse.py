"""The multi-robot warehouse (Christianos et al., 2020), as `rware` 2.0.0 plays it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from warpenv import Compiled, Environment, Group, Size, Spec, State
from warpenv.envs.grids.render import draw_warehouse
from warpenv.envs.grids.starts import distinct_cells
from warpenv.envs.grids.tasks import TaskSize, look_up
from warpenv.schema import And, Array, Continuous, Discrete, DiscreteExclusive

STAY, FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE_LOAD = range(5)
UP, DOWN, LEFT, RIGHT = range(4)
STEP_X, STEP_Y = (0, 0, -1, 1), (-1, 1, 0, 0)  # by direction
TO_THE_LEFT, TO_THE_RIGHT = (LEFT, RIGHT, DOWN, UP), (RIGHT, LEFT, UP, DOWN)
EMPTY, SHELF, REQUESTED = range(3)  # what a cell holds, standing or carried


class Task(NamedTuple):
    """The settings that a task's name stands for."""

    shelf_rows: int
    shelf_columns: int
    num_robots: int
    num_requests: int


TASKS = {
    "tiny-2ag": Task(1, 3, 2, 2),
    "tiny-4ag": Task(1, 3, 4, 4),
    "small-4ag": Task(2, 3, 4, 4),
    "tiny-2ag-hard": Task(1, 3, 2, 1),
    "tiny-4ag-hard": Task(1, 3, 4, 2),
    "small-4ag-hard": Task(2, 3, 4, 2),
}


class Warehouse(Environment):
    """The group `robots` carries requested shelves to the goals, and puts them back."""

    render_fps: ClassVar[int] = 10

    task: str = "tiny-2ag"
    shelf_rows: TaskSize = None
    shelf_columns: TaskSize = None
    num_robots: TaskSize = None
    num_requests: TaskSize = None
    column_height: Annotated[Size, Field(le=1024)] = 8
    sensor_range: Annotated[Size, Field(le=16)] = 1
    reward_type: Literal["individual", "global", "two_stage"] = "individual"
    episode_length: PositiveInt = 500
    max_inactivity_steps: Compiled[PositiveInt | None] = None
    masked: Compiled[bool] = False

    @cached_property
    def game(self) -> Task:
        """The task, as the settings change it."""
        return look_up(self.task, TASKS, self)

    @cached_property
    def corridor(self) -> np.ndarray:
        """(height, width) bools: the cells where no shelf may stand."""
        period = self.column_height + 1
        height, width = period * self.game.shelf_rows + 2, 3 * self.game.shelf_columns + 1
        corridor = np.zeros((height, width), bool)
        corridor[::period] = corridor[-1] = corridor[:, ::3] = True
        corridor[-period - 1 :, width // 2 - 1 : width // 2 + 1] = True  # room to queue for the goals
        return corridor

    @cached_property
    def goals(self) -> tuple[tuple[int, int], ...]:
        """The (x, y) of the two cells in the middle of the bottom row."""
        height, width = self.corridor.shape
        return (width // 2 - 1, height - 1), (width // 2, height - 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        game = self.game
        if game.shelf_columns % 2 == 0:
            raise ValueError("shelf_columns must be odd, since the goals lie below the middle one")
        cells, shelves = self.corridor.size, np.count_nonzero(~self.corridor)
        if game.num_robots > cells:
            raise ValueError(f"{game.num_robots} robots do not fit {cells} cells")
        if game.num_requests >= shelves:
            raise ValueError(f"num_requests must be below the number of shelves, which is {shelves}")
        return self

    def declare(self) -> Spec:
        flag, direction = Continuous(1), DiscreteExclusive(4)
        cell = And({"robot": flag, "direction": direction, "shelf": flag, "requested": flag})
        own = {"position": Continuous(2), "loaded": flag, "direction": direction, "in_corridor": flag}
        sees = And({**own, "cells": Array(cell, (2 * self.sensor_range + 1) ** 2)})
        return Spec(
            groups={"robots": Group(self.game.num_robots, sees, Discrete(5), masked=self.masked)},
            fields={
                **{name: State(int, "robots") for name in ("x", "y", "direction")},
                "loaded": State(bool, "robots"),
                "has_delivered": State(bool, "robots"),  # the shelf that it still carries
                "shelves": State(np.int8, *self.corridor.shape),
                "last_delivery": State(int),  # its step, or 0
            },
            metrics=["deliveries"],
        )

    def reset(self) -> None:
        self.y, self.x = distinct_cells(self.random, self.game.num_robots, *self.corridor.shape)
        self.direction = self.random.integer(4, size=self.game.num_robots)
        self.loaded[:] = self.has_delivered[:] = False
        self.shelves = np.where(self.corridor, EMPTY, SHELF)
        for _ in range(self.game.num_requests):
            self._request_a_shelf()
        self.last_delivery = 0

    def _request_a_shelf(self) -> None:
        self.shelves[self.random.choice(self.shelves == SHELF)] = REQUESTED

    def step(self) -> bool:
        self._drive()
        for robot in self.robots:
            i = robot.index
            if robot.action == TURN_LEFT:
                self.direction[i] = TO_THE_LEFT[self.direction[i]]
            elif robot.action == TURN_RIGHT:
                self.direction[i] = TO_THE_RIGHT[self.direction[i]]
            elif robot.action == TOGGLE_LOAD and self._can_toggle(i):
                if self.has_delivered[i] and self.reward_type == "two_stage":
                    robot.reward = 0.5
                self.loaded[i], self.has_delivered[i] = not self.loaded[i], False
        for x, y in self.goals:
            if self.shelves[y, x] == REQUESTED:
                self._deliver(x, y)
        if self.max_inactivity_steps and self.t - self.last_delivery >= self.max_inactivity_steps:
            return True
        return self.t >= self.episode_length

    def _robots_at(self, x: int, y: int) -> np.ndarray:
        return (self.x == x) & (self.y == y)

    def _is_inside(self, x: int, y: int) -> bool:
        height, width = self.corridor.shape
        return 0 <= x < width and 0 <= y < height

    def _cell_ahead(self, robot: int) -> tuple[int, int]:
        return self.x[robot] + STEP_X[self.direction[robot]], self.y[robot] + STEP_Y[self.direction[robot]]

    def _can_drive(self, robot: int) -> bool:
        """Whether no wall is ahead, nor a standing shelf if the robot is loaded."""
        x, y = self._cell_ahead(robot)
        if not self._is_inside(x, y):
            return False
        if self.loaded[robot] and self.shelves[y, x] != EMPTY:
            return (self._robots_at(x, y) & self.loaded).any()
        return True

    def _can_toggle(self, robot: int) -> bool:
        x, y = self.x[robot], self.y[robot]
        return not self.corridor[y, x] if self.loaded[robot] else self.shelves[y, x] != EMPTY

    def _drive(self) -> None:
        x, y = self.x.copy(), self.y.copy()  # where each robot wants to be
        for robot in self.robots:
            if robot.action == FORWARD and self._can_drive(robot.index):
                x[robot.index], y[robot.index] = self._cell_ahead(robot.index)
        moving = self._right_of_way(x, y)

        # Every shelf leaves its cell before any arrives, since a loaded robot may follow another.
        cargo = self.shelves[self.y, self.x]
        for i in range(self.game.num_robots):
            if moving[i] and self.loaded[i]:
                self.shelves[self.y[i], self.x[i]] = EMPTY
        for i in range(self.game.num_robots):
            if moving[i]:
                self.x[i], self.y[i] = x[i], y[i]
                if self.loaded[i]:
                    self.shelves[y[i], x[i]] = cargo[i]

    def _right_of_way(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which robots move, given the cell that each wants. One that wants to stay follows itself."""
        count = self.game.num_robots
        follows = (x[:, None] == self.x) & (y[:, None] == self.y)  # [i, j]: i wants the cell of j
        rivals = (x[:, None] == x) & (y[:, None] == y)

        # The longest queue that each robot heads. In a ring it grows every round, and so beats all others.
        queue = np.ones(count, int)
        for _ in range(count - 1):
            queue = 1 + (follows * queue[:, None]).max(axis=0)
        wins = (rivals * queue).argmax(axis=1) == np.arange(count)  # a tie goes to the lowest index

        moving = wins & ~(follows & follows.T).any(axis=1)  # neither a swap nor staying is a move
        for _ in range(count - 1):
            moving &= ~(follows & ~moving).any(axis=1)
        return moving

    def _deliver(self, x: int, y: int) -> None:
        self._request_a_shelf()  # first, so that it cannot be the one that is delivered
        self.shelves[y, x] = SHELF
        carrier = self._robots_at(x, y)
        self.has_delivered |= carrier
        if self.reward_type == "global":
            self.robots.reward += 1
        else:
            self.robots.reward += carrier * (0.5 if self.reward_type == "two_stage" else 1.0)
        self.last_delivery = self.t
        self.metrics.deliveries += 1

    def observe(self) -> None:
        reach, side = self.sensor_range, 2 * self.sensor_range + 1
        for robot in self.robots:
            i, obs = robot.index, robot.obs
            obs.position = self.x[i], self.y[i]
            obs.loaded = self.loaded[i]
            obs.direction = self.direction[i]
            obs.in_corridor = self.corridor[self.y[i], self.x[i]]

            left, top = self.x[i] - reach, self.y[i] - reach
            for down in range(side):
                for across in range(side):
                    cell = obs.cells[down * side + across]
                    cell.direction = UP  # also where there is no robot
                    if self._is_inside(left + across, top + down):
                        shelf = self.shelves[top + down, left + across]
                        cell.shelf, cell.requested = shelf != EMPTY, shelf == REQUESTED
            for other in range(self.game.num_robots):
                across, down = self.x[other] - left, self.y[other] - top
                if 0 <= across < side and 0 <= down < side:
                    cell = obs.cells[down * side + across]
                    cell.robot, cell.direction = True, self.direction[other]

            if self.masked:
                robot.mask[FORWARD] = self._can_drive(i)
                robot.mask[TOGGLE_LOAD] = self._can_toggle(i)

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        heading = np.take(STEP_X, data["direction"]), np.take(STEP_Y, data["direction"])
        return draw_warehouse(data, heading, data["shelves"] == REQUESTED, self.goals)
