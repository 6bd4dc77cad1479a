"""Level-based foraging (Albrecht and Ramamoorthy, 2013), as `lbforaging` 2.0.0 plays it."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt, model_validator

from warpenv import Compiled, Environment, Group, Size, Spec, State
from warpenv.envs.grids.render import draw_foraging
from warpenv.envs.grids.starts import distinct_cells
from warpenv.envs.grids.tasks import TaskSize, look_up
from warpenv.schema import And, Array, Continuous, Discrete

STAY, NORTH, SOUTH, WEST, EAST, LOAD = range(6)
ABSENT = (-1, -1, 0)  # the row, column and level of what is not seen
FOOD_TRIES = 1000  # for all foods together


class Task(NamedTuple):
    """The settings that a task's name stands for."""

    rows: int
    columns: int
    num_players: int
    num_foods: int
    force_coop: bool = False
    sight: int | None = None  # None sees the whole board


TASKS = {
    "8x8-2p-2f-coop": Task(8, 8, 2, 2, force_coop=True),
    "2s-8x8-2p-2f-coop": Task(8, 8, 2, 2, force_coop=True, sight=2),
    "10x10-3p-3f": Task(10, 10, 3, 3),
    "2s-10x10-3p-3f": Task(10, 10, 3, 3, sight=2),
    "15x15-3p-5f": Task(15, 15, 3, 5),
    "15x15-4p-3f": Task(15, 15, 4, 3),
    "15x15-4p-5f": Task(15, 15, 4, 5),
}


