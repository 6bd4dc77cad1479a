"""Chosen outputs of a Step, for adapters that call the Simulator themselves."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from warpenv.adapters.transfer import Shown, Transfer
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step, builder


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` is one value, or nested dicts of them."""
    if not isinstance(tree, dict):
        return function(tree)
    return {key: map_leaves(function, child) for key, child in tree.items()}


def unbatch(batch: Any) -> Iterable[Any]:
    """The rows of an array, or of a dict of arrays."""
    if not isinstance(batch, dict):
        return batch
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


class View(Transfer):
    """Turns a Step into `tree`, which is made of parts of `sim.outputs.tree`. Masks become int8."""

    def __init__(self, sim: Simulator, tree: dict[str, Any], numpy: bool) -> None:
        shown: list[Shown] = []

        def show(index: int) -> int:
            leaf = sim.outputs.leaves[index]
            dtype = np.dtype(np.int8) if leaf.path[0].endswith("action_mask") else leaf.dtype
            shown.append(Shown(leaf, (sim.num_envs, *leaf.shape), dtype))
            return len(shown) - 1

        self._build = builder(map_leaves(show, tree))
        super().__init__(sim, shown, (), numpy)

    def __call__(self, step: Step, each: Callable[[Any], Any]) -> dict[str, Any]:
        return self._build(list(map(each, self._show(step))))
