"""What the tests of the two environments share."""

from collections import Counter

import numpy as np
import torch
from scipy.stats import chi2_contingency


def put(sim, **fields):
    """Write values, which are broadcast over the replicas, into a simulator's fields."""
    for name, value in fields.items():
        sim.data[name][:] = torch.as_tensor(np.array(value))


def state(sim):
    return {name: sim.data[name].cpu().numpy().copy() for name in sim.data}


def picture(sim):
    """Of the first replica."""
    return sim.env.render({name: value[0] for name, value in state(sim).items() if value.ndim}).astype(int)


def assert_same_distribution(ours, theirs):
    """A chi-squared test of two lists of outcomes. The seeds are fixed, so the level leaves no flakiness."""
    counts = Counter(ours), Counter(theirs)
    outcomes = list(counts[0] | counts[1])
    table = np.array([[each[outcome] for outcome in outcomes] for each in counts])
    assert table[:, (table == 0).any(axis=0)].sum() < 8, "outcomes that only one side has"
    assert chi2_contingency(table).pvalue > 1e-4, dict(zip(outcomes, table.T.tolist(), strict=True))
