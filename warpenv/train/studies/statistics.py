"""Means and interquartile means over seeds, with bootstrap confidence intervals."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

STATISTICS = ("mean", "iqm")  # the second is the mean of the middle half
VALUES_AT_ONCE = 2**22  # resampled values that are held in memory


class Estimate(NamedTuple):
    """A statistic, and the ends of its confidence interval. Those are NaN for a single seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(samples: np.ndarray, statistic: str, confidence: float, resamples: int) -> Estimate:
    """One of the `STATISTICS` of (..., seeds) samples, with its percentile bootstrap interval: each (...).

    Seeds are resampled whole, and the same samples always give the same interval.
    """
    from scipy import stats  # which takes a third of a second

    function: Any = np.mean if statistic == "mean" else partial(stats.trim_mean, proportiontocut=0.25)
    value = function(samples, axis=-1)
    if samples.shape[-1] < 2:
        return Estimate(value, np.full_like(value, np.nan), np.full_like(value, np.nan))
    result = stats.bootstrap(
        (samples,),
        function,
        n_resamples=resamples,
        batch=max(1, VALUES_AT_ONCE // samples.size),
        vectorized=True,
        axis=-1,
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, *result.confidence_interval)
