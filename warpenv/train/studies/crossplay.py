"""Cross-play: every policy on one side with every policy on the other, as a matrix."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tabulate import tabulate
from tqdm import tqdm

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.evaluation import Evaluation, evaluate
from warpenv.policies import FixedPolicy, LineUp, find_policy, joint_settings, seats_of
from warpenv.report import Row, cell
from warpenv.runtime import seeding
from warpenv.seats import Returns, Seats, are_competitive, seats_named, winners
from warpenv.sim.inputs import ActionDict
from warpenv.sim.step import Step
from warpenv.sim.trees import flattened
from warpenv.train.studies.results import Results, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAME = "cross-play"
VALUES_AT_ONCE = 2**24  # observed in one simulator, which plays a square block of the matrix
MAX_LABELLED = 12  # policies, up to which the heat map shows its numbers
TITLES = {
    "return_row": "return of the row's seats",
    "return_column": "return of the column's seats",
    "win_rate_row": "win rate of the row's seats",
}

Cell = tuple[int, int]  # the numbers of the row's policy and of the column's


def cross_play(
    env: registry.EnvironmentLike,
    policies: Mapping[str, FixedPolicy] | Sequence[str],
    rows: Sequence[str] = (),
    *,
    others: Mapping[str, FixedPolicy] | None = None,
    episodes: int = 64,
    seed: int = 0,
    device: str | torch.device = "auto",
    win_rates: bool = False,
) -> Results:
    """Play `episodes` for each pair of `policies`, which are named ones or a dict by label.

    The row's policy plays the seats that `rows` names: by default the first group, or the first agent of a
    lone group. `others` gives seats to policies that stay the same, and the column's plays all the rest.
    Every pair starts from the same states. A constant-sum game gets win rates, as any does with `win_rates`.

    Raises ValueError if either side has no seat, or if the policies need different simulators.
    """
    env, others = registry.resolve(env), others or {}
    if not isinstance(policies, Mapping):
        policies = {name: find_policy(env, name) for name in policies}
    if not policies or episodes < 1:
        raise ValueError(f"cross-play needs a policy and an episode; got {len(policies)} and {episodes}")
    match = _Match(env, list(policies.values()), rows, others, episodes, seed, device)
    outcomes: dict[Cell, Evaluation] = {}
    for block in tqdm(match.blocks(), unit="block", leave=False, disable=None):
        outcomes |= match.play(block)

    labels = list(policies)
    win_rates = win_rates or are_competitive([outcome.returns for outcome in outcomes.values()])
    table = [
        {"row": labels[row], "column": labels[column]} | match.figures(outcomes[row, column], win_rates)
        for row, column in sorted(outcomes)
    ]
    matrices = _matrices(table, len(labels))
    sides = {"row": _described(match.row_seats), "column": _described(match.column_seats)}
    details = {"environment": type(env).__name__, "settings": env.model_dump(mode="json"), "seed": seed}
    details |= {"seats": sides, "policies": labels}
    details["matrices"] = {key: [list(map(cell, line)) for line in each] for key, each in matrices.items()}
    draw = partial(_draw, matrices, labels, sides, type(env).__name__)
    return Results(NAME, table, _text(matrices, labels, sides), draw, details)


class _Match:
    """Who sits where, and the playing of many pairs in one simulator."""

    def __init__(
        self,
        env: Environment,
        policies: list[FixedPolicy],
        rows: Sequence[str],
        others: Mapping[str, FixedPolicy],
        episodes: int,
        seed: int,
        device: str | torch.device,
    ) -> None:
        self.env, self.policies, self.episodes, self.device = env, policies, episodes, device
        self.settings = joint_settings([*policies, *others.values()])
        self.groups = env.declare().groups
        self.others = list(zip(others.values(), seats_of(self.groups, others), strict=True))
        free = {name: ~taken for name, taken in seats_named(self.groups, others).items()}
        self.row_seats = seats_named(self.groups, rows or _first_side(free))
        self.column_seats = {name: free[name] & ~self.row_seats[name] for name in free}
        if any((self.row_seats[name] & ~free[name]).any() for name in free):
            raise ValueError(f"the rows' seats, {', '.join(rows)}, include one that another policy plays")
        if not any(seats.any() for seats in self.column_seats.values()):
            raise ValueError("cross-play needs two sides, and no agent is left for the columns' policies")
        self.seeds = np.random.SeedSequence(seeding.checked(seed)).generate_state(episodes, np.uint64)

    def blocks(self) -> list[list[Cell]]:
        """All cells, in square blocks. A block of n × n needs only 2n networks, each on many rows."""
        observed = sum(
            group.size * element.size
            for group in self.groups.values()
            for _, element in flattened(group.stacked(self.settings.get("stack", 1)).observation)
        )
        side = max(1, math.isqrt(VALUES_AT_ONCE // (max(observed, 256) * self.episodes)))
        parts = np.array_split(np.arange(len(self.policies)), math.ceil(len(self.policies) / side))
        return [list(product(rows.tolist(), columns.tolist())) for rows, columns in product(parts, parts)]

    def play(self, cells: list[Cell]) -> dict[Cell, Evaluation]:
        """The episodes of each cell."""
        row_policy, column_policy = np.repeat(cells, self.episodes, axis=0).T[:, :, None]  # (envs, 1) each

        def seats_of_policy(number: int) -> Seats:
            return {
                name: (row_policy == number) & self.row_seats[name]
                | (column_policy == number) & self.column_seats[name]
                for name in self.groups
            }

        seated = [(self.policies[number], seats_of_policy(number)) for number in np.unique(cells)]
        with registry.make(self.env, len(row_policy), self.device, "next_step", **self.settings) as sim:
            line_up, warms_up = LineUp(sim, [*seated, *self.others]), sim.env.warm_up_episodes() > 0

            def play(step: Step) -> ActionDict:
                if not warms_up:  # so each replica's first episode is its last
                    line_up.dismiss(step.terminated | step.truncated)
                return line_up(step)

            whole = evaluate(sim, play, np.tile(self.seeds, len(cells)), record=())
        starts = range(0, len(row_policy), self.episodes)
        return {
            each: whole.part(slice(at, at + self.episodes)) for each, at in zip(cells, starts, strict=True)
        }

    def figures(self, outcome: Evaluation, win_rates: bool) -> Row:
        """One cell's line of the table. A side wins if its best agent earns more than the other's."""
        sides = {
            "row": _of(outcome.returns, self.row_seats),
            "column": _of(outcome.returns, self.column_seats),
        }
        figures: Row = {"episodes": self.episodes}
        for side, returns in sides.items():
            figures[f"return_{side}"] = cell(returns.mean())
            figures[f"return_{side}_sd"] = cell(returns.mean(1).std())
        if win_rates:
            won = winners(np.stack([returns.max(1) for returns in sides.values()], -1))
            figures |= {
                f"win_rate_{side}": cell(each.mean()) for side, each in zip(sides, won.T, strict=True)
            }
            figures["tie_rate"] = cell((~won.any(1)).mean())
        figures["length"] = cell(outcome.lengths.mean(dtype=float))
        return figures | {
            f"metric_{name}": cell(each.mean(dtype=float)) for name, each in outcome.metrics.items()
        }


def _first_side(free: Seats) -> list[str]:
    groups = [name for name, seats in free.items() if seats.any()]
    if not groups:
        return []
    agents = np.flatnonzero(free[groups[0]])
    return [f"{groups[0]}.{agent}" for agent in (agents if len(groups) > 1 else agents[:1])]


def _of(returns: Returns, seats: Seats) -> np.ndarray:
    """The returns of those agents: (episodes, agents)."""
    return np.concatenate([returns[name][:, chosen] for name, chosen in seats.items()], 1, dtype=float)


def _described(seats: Seats) -> str:
    names = []
    for group, chosen in seats.items():
        edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
        for first, stop in edges:
            span = f".{first}" if stop == first + 1 else f".{first}-{stop - 1}"
            names.append(group if chosen.all() else group + span)
    return ", ".join(names)


def _matrices(table: list[Row], size: int) -> dict[str, np.ndarray]:
    """The row's return, and the win rate, or else the column's return if that is another."""
    keys = ["return_row", "win_rate_row" if "win_rate_row" in table[0] else "return_column"]
    matrices = {key: np.array([line[key] for line in table], float).reshape(size, size) for key in keys}
    if np.allclose(matrices["return_row"], matrices.get("return_column", np.nan)):
        del matrices["return_column"]
    return matrices


def _text(matrices: dict[str, np.ndarray], labels: list[str], sides: dict[str, str]) -> str:
    parts = [f"The row's policy plays {sides['row']}, and the column's plays {sides['column']}."]
    numbers = range(1, len(labels) + 1)
    for key, matrix in matrices.items():
        lines = [[f"{n}: {label}", *line] for n, label, line in zip(numbers, labels, matrix, strict=True)]
        table = tabulate(lines, [TITLES[key], *map(str, numbers)], floatfmt=_format_for(matrix))
        if len(labels) > 1:
            own = np.eye(len(labels), dtype=bool)
            alike, mixed = matrix[own].mean(), matrix[~own].mean()
            table += f"\nThe mean is {alike:.4g} on the diagonal, and {mixed:.4g} off it."
        parts.append(table)
    return "\n\n".join(parts)


def _format_for(matrix: np.ndarray) -> str:
    """One format for all its numbers, in which the largest has three digits, or two if it is below 1."""
    largest = np.abs(matrix[np.isfinite(matrix)]).max(initial=0) or 1
    decimals = (2 if largest >= 1 else 1) - math.floor(math.log10(largest))
    return f"z.{max(decimals, 0)}f"


def _draw(matrices: dict[str, np.ndarray], labels: list[str], sides: dict[str, str], title: str) -> "Figure":
    from matplotlib.figure import Figure

    size, names = len(labels), list(map(plain, labels))
    inches = min(1.8 + 0.45 * size, 8.0) + 0.07 * max(map(len, labels))
    figure = Figure(figsize=((inches + 1) * len(matrices), inches + 0.3), layout="constrained")
    figure.suptitle(title)
    font_size = min(10, 400 / size)
    for place, (key, matrix) in enumerate(matrices.items(), 1):
        axes = figure.add_subplot(1, len(matrices), place, title=TITLES[key])
        axes.set(xlabel=f"plays {sides['column']}", ylabel=f"plays {sides['row']}")
        axes.set_xticks(range(size), names, rotation=45, ha="right", rotation_mode="anchor", size=font_size)
        axes.set_yticks(range(size), names, size=font_size)
        image = axes.imshow(matrix, interpolation="nearest", **_colours(key, matrices))
        figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.04, 1)))
        if size <= MAX_LABELLED:
            for (row, column), value in np.ndenumerate(matrix):
                is_dark = np.dot(image.cmap(image.norm(value))[:3], (0.3, 0.6, 0.1)) < 0.5
                text = format(value, _format_for(matrix))
                axes.text(column, row, text, ha="center", va="center", size=8, color="w" if is_dark else "k")
    return figure


def _colours(key: str, matrices: dict[str, np.ndarray]) -> dict[str, Any]:
    """Where a game is won or lost, two colours meet at an even result."""
    matrix = matrices[key]
    if key == "win_rate_row":
        return {"cmap": "RdBu", "vmin": 0, "vmax": 1}
    if "win_rate_row" in matrices and matrix.min() < 0 < matrix.max():
        return {"cmap": "RdBu", "vmin": -abs(matrix).max(), "vmax": abs(matrix).max()}
    return {"cmap": "viridis"}
