"""Saez's (2001) formula for optimal marginal rates, as the benchmark estimates it from a sample of incomes.

These are Python rules, and plain numpy too. All their arrays have 64 bits.
"""

import numpy as np

SAMPLES = 500  # of incomes, from which the rates are estimated
BINS = 100  # of equal width, below the top bracket. One more holds the incomes above it
ELASTICITY_MEMORY = 0.98  # the share of the old estimate in the next
FEWEST_EARNERS, LEAST_SPREAD = 10, 1e-6  # below these, a sample says nothing of the elasticity
TINY = 1e-9  # keeps quotients and logarithms finite


def next_elasticity(elasticity: float, incomes: np.ndarray, rates: np.ndarray) -> float:
    """Move the estimate towards the slope of log income against log(1 − marginal rate), each (samples,)."""
    counted = (incomes > 0) & (rates < 1)
    earners = counted.sum()
    if earners < FEWEST_EARNERS:
        return elasticity

    def deviations(values: np.ndarray) -> np.ndarray:
        return counted * (values - (counted * values).sum() / earners)

    if np.sqrt((deviations(rates) ** 2).sum() / earners) < LEAST_SPREAD:
        return elasticity
    log_kept = deviations(np.log(np.maximum(1 - rates, TINY)))
    log_income = deviations(np.log(np.maximum(incomes, TINY)))
    slope = (log_kept * log_income).sum() / (log_kept**2).sum()
    return ELASTICITY_MEMORY * elasticity + (1 - ELASTICITY_MEMORY) * max(slope, 0)


def optimal_rates(incomes: np.ndarray, elasticity: float, cutoffs: np.ndarray) -> np.ndarray:
    """(brackets,) marginal rates, unclipped: the mean rate of the bins in each bracket."""
    width = cutoffs[-1] / BINS
    by_bin = _rates_by_bin(incomes, elasticity, cutoffs[-1])
    taxed = np.clip(cutoffs[:, None] - np.arange(BINS) * width, 0, width)  # (brackets, bins)
    due_at_cutoffs = np.maximum((taxed * by_bin[:BINS]).sum(axis=1), 0)
    return np.append(np.diff(due_at_cutoffs) / np.diff(cutoffs), by_bin[BINS])


def _rates_by_bin(incomes: np.ndarray, elasticity: float, top: float) -> np.ndarray:
    """τ(z) = (1 − G(z)) / (1 − G(z) + α(z) e), for each bin and then for the incomes above `top`."""
    width = top / BINS
    middles = (np.arange(BINS) + 0.5) * width
    counts = np.zeros(BINS + 1, int)
    for income in incomes:
        if income >= 0:
            counts[BINS if income > top else min(int(income / width), BINS - 1)] += 1
    shares = counts.astype(np.float64) / len(incomes)
    shares_from = np.cumsum(shares[::-1])[::-1]  # of those in this bin or a higher one
    is_top = incomes > top

    # G: the mean welfare weight of those who earn more. A weight is 1 / income, and at most 1.
    weights = np.append(counts[:BINS] / np.maximum(middles, 1), (is_top / np.maximum(incomes, 1)).sum())
    weights /= weights.sum() + (incomes < 0).sum() + TINY
    at_edges = np.cumsum(weights[::-1])[::-1] / (shares_from + TINY)
    mean_weight = np.append((at_edges[:-1] + at_edges[1:]) / 2, at_edges[BINS])

    # α: the local Pareto parameter of the incomes.
    above_middles = shares_from[:BINS] - shares[:BINS] / 2
    top_mean = (is_top * incomes).sum() / max(counts[BINS], 1)
    pareto = np.append(
        middles * shares[:BINS] / width / (above_middles + TINY), top_mean / (top_mean - top + TINY)
    )

    rates = (1 - mean_weight) / (1 - mean_weight + pareto * elasticity + TINY)
    _bridge_empty_bins(rates, counts)
    return rates


def _bridge_empty_bins(rates: np.ndarray, counts: np.ndarray) -> None:
    """Join the rates of the other bins by straight lines, from a rate of 0 just below the first bin."""
    last, last_rate = -1, np.float64(0)
    for known in range(BINS + 1):
        if counts[known] > 0 or known == BINS:
            for empty in range(last + 1, known):
                rates[empty] = last_rate + (rates[known] - last_rate) * (empty - last) / (known - last)
            last, last_rate = known, rates[known]
