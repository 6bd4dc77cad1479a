"""From seeds to the replicas' Philox keys."""

import secrets
from collections.abc import Sequence

import numpy as np

Seed = int | Sequence[int | None] | np.ndarray | None


class Blocks(tuple[int, ...]):
    """Seeds that each key an equal block of a simulator's replicas, as they would key a simulator alone."""


def _mix(x: np.ndarray) -> np.ndarray:
    """One output of SplitMix64 (Steele, Lea and Flood, 2014), a bijection of 64-bit words."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def checked(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise ValueError(f"a seed is an integer from 0 to 2**64 - 1, got {seed!r}")
    return int(seed)


def consecutive(first: object, count: int) -> np.ndarray:
    """A seed for each replica as gymnasium gives them: `first`, `first` + 1, and so on."""
    return np.arange(count, dtype=np.uint64) + np.uint64(checked(first))


def states(seeds: Sequence[int], *counters: int | Sequence[int]) -> np.ndarray:
    """For each seed, the int64 at which its stream of these `counters` starts."""
    words = _mix(np.array(seeds, np.uint64))
    for counter in counters:
        words = _mix(words + np.array(counter, np.uint64))
    return words.view(np.int64)


def entropy() -> int:
    return secrets.randbits(64)


def keys(seed: Seed, num_envs: int, first_replica: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Keys (envs, 2) as int32, and which replicas got one. A list's seed gives the key of its replica 0."""
    given = np.ones(num_envs, bool)
    if isinstance(seed, Blocks):
        block = num_envs // len(seed)
        seeds = np.repeat(np.array([checked(each) for each in seed], np.uint64), block)
        replicas = np.arange(num_envs, dtype=np.uint64) % np.uint64(block)
    elif isinstance(seed, Sequence | np.ndarray) and not isinstance(seed, str):
        if len(seed) != num_envs:
            raise ValueError(f"expected one seed for each of {num_envs} replicas, got {len(seed)}")
        if isinstance(seed, np.ndarray) and seed.dtype == np.uint64 and seed.ndim == 1:
            seeds = seed
        else:
            given = np.array([each is not None for each in seed])
            seeds = np.array([0 if each is None else checked(each) for each in seed], np.uint64)
        replicas = np.zeros(num_envs, np.uint64)
    else:
        seeds = np.array([checked(seed)], np.uint64)
        replicas = np.arange(num_envs, dtype=np.uint64) + np.uint64(checked(first_replica))
    return _mix(_mix(seeds) + replicas).view(np.int32).reshape(num_envs, 2), given
