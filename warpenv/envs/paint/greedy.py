"""A simple scripted player, which sees only its tokens and its mask."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from warpenv.envs.paint.board import Board
from warpenv.envs.paint.environment import END_TURN, ERASE, FORFEIT, MOVE, PAINT, TRAVEL, Paint
from warpenv.envs.paint.layouts import CELL, Layout
from warpenv.policies import Policy
from warpenv.schema import views
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step

_FAR = 10_000


def greedy_policy(sim: Simulator) -> Policy:
    """Both players of a `paint` simulator, played greedily."""
    assert isinstance(sim.env, Paint)
    game_map, layout = sim.env.parsed()
    player = GreedyPlayer(game_map.board, layout).to(sim.device)

    def play(step: Step) -> ActionDict:
        actions = player(step.obs["players"].flatten(0, 1), step.action_mask["players"].flatten(0, 1))
        return {"players": actions.view(sim.num_envs, 2, -1)}

    return play


class GreedyPlayer(nn.Module):
    """Bids 0, and then takes the first of these that it can, without looking ahead:

    1. step onto the opponent, if that wins;
    2. paint an unpainted hill cell;
    3. as the turn's one move, step towards the nearest hill cell (or any, without hills) not its own;
    4. paint any unpainted cell, with stamina above 50;
    5. end the turn.
    """

    neighbour: Tensor
    goals: Tensor
    distance: Tensor
    is_hill: Tensor
    spot: Tensor
    owner: Tensor

    def __init__(self, board: Board, layout: Layout) -> None:
        super().__init__()
        self.tokens, self.cols = layout.tokens, board.shape[1]
        neighbour = board.neighbours()
        cell, direction = np.nonzero(neighbour >= 0)
        steps = coo_array((np.ones(len(cell)), (cell, neighbour[cell, direction])), (len(neighbour),) * 2)
        goals = np.flatnonzero(board.hills if board.hill_ids else ~board.walls)
        distance = shortest_path(steps.tocsr(), unweighted=True, indices=goals)
        row, col = np.divmod(np.arange(len(neighbour)), self.cols)
        # Where a layout hides the paint under a beacon, the beacon's owner is the best guess.
        features, owner = CELL.value(np.arange(len(CELL))), np.zeros(self.tokens.vocabulary_size)
        np.add.at(owner, layout.cell_index + self.tokens.offset("cells"), features["paint"])
        if layout.name == "compact":
            np.add.at(owner, layout.cell_index + self.tokens.offset("cells"), features["beacon"])
        tables = {
            "neighbour": neighbour,
            "goals": goals,
            "distance": np.ascontiguousarray(distance.T.clip(max=_FAR), np.float32),  # (cells, goals)
            "is_hill": (board.hills > 0).ravel(),
            "spot": row * layout.grid[1] + col,
            "owner": np.sign(owner).astype(np.int8),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table))

    def forward(self, observation: Tensor, mask: Tensor) -> Tensor:
        """Actions `(players, 3)` for tokens `(players, size)` and masks `(players, choices)`."""
        seen = views(self.tokens, observation)
        me, opponent = (
            seen[name].long() - self.tokens.offset(name) for name in ("my_position", "opponent_position")
        )
        owner = self.owner[seen["cells"].flatten(1)[:, self.spot]]  # (players, cells)
        near = self.neighbour[me[:, 0] * self.cols + me[:, 1]].clamp(
            min=0
        )  # the mask rules out those clamped
        near_owner, meets = owner.gather(1, near), near == (opponent[:, :1] * self.cols + opponent[:, 1:])
        wanted = owner[:, None, self.goals] <= 0
        distance = torch.where(wanted, self.distance[near], _FAR).amin(-1)
        rich = seen["my_stamina"][:, None] > int(self.tokens.encode_segment("my_stamina", 50))
        moved = mask[:, END_TURN, None]

        score = torch.full((len(mask), FORFEIT), -3.0, device=mask.device)
        score[:, END_TURN] = 0
        score[:, PAINT:MOVE] = torch.where(
            near_owner == 0, torch.where(self.is_hill[near], 4, 2 * rich - 1), -1
        )
        walk = torch.where(moved, -1, 2 + 1 / (2 + distance))
        score[:, MOVE:ERASE] = torch.where(meets, torch.where(near_owner < 0, -2, 5), walk)
        score[:, TRAVEL] = -4
        entry = score.masked_fill(~mask[:, :FORFEIT], -torch.inf).argmax(1)
        target = mask[:, FORFEIT : FORFEIT + len(self.spot)].int().argmax(1)
        return torch.stack([entry, target, torch.zeros_like(entry)], 1)
