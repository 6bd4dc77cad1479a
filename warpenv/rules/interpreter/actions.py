"""The caller's actions, as cuda_src/warpenv/engine/actions.cuh treats them: checked, made legal, or drawn."""

import numpy as np

from warpenv.declare.description import GroupDescription
from warpenv.rules.interpreter.stream import Moment, Stream
from warpenv.runtime.faults import error_of
from warpenv.runtime.plan.layout import CHOICES_PER_WORD, mask_words
from warpenv.runtime.protocol import FaultKind


def by_branch(group: GroupDescription, mask: np.ndarray) -> list[np.ndarray]:
    """Each branch's part of an (agents, choices) mask."""
    return np.split(mask, group.actions.starts[1:-1], axis=1)


def packed(group: GroupDescription, mask: np.ndarray) -> np.ndarray:
    """An (agents, choices) mask as the simulator keeps it: (words, agents). Each branch starts a word."""
    padded = [np.pad(own, [(0, 0), (0, -own.shape[1] % CHOICES_PER_WORD)]) for own in by_branch(group, mask)]
    return np.packbits(np.hstack(padded), axis=1, bitorder="little").view("<i4").T


def unpacked(group: GroupDescription, words: np.ndarray) -> np.ndarray:
    """The inverse of `packed`."""
    bits = np.unpackbits(np.ascontiguousarray(words.T).view(np.uint8), axis=1, bitorder="little").astype(bool)
    firsts = np.cumsum([0, *map(mask_words, group.actions.branches)]) * CHOICES_PER_WORD
    return np.hstack(
        [bits[:, first : first + size] for first, size in zip(firsts, group.actions.branches, strict=False)]
    )


def verify_choices(group: GroupDescription, replica: int, choices: np.ndarray) -> None:
    """`choices` is (agents, branches). Raises KernelError for one that is out of range."""
    for agent, branch in np.argwhere((choices < 0) | (choices >= group.actions.branches)):
        value, limit = int(choices[agent, branch]), group.actions.branches[branch]
        raise error_of(FaultKind.ACTION_OUT_OF_RANGE, replica, group.name, agent, value, limit)


def verify_values(group: GroupDescription, replica: int, values: np.ndarray) -> None:
    """`values` is (agents, ranges). Raises KernelError for one that is not finite."""
    for agent, _ in np.argwhere(~np.isfinite(values)):
        raise error_of(FaultKind.ACTION_NOT_FINITE, replica, group.name, agent)


def legal(group: GroupDescription, mask: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Each choice if it is allowed, and else the first that is."""
    agents = np.arange(group.size)
    pairs = zip(by_branch(group, mask), choices.T, strict=True)
    played = [np.where(own[agents, wanted], wanted, own.argmax(1)) for own, wanted in pairs]
    return np.stack(played, 1).astype(np.int32)


def sampled_choices(group: GroupDescription, mask: np.ndarray, now: Moment) -> np.ndarray:
    """(agents, branches), uniform over what is allowed."""
    choices = np.zeros((group.size, len(group.actions.branches)), np.int64)
    branches = by_branch(group, mask)
    for agent in range(group.size):
        stream = Stream(now, 0, group.first_id + agent)
        for branch, own in enumerate(branches):
            allowed = np.flatnonzero(own[agent])
            rank = stream.below(len(allowed))
            choices[agent, branch] = allowed[rank] if len(allowed) else own.shape[1] - 1
    return choices


def sampled_values(group: GroupDescription, now: Moment) -> np.ndarray:
    """(agents, ranges), uniform over each range."""
    low, high = np.array(group.actions.low, np.float32), np.array(group.actions.high, np.float32)
    units = np.array([Stream(now, 1, group.first_id + agent).unit(low.shape) for agent in range(group.size)])
    values = (units.astype(float) * (high - low) + low).astype(
        np.float32
    )  # rounded once, as a fused product is
    return np.where(values == high, low, values)
