"""What the tests of Hanabi share: dealing given decks, and two ways to choose the mover's move."""

import numpy as np
import torch

from tests.grids.comparing import put, state


def deal(sim, decks):
    """Start games from (envs, deck size) cards, and give the first step."""
    sim.reset(seed=0)
    hands = sim.data["hands"]
    put(sim, deck=decks, hands=np.array(decks)[..., : hands[0].numel()].reshape(-1, *hands.shape[1:]))
    return sim.observe()


def make_moves(sim, moves):
    """The mover of each replica makes its move, and the others pass."""
    group = sim.groups["players"]
    on_turn = sim.data["mover"][:, None] == torch.arange(group.size, device=sim.device)
    moves = torch.as_tensor(moves, device=sim.device).view(-1, 1)
    return sim.step(torch.where(on_turn, moves, group.actions.num_choices - 1))


def _best_allowed(sim, step, preference):
    allowed = step.action_mask["players"].cpu().numpy()[np.arange(sim.num_envs), sim.data["mover"].cpu()]
    return np.where(allowed, preference, -np.inf).argmax(-1)


def random_moves(sim, step, rng):
    return _best_allowed(sim, step, rng.random(step.action_mask["players"].shape[::2]))


def peeking_moves(sim, step, rng):
    """A mover who sees its own cards plays one that fits, or else hints or discards one that can be spared.

    The higher the replica, the more often it moves at random instead.
    """
    data, tables, replica = state(sim), sim.env.tables, np.arange(sim.num_envs)[:, None]
    hand = data["hands"][replica[:, 0], data["mover"]].clip(max=len(tables.copies) - 1)
    colour, rank = np.divmod(hand, tables.num_ranks)
    wait = rank - data["fireworks"][replica, colour]
    is_last_copy = tables.copies[hand] - data["discarded"][replica, hand] == 1

    noise = rng.random(step.action_mask["players"].shape[::2])
    preference, size = 2 * noise, tables.hand_size
    preference[:, :size] = np.where(wait < 0, 1.9, np.where(is_last_copy, -2, -1 + wait / 10))
    preference[:, size : 2 * size] = np.where(wait == 0, 10 - rank, -3)
    errs = rng.random(replica.shape) < 0.3 * (replica / sim.num_envs) ** 2
    return _best_allowed(sim, step, np.where(errs, noise, preference))
