"""Playing a match log's entries through the `paint` environment."""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from warpenv import Simulator, make
from warpenv.envs.paint.actions import END_TURN, ERASE, FORFEIT, MAX_BID, MOVE, PAINT, TRAVEL
from warpenv.envs.paint.board import DIRECTIONS, Map, Waves, format_map, parse_map
from warpenv.envs.paint.environment import ENDINGS, Paint
from warpenv.envs.paint.logs import LogFields, LogSource, Match, read_fields, read_match

_RULES_BY_MAJOR_VERSION = {"1": "early", "2": "final"}


class _Paint(BaseModel):
    name: Literal["Paint"]
    location: tuple[int, int]


class _Move(BaseModel):
    name: Literal["Move"]
    direction: str | int | None = None
    move_type: Literal["REGULAR", "ERASE", "BEACON_TRAVEL"] = "REGULAR"
    place_beacon: bool = False
    beacon_target: tuple[int, int] | None = None


_Turn = list[_Paint | _Move] | _Paint | _Move | Literal["NONE"]


class _Turns(LogFields):
    p1_bid: Annotated[int, Field(ge=0, le=MAX_BID)]
    p2_bid: Annotated[int, Field(ge=0, le=MAX_BID)]
    map_string: str | None = None
    engine_version: str | None = None
    actions: list[_Turn]


class Replay(NamedTuple):
    """What the environment made of a log."""

    tokens: NDArray[np.int32]  # (frames, player, size): what each player observes at the log's frames
    winner: int | None  # +1, -1, 0 for a tie, or None where the rules had not ended the game
    reason: str | None


def replay(log: LogSource, rules: str | None = None, layout: str = "compact", device: str = "auto") -> Replay:
    """Play a log's bids and entries, illegal ones included, from the start of the game.

    `rules` are by default those of the log's `engine_version`, and "final" for a log without one.
    Raises ValueError for a broken log, or for an engine whose rules are not implemented.
    """
    match, turns = read_match(log), read_fields(_Turns, log)
    if match.first_mover is None:
        raise ValueError("the log does not say who moved first: it needs parity_playing")
    sim = make(
        Paint,
        device=device,
        autoreset="disabled",
        map=_map_string(match, turns.map_string),
        rules=_rules_of(match, turns.engine_version) if rules is None else rules,
        layout=layout,
        masked=False,
    )
    sim.data["coin"] = match.first_mover
    step = sim.reset(seed=0)
    frames = [step.obs["players"][0].clone()]

    def play(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        sim.step({"players": torch.tensor([[first, second]], device=sim.device)}, out=step)
        return bool(step.terminated)

    over = play((0, 0, turns.p1_bid, 0), (0, 0, turns.p2_bid, 0))
    for turn in turns.actions[1:]:
        if over:
            break
        over = any(play(action, action) for action in _actions(_entries(turn), sim, match))
        frames.append(step.obs["players"][0].clone())
    sim.check_errors()
    reason = next((name.upper() for name in ENDINGS if step.episode[name].item()), None)
    return Replay(torch.stack(frames).cpu().numpy(), int(step.episode["winner"]) if over else None, reason)


def _rules_of(match: Match, engine_version: str | None) -> str:
    if not engine_version:
        return "final"
    rules = _RULES_BY_MAJOR_VERSION.get(engine_version.partition(".")[0])
    if rules is None:
        raise ValueError(
            f"the rules of engine_version {engine_version!r} are not known: pass rules='early' or 'final'"
        )
    if rules == "early" and match.cells["beacon"].value.any():
        raise ValueError(
            f"the log has beacons, whose rules in engine_version {engine_version!r} are not implemented. "
            "An engine that does not know its version writes 1.0.0; for such a log, pass rules='final'"
        )
    return rules


def _entries(turn: _Turn) -> list[_Paint | _Move]:
    if isinstance(turn, list):
        return turn
    return [] if turn == "NONE" else [turn]


def _actions(entries: list[_Paint | _Move], sim: Simulator, match: Match) -> Iterator[tuple[int, ...]]:
    """Lazily, because a paint's direction depends on where the entries before it have led."""
    rows, cols = match.board.shape
    for entry in entries:
        if isinstance(entry, _Paint):
            row, col = divmod(int(sim.data["position"][0, int(sim.data["mover"])]), cols)
            offset, offsets = (entry.location[0] - row, entry.location[1] - col), list(DIRECTIONS.values())
            choice = PAINT + offsets.index(offset) if offset in offsets else FORFEIT
            yield choice, 0, 0, 0
        elif entry.move_type == "BEACON_TRAVEL":
            row, col = entry.beacon_target or (-1, -1)
            nowhere = sim.groups["players"].actions.branches[1] - 1
            target = row * cols + col if 0 <= row < rows and 0 <= col < cols else nowhere
            yield TRAVEL, target, 0, int(entry.place_beacon)
        elif entry.direction in DIRECTIONS:
            kind = ERASE if entry.move_type == "ERASE" else MOVE
            yield kind + list(DIRECTIONS).index(str(entry.direction)), 0, 0, int(entry.place_beacon)
        else:
            yield FORFEIT, 0, 0, 0
    yield END_TURN, 0, 0, 0


def _map_string(match: Match, logged: str | None) -> str:
    if logged and logged.strip() and not isinstance(parse_map(logged).powerups, Waves):
        return logged
    frame, cell, present = match.cells["powerup"]
    spawns = np.column_stack([frame // 2, *np.divmod(cell, match.board.shape[1])])[present == 1]
    return format_map(Map(match.board, match.position[:, 0], spawns))
