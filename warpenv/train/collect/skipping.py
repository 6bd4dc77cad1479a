"""Acting on a CPU where most steps are forced: the network runs only for the agents that have a choice."""

from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from warpenv.train.collect.actor import SKIPPING_PAYS_BELOW, Actor, Decision, Situation
from warpenv.train.cpu_graphs import rounded_up
from warpenv.train.execution import Execution

# The rows that are picked are padded, to this many at least, and to one of this many sizes in an octave.
FEWEST_ROWS, SIZES_AN_OCTAVE = 32, 4


def can_skip(actor: Actor, execution: Execution) -> bool:
    """Whether a `Skipper` can act for this actor, and is wanted.

    On a GPU it would wait for the device at every step.
    """
    wanted = execution.speed.skip_forced and execution.device.type == "cpu"
    return wanted and actor.may_skip


class Skipper:
    """Samples for the agents that have a choice, and gives all others their first allowed action.

    Masks are read through numpy, whose calls cost a quarter of torch's on the few values of one step.
    """

    def __init__(self, actor: Actor, execution: Execution) -> None:
        self.actor = actor
        starts = accumulate(actor.network.actions.branches, initial=0)
        self._branches = [slice(start, stop) for start, stop in pairwise(starts)]
        self._graphed_sample = execution.cpu_graphed(self._sample)

    def record(self, situation: Situation, into: Decision, among: Tensor) -> bool:
        """Like `Actor.record`, for the agents where `among`, (envs, agents), is true.

        Returns False, having done nothing, where too many of all agents choose for skipping to pay.
        """
        assert situation.mask is not None
        mask = situation.mask.numpy()
        rows = np.empty(0, np.int64)
        if np.count_nonzero(mask) > len(mask) * len(self._branches):  # else nobody has a choice
            rows = np.flatnonzero(self.actor.has_choice(situation.mask) & among.view(-1))
        if len(rows) > SKIPPING_PAYS_BELOW * len(mask):
            return False
        discrete, log_prob = into.action["discrete"].numpy(), into.log_prob.numpy()
        for branch, choices in enumerate(self._branches):
            discrete[:, branch] = mask[:, choices].argmax(-1)
        log_prob[:] = 0
        if len(rows):
            padded = np.resize(rows, rounded_up(max(len(rows), FEWEST_ROWS), SIZES_AN_OCTAVE))
            drawn = self._graphed_sample(situation, torch.from_numpy(padded))
            discrete[rows], log_prob[rows] = (each.numpy()[: len(rows)] for each in drawn)
        return True

    @torch.no_grad()
    def _sample(self, situation: Situation, rows: Tensor) -> tuple[Tensor, Tensor]:
        action, distribution = self.actor.choose(situation, rows, explore=True)
        return action["discrete"], distribution.log_prob(action)