class Foraging(Environment):
    """The group `players` loads foods, each of which needs neighbours whose levels add up to its own."""

    render_fps: ClassVar[int] = 5

    task: str = "8x8-2p-2f-coop"
    rows: TaskSize = None
    columns: TaskSize = None
    num_players: TaskSize = None
    num_foods: TaskSize = None
    sight: TaskSize = None
    force_coop: Compiled[bool | None] = None
    min_player_level: Size = 1
    max_player_level: Size = 2
    min_food_level: Size = 1
    max_food_level: Compiled[PositiveInt | None] = None
    reach_max_food_level: bool = True
    episode_length: PositiveInt = 50
    penalty: NonNegativeFloat = 0.0
    normalize_reward: bool = True
    masked: Compiled[bool] = False

    @cached_property
    def game(self) -> Task:
        """The task, as the settings change it."""
        return look_up(self.task, TASKS, self)

    @model_validator(mode="after")
    def _check(self) -> Self:
        game = self.game
        if min(game.rows, game.columns) < 3:
            raise ValueError("rows and columns must be at least 3, since food avoids the border")
        if game.num_players > game.rows * game.columns:
            raise ValueError(f"{game.num_players} players do not fit {game.rows} × {game.columns} cells")
        if self.min_player_level > self.max_player_level:
            raise ValueError("min_player_level is above max_player_level")
        lowest_limit = self.max_food_level or self.min_player_level * min(3, game.num_players)
        if self.min_food_level > lowest_limit:
            raise ValueError(f"min_food_level is above the highest food level, which can be {lowest_limit}")
        return self

    def declare(self) -> Spec:
        rows, columns, players, foods, *_ = self.game
        sees = And({"foods": Array(Continuous(3), foods), "players": Array(Continuous(3), players)})
        top_food_level = self.max_food_level or self.max_player_level * min(3, players)
        low = ABSENT * (foods + players)
        high = (rows - 1, columns - 1, top_food_level) * foods
        high += (rows - 1, columns - 1, self.max_player_level) * players
        return Spec(
            groups={"players": Group(players, sees, Discrete(6), masked=self.masked, bounds=(low, high))},
            fields={
                **{name: State(int, "players") for name in ("row", "column", "level")},
                # In row-major order. A food that is eaten, or found no place, has level 0.
                **{name: State(int, foods) for name in ("food_row", "food_column", "food_level")},
                "total_food": State(int),  # the sum of the levels at the start
            },
            metrics=["foods"],
        )

    def reset(self) -> None:
        rows, columns, players, *_ = self.game
        self.row, self.column = distinct_cells(self.random, players, rows, columns)
        self.level = self.random.integer(self.min_player_level, self.max_player_level + 1, size=players)
        self._place_foods()
        order = np.argsort(self.food_row * columns + self.food_column)
        for field in (self.food_row, self.food_column, self.food_level):
            field[:] = field[order]
        self.total_food = self.food_level.sum()

    def _place_foods(self) -> None:
        self.food_row[:] = self.food_column[:] = self.food_level[:] = 0
        highest = self.max_food_level or np.sort(self.level)[:3].sum()
        lowest = highest if self.game.force_coop else self.min_food_level
        if not self.reach_max_food_level:
            highest = max(lowest, highest - 1)
        placed = 0
        for _ in range(FOOD_TRIES):
            row = self.random.integer(1, self.game.rows - 1)
            column = self.random.integer(1, self.game.columns - 1)
            # Foods lie at least three steps apart, so no player is ever beside two.
            if self._has_player(row, column) or self._has_food_within(2, row, column):
                continue
            self.food_row[placed], self.food_column[placed] = row, column
            self.food_level[placed] = self.random.integer(lowest, highest + 1)
            placed += 1
            if placed == self.game.num_foods:
                break

    def _has_player(self, row: int, column: int) -> bool:
        return ((self.row == row) & (self.column == column)).any()

    def _has_food_within(self, steps: int, row: int, column: int) -> bool:
        distance = abs(self.food_row - row) + abs(self.food_column - column)
        return ((self.food_level > 0) & (distance <= steps)).any()

    def _destination(self, player: int, action: int) -> tuple[int, int]:
        """The cell that an action leads to. It is the player's own if the edge or a food is in the way."""
        row = self.row[player] + int(action == SOUTH) - int(action == NORTH)
        column = self.column[player] + int(action == EAST) - int(action == WEST)
        on_board = 0 <= row < self.game.rows and 0 <= column < self.game.columns
        if on_board and not self._has_food_within(0, row, column):
            return row, column
        return self.row[player], self.column[player]

    def step(self) -> bool:
        self._move()
        self._load()
        return not self.food_level.any() or self.t >= self.episode_length

    def _move(self) -> None:
        """A player moves unless another wants the same cell, which those who stay also do."""
        row, column = np.empty_like(self.row), np.empty_like(self.column)
        for player in self.players:
            row[player.index], column[player.index] = self._destination(player.index, player.action)
        alone = ((row[:, None] == row) & (column[:, None] == column)).sum(axis=1) == 1
        self.row = np.where(alone, row, self.row)
        self.column = np.where(alone, column, self.column)

    def _load(self) -> None:
        """Those who load beside a food share it by level, if together they reach its level."""
        level = self.food_level[:, None]  # in this method the axes are (foods, players)
        distance = abs(self.food_row[:, None] - self.row) + abs(self.food_column[:, None] - self.column)
        loading = (self.players.action == LOAD) & (distance == 1) & (level > 0)
        strength = np.where(loading, self.level, 0).sum(axis=1, keepdims=True)
        eaten = (strength >= level) & (level > 0)

        pay_per_level = level / np.where(self.normalize_reward, np.maximum(strength * self.total_food, 1), 1)
        pay = np.where(eaten, pay_per_level * self.level, -self.penalty)
        self.players.reward = np.where(loading, pay, 0).sum(axis=0)
        self.food_level = np.where(eaten, 0, level)[:, 0]
        self.metrics.foods += eaten.sum()

    def observe(self) -> None:
        for player in self.players:
            row, column = self.row[player.index], self.column[player.index]
            player.obs.foods = self._foods_seen_from(row, column)
            player.obs.players = self._players_seen_by(player.index)
            if self.masked:
                for move in (NORTH, SOUTH, WEST, EAST):
                    player.mask[move] = self._destination(player.index, move) != (row, column)
                player.mask[LOAD] = self._has_food_within(1, row, column)

    def _view_corner(self, row: int, column: int) -> tuple[int, int]:
        """The cell that a player's coordinates count from."""
        sight = self.game.sight
        return (0, 0) if sight is None else (max(row - sight, 0), max(column - sight, 0))

    def _foods_seen_from(self, row: int, column: int) -> np.ndarray:
        sight, (top, left) = self.game.sight, self._view_corner(row, column)
        listed = np.full((self.game.num_foods, 3), ABSENT)
        for food in reversed(range(self.game.num_foods)):
            food_row, food_column, level = self.food_row[food], self.food_column[food], self.food_level[food]
            near = sight is None or max(abs(food_row - row), abs(food_column - column)) <= sight
            entry = food_row - top, food_column - left, level
            listed = np.where(near and level > 0, _put_first(entry, listed), listed)
        return listed

    def _players_seen_by(self, me: int) -> np.ndarray:
        sight, (top, left) = self.game.sight, self._view_corner(self.row[me], self.column[me])
        listed = np.full((self.game.num_players, 3), ABSENT)
        for other in reversed(range(self.game.num_players)):
            down, across = self.row[other] - top, self.column[other] - left
            # For players the view keeps its size at the top and left edges, and so reaches further.
            near = sight is None or (0 <= down <= 2 * sight and 0 <= across <= 2 * sight)
            entry = down, across, self.level[other]
            listed = np.where(near and other != me, _put_first(entry, listed), listed)
        return _put_first((self.row[me] - top, self.column[me] - left, self.level[me]), listed)

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        return draw_foraging(data, self.game.rows, self.game.columns)


def _put_first(entry: tuple[int, int, int], entries: np.ndarray) -> np.ndarray:
    """`entries` without its last row, below `entry`. Unlike a store at a counted slot, this vectorises."""
    return np.vstack([np.array(entry), entries[:-1]])
