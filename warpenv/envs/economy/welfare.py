"""Utility and equality. These are Python rules, and plain numpy too."""

import numpy as np


def isoelastic(wealth: np.ndarray, eta: float) -> np.ndarray:
    """The utility of each amount of coin. `eta` is from 0, which is linear, to below 1."""
    exponent = 1 - np.float64(eta)
    return (wealth**exponent - 1) / exponent


def equality(wealth: np.ndarray) -> float:
    """Of (workers,) coin: 1 − the Gini index, scaled to be 0 if one worker has it all."""
    count = len(wealth)
    gaps = np.abs(wealth[:, None] - wealth).sum()
    return 1 - gaps / (2 * count * wealth.sum() + 1e-10) * count / (count - 1)


def favouring_the_poor(values: np.ndarray, wealth: np.ndarray) -> float:
    """The mean of (workers,) values, weighted by 1 / coin. No weight exceeds that of one coin."""
    weights = 1 / np.maximum(wealth, 1)
    return (values * weights).sum() / weights.sum()
