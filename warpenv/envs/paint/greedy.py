"""A simple scripted player, which sees only its tokens and its mask."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from warpenv import Simulator, Step
from warpenv.envs.paint.actions import END_TURN, ERASE, FORFEIT, MOVE, PAINT, TRAVEL
from warpenv.envs.paint.board import Board
from warpenv.envs.paint.layouts import CELL, TokenLayout
from warpenv.policies import PolicyFunction
from warpenv.schema import views

_FAR = 10_000  # steps: the distance of what cannot be reached
_SPARE_STAMINA = 50
# The score of each kind of entry. The player makes the allowed one that scores highest.
_WIN, _PAINT_HILL, _WALK, _PAINT_ANY, _END_TURN = 5, 4, 2, 1, 0
_POINTLESS, _LOSE, _UNUSED, _TRAVEL = -1, -2, -3, -4


def greedy_policy(sim: Simulator, board: Board, layout: TokenLayout) -> PolicyFunction:
    """Both players of a `paint` simulator with this board and layout, played greedily."""
    player = GreedyPlayer(board, layout).to(sim.device)

    def play(step: Step) -> dict[str, Tensor]:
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

    neighbour: Tensor  # (cells, directions): the cell one step away, or -1
    goals: Tensor  # the cells that it walks to
    distance: Tensor  # (cells, goals)
    is_hill: Tensor  # (cells,)
    spot: Tensor  # (cells,): each one's place in the layout's grid
    owner: Tensor  # by token: +1 for a cell of its own, -1 for the opponent's

    def __init__(self, board: Board, layout: TokenLayout) -> None:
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
            "distance": np.ascontiguousarray(distance.T.clip(max=_FAR), np.float32),
            "is_hill": (board.hills > 0).ravel(),
            "spot": row * layout.grid[1] + col,
            "owner": np.sign(owner).astype(np.int8),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table))

    def forward(self, observation: Tensor, mask: Tensor) -> Tensor:
        """Actions `(players, 3)` for tokens `(players, size)` and masks `(players, choices)`."""
        seen = views(self.tokens, observation)
        owner = self.owner[seen["cells"].flatten(1)[:, self.spot]]  # (players, cells)
        # These are (players, directions). The mask rules out the directions that are clamped.
        near = self.neighbour[self._cell_at(seen, "my_position")].clamp(min=0)
        near_owner = owner.gather(1, near)
        meets_opponent = near == self._cell_at(seen, "opponent_position")[:, None]
        wanted = owner[:, None, self.goals] <= 0
        distance = torch.where(wanted, self.distance[near], _FAR).amin(-1)

        rich = seen["my_stamina"][:, None] > int(self.tokens.encode_segment("my_stamina", _SPARE_STAMINA))
        paint_floor = torch.where(rich, _PAINT_ANY, _POINTLESS)
        paint_free_cell = torch.where(self.is_hill[near], _PAINT_HILL, paint_floor)
        has_moved = mask[:, END_TURN, None]
        walk = torch.where(has_moved, _POINTLESS, _WALK + 1 / (2 + distance))  # the nearer, the better
        collide = torch.where(near_owner < 0, _LOSE, _WIN)

        score = torch.full((len(mask), FORFEIT), float(_UNUSED), device=mask.device)
        score[:, END_TURN] = _END_TURN
        score[:, PAINT:MOVE] = torch.where(near_owner == 0, paint_free_cell, _POINTLESS)
        score[:, MOVE:ERASE] = torch.where(meets_opponent, collide, walk)
        score[:, TRAVEL] = _TRAVEL
        entry = score.masked_fill(~mask[:, :FORFEIT], -torch.inf).argmax(1)
        target = mask[:, FORFEIT : FORFEIT + len(self.spot)].int().argmax(1)
        return torch.stack([entry, target, torch.zeros_like(entry)], 1)

    def _cell_at(self, seen: dict[str, Tensor], segment: str) -> Tensor:
        """(players,): the cell that a segment's row and column name."""
        row, col = (seen[segment].long() - self.tokens.offset(segment)).unbind(1)
        return row * self.cols + col
