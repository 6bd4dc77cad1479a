"""Looking at whole Steps."""

import numpy as np
import torch


def flat(tree, prefix=""):
    """Every tensor or array of a Step or of nested dicts, by its dotted path."""
    if isinstance(tree, torch.Tensor | np.ndarray):
        return {prefix: tree}
    entries = tree if isinstance(tree, dict) else {} if tree is None else vars(tree)
    return {
        path: leaf
        for key, child in entries.items()
        if key not in ("origin", "_binding")
        for path, leaf in flat(child, f"{prefix}.{key}".lstrip(".")).items()
    }


def assert_same(one, other, rows=slice(None), other_rows=None, skip=()):
    one, other = flat(one), flat(other)
    assert one.keys() == other.keys()
    for path in one:
        if not path.startswith(tuple(skip)):
            mine, theirs = torch.as_tensor(one[path]), torch.as_tensor(other[path])
            assert torch.equal(mine[rows].cpu(), theirs[rows if other_rows is None else other_rows].cpu()), (
                path
            )


def play(sim, steps):
    return [sim.step(sim.sample_actions()) for _ in range(steps)]
