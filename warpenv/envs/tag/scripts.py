"""Simple chasers and evaders for the two games. They read the state, and draw nothing at random."""

import math

import torch
from torch import Tensor

from warpenv import Simulator, Step
from warpenv.policies import PolicyFunction

MOVES = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]  # of the gridworld, by choice
WALL_WEIGHT = 0.5  # how much a continuous runner minds a wall, against a tagger that is as near
NEAREST = 1e-3  # distances are floored here, so that pushes stay finite


def gridworld_policy(sim: Simulator) -> PolicyFunction:
    """Each tagger moves closest to the runner, who moves furthest from the nearest tagger."""
    moves = torch.tensor(MOVES, device=sim.device)
    x, y, length = sim.data["x"], sim.data["y"], sim.data["grid_length"]

    def play(step: Step) -> dict[str, Tensor]:
        cells = torch.stack([x, y], -1).long()  # (envs, agents, 2), with the runner last
        after = (cells[:, :, None] + moves).clamp(min=0).minimum(length)  # (envs, agents, moves, 2)
        to_runner = (after[:, :-1] - cells[:, -1:, None]).square().sum(-1)  # (envs, taggers, moves)
        to_taggers = (after[:, -1:] - cells[:, :-1, None]).square().sum(-1)
        # Staying is choice 0 and wins a tie, so nobody walks into a wall.
        return {"taggers": to_runner.argmin(-1), "runners": to_taggers.amin(1, keepdim=True).argmax(-1)}

    return play


def continuous_policy(sim: Simulator) -> PolicyFunction:
    """Each tagger heads for the nearest runner. Runners flee from taggers and walls at their top speed."""
    data, taggers = dict(sim.data), sim.groups["taggers"].size

    def steer(agents: slice, wanted: Tensor) -> Tensor:
        """The choices, (envs, agents, 2), that come closest to the `wanted` move, which is complex."""
        speeds = (data["speed"] + data["acceleration"])[:, agents, None] + data["acceleration_table"]
        headings = data["direction"][:, agents, None] + data["turn_table"]
        speed_error = (speeds - wanted.abs()[..., None]).abs()
        heading_error = ((headings - wanted.angle()[..., None] + math.pi) % math.tau - math.pi).abs()
        return torch.stack([speed_error.argmin(-1), heading_error.argmin(-1)], -1)

    def push(gap: Tensor) -> Tensor:
        """Along each `gap`, with the inverse square of its length."""
        return gap / gap.abs().clamp(min=NEAREST) ** 3

    def play(step: Step) -> dict[str, Tensor]:
        places = torch.complex(data["x"], data["y"])  # (envs, agents), as x + iy
        gaps = places[:, None, taggers:] - places[:, :taggers, None]  # (envs, taggers, runners)
        distances = gaps.abs().masked_fill(~step.alive["runners"][:, None], math.inf)
        to_nearest = gaps.gather(2, distances.argmin(2, keepdim=True)).squeeze(2)

        x, y = (data[axis][:, taggers:].clamp(min=NEAREST) for axis in "xy")
        room_x, room_y = ((data["grid_length"] - each).clamp(min=NEAREST) for each in (x, y))
        from_walls = torch.complex(push(x) - push(room_x), push(y) - push(room_y))
        away = (push(gaps).sum(1) + WALL_WEIGHT * from_walls).sgn()
        top_speed = data["max_speed"] * data["skill_level_runner"]
        fleeing = steer(slice(taggers, None), away * top_speed)
        return {
            "taggers": steer(slice(taggers), to_nearest),
            "runners": fleeing * step.alive["runners"][..., None],  # those that have left have only choice 0
        }

    return play
