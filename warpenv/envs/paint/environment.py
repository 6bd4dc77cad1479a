"""The `paint` environment: its settings, and the tables that cuda_src/paint.cu plays by."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from warpenv import Compiled, Constant, Environment, Group, Parameter, Scratch, Spec, State
from warpenv.envs.paint.actions import FORFEIT, MAX_BID
from warpenv.envs.paint.board import (
    BASE_STAMINA,
    MAX_HILLS,
    MAX_LAYERS,
    MAX_TURNS,
    STAMINA_PER_HILL,
    Map,
    Waves,
    parse_map,
)
from warpenv.envs.paint.layouts import CELL_STRIDES, COMPACT_MAX_STAMINA, LayoutName, TokenLayout, get_layout
from warpenv.envs.paint.maps import MAPS
from warpenv.schema import Discrete

if TYPE_CHECKING:
    from warpenv.policies import FixedPolicy

_RULES = {
    "final": {
        "erase_cost": 40,
        "decay_start": 1200,
        "decay_interval": 200,
        "decay_step": 3,
        "beacons_allowed": 1,
    },
    "early": {
        "erase_cost": 50,
        "decay_start": 1001,
        "decay_interval": 100,
        "decay_step": 1,
        "beacons_allowed": 0,
    },
}
ENDINGS = ("domination", "collision", "stamina_loss", "tiebreak", "invalid_turn")
WINNING_SHARE = 0.75  # of the hills
SPAWN_BLOCK = 1024  # the list of power-ups is padded to a multiple of this, so that most maps share a kernel


class Paint(Environment):
    """Two players paint a board and fight for its hills. A step is one entry by the player on turn."""

    map: str = "bridges"  # a built-in map's name, or a map string
    rules: Literal["final", "early"] = "final"
    layout: LayoutName = "compact"
    max_turns: Annotated[int, Field(ge=1, le=MAX_TURNS)] = MAX_TURNS
    hill_cell_reward: Annotated[float, Field(ge=0, le=1)] = 0  # for a cell of lead; taken back at the end
    masked: Compiled[bool] = True  # False: any entry may be tried, and an illegal one loses

    @field_validator("map")
    @classmethod
    def _check_map(cls, text: str) -> str:
        if "#" in text:
            parse_map(text)
        elif text not in MAPS:
            raise ValueError(f"expected a map string, or one of {', '.join(MAPS)}")
        return text

    def parsed(self) -> tuple[Map, TokenLayout]:
        """What the settings `map` and `layout` stand for."""
        game_map = parse_map(MAPS.get(self.map, self.map))
        return game_map, get_layout(self.layout, game_map.board)

    def declare(self) -> Spec:
        game_map, layout = self.parsed()
        board = game_map.board
        (rows, cols), hills = board.shape, len(board.hill_ids)
        most_stamina = BASE_STAMINA + STAMINA_PER_HILL * math.ceil(WINNING_SHARE * hills)
        if self.layout == "compact" and most_stamina > COMPACT_MAX_STAMINA:
            raise ValueError(
                f"with {hills} hills, stamina can reach {most_stamina}, but the compact layout holds "
                f"{COMPACT_MAX_STAMINA}; use the full layout"
            )
        # Without masks, every board is padded to the grid, so that replaying many maps takes one kernel.
        empty_code = layout.empty_codes(board).ravel()
        area = rows * cols if self.masked else len(empty_code)
        slots = MAX_HILLS if self.layout != "fitted" else layout.tokens.segment("hill_holders").size
        row, col = np.divmod(np.arange(rows * cols), cols)
        wave_pairs, spawns = _wave_pairs(game_map), _spawns(game_map)
        waves = game_map.powerups if isinstance(game_map.powerups, Waves) else Waves(1, 0, "origin")
        numbers = {
            "rows": rows,
            "cols": cols,
            "num_hills": hills,
            "wave_interval": waves.interval,
            "wave_count": waves.count,
            "num_wave_pairs": len(wave_pairs),
            **_RULES[self.rules],
        }
        sizes = {
            "area": area,
            "grid_area": len(empty_code),
            "hill_slots": slots,
            "beacon_words": math.ceil(area / 32),
            "compact": self.layout == "compact",
            "base_stamina": BASE_STAMINA,
            "stamina_per_hill": STAMINA_PER_HILL,
            "max_layers": MAX_LAYERS,
            **{f"{name}_stride": CELL_STRIDES[name] for name in ("paint", "beacon", "powerup")},
        }
        tables = {
            "start": game_map.starts @ (cols, 1),
            "wall": _padded(board.walls.ravel(), area),
            "hill": _padded(board.hills.ravel() - 1, area),
            "hill_size": np.bincount(board.hills.ravel(), minlength=slots + 1)[1:],
            "neighbour": _padded(board.neighbours(), area),
            "grid_spot": _padded(row * layout.grid[1] + col, area),
            "empty_code": empty_code,
            "empty_index": layout.cell_index[empty_code],
            "cell_index": layout.cell_index,
            "wave_pairs": _padded(wave_pairs, area + 2),
            "spawns": _padded(spawns, math.ceil(len(spawns) / SPAWN_BLOCK) * SPAWN_BLOCK),
        }
        fields: dict[str, Any] = {
            **{name: Constant(int, value=value) for name, value in numbers.items()},
            **{name: Constant(np.int16, value=table) for name, table in tables.items()},
            "paint": State(np.int8, "area"),
            "powerup": State(bool, "area"),
            "beacon_bits": State(int, 2, "beacon_words"),  # a bit for each cell, which is quick to list
            "holder": State(int, "hill_slots"),
            "position": State(int, 2),
            "stamina": State(int, 2),
            **{name: State(int) for name in ("turn", "moves", "mover", "next_spawn")},
            "over": State(bool),
            "may_follow_with_beacon": State(bool),
            # These follow from the fields above, and are kept up to date as those change.
            "seen_cells": State(np.int16, 2, "grid_area"),
            "hill_lead": State(int),  # hill cells of player 1, less those of player 2
            "hill_cells": State(int, "hill_slots", 2),
            **{name: State(int, 2) for name in ("territory", "hills_held", "num_beacons")},
            "coin": Parameter(int),  # who wins equal bids: +1, -1, or 0 for a fair coin
            "shuffled": Scratch(np.int16, area + 2),
        }
        choices = (FORFEIT, area, MAX_BID + 1) if self.masked else (FORFEIT + 1, area + 1, MAX_BID + 1, 2)
        return Spec(
            source="paint.cu",
            groups={"players": Group(2, layout.tokens, Discrete(*choices), masked=self.masked)},
            fields=fields,
            sizes=sizes,
            metrics=("winner", "turns", *ENDINGS),
            turn="mover",
            team_size=32,  # one member plays, so more than a warp would only wait
        )

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        from warpenv.envs.paint.drawing import draw

        return draw(self.parsed()[0].board, data)

    def fixed_policies(self, data: Path | None = None) -> Mapping[str, "FixedPolicy"]:
        from warpenv.envs.paint.greedy import greedy_policy
        from warpenv.policies import FixedPolicy

        if not self.masked:
            return {}
        game_map, layout = self.parsed()
        return {"greedy": FixedPolicy(partial(greedy_policy, board=game_map.board, layout=layout))}


def _padded(table: NDArray, length: int) -> NDArray:
    return np.concatenate([table, np.zeros((length - len(table), *table.shape[1:]), table.dtype)])


def _spawns(game_map: Map) -> NDArray[np.int64]:
    """The listed power-ups as (round, cell), and a last entry whose round never comes."""
    listed = np.empty((0, 3), np.int64) if isinstance(game_map.powerups, Waves) else game_map.powerups
    # An entry waits for those ahead of it.
    due = np.maximum.accumulate(listed[:, 0]).clip(0, MAX_TURNS)
    cells = listed[:, 1:] @ (game_map.board.shape[1], 1)
    return np.vstack([np.column_stack([due, cells])[~game_map.board.walls.ravel()[cells]], (MAX_TURNS, 0)])


def _wave_pairs(game_map: Map) -> NDArray[np.int64]:
    """Each mirror pair of cells without a wall, and then each start with its mirror."""
    if not isinstance(game_map.powerups, Waves):
        return np.empty((0, 2), np.int64)
    walls = game_map.board.walls
    cell = np.arange(walls.size)
    axes = {"horizontal": (0,), "vertical": (1,), "origin": (0, 1)}[game_map.powerups.symmetry]
    mirror = np.flip(cell.reshape(walls.shape), axes).ravel()
    free = ~(walls | np.flip(walls, axes)).ravel()
    first = np.concatenate([cell[free & (cell <= mirror)], game_map.starts @ (walls.shape[1], 1)])
    return np.column_stack([first, mirror[first]])
