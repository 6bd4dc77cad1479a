"""Acting for some of a group's agents, while other policies play the rest."""

from collections.abc import Mapping

import torch
from torch import Tensor

from warpenv.policies import GroupActions, first_allowed
from warpenv.sim.step import Step
from warpenv.train.collect.actor import Actor


@torch.no_grad()
def play_seated(actor: Actor, step: Step, rows: Tensor, actions: GroupActions, greedy: bool) -> None:
    """Write the actions of the agents numbered in `rows` into the group's contiguous `actions`.

    The network is spared the agents that have no choice, as half of them have in a game of turns.
    """
    actor.forget_past_episodes(step)
    situation = actor.situation(step)
    if actor.may_skip and situation.mask is not None:
        mask = situation.mask[rows]
        _put(actions, rows, first_allowed(mask, actor.network.actions.branches))
        rows = rows[actor.has_choice(mask)]
    if len(rows):
        _put(actions, rows, actor.network.for_simulator(actor.choose(situation, rows, greedy)[0]))


def _put(actions: GroupActions, rows: Tensor, values: GroupActions) -> None:
    if isinstance(actions, Tensor) and isinstance(values, Tensor):
        actions.flatten(0, 1)[rows] = values.to(actions.dtype)
    elif isinstance(actions, Mapping) and isinstance(values, Mapping):
        for kind, part in values.items():
            _put(actions[kind], rows, part)
