"""The author's own Python version of a step, as a side to compare the kernel with."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from warpenv.check.backends import advance
from warpenv.check.values import Values, declared, flattened
from warpenv.declare.environment import Environment
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot

# reference(env, data, actions) gets a replica's fields before a step, and its actions, in numpy.
# It returns what it expects afterwards: fields by name, and a Step's attributes, such as "reward".
Reference = Callable[[Environment, dict[str, Any], dict[str, Any]], Mapping[str, Any]]


def expected_values(sim: Simulator, reference: Reference, start: Snapshot, resetting: bool) -> Values:
    """The values that the reference has a view on. `sim` must not reset itself."""
    if resetting:
        return {}
    values = advance(sim, start, resetting)
    sim.restore(start)
    actions = sim.sample_actions()
    shared = sim.data.of_kind("constant")
    data = {name: start.tensors[name].numpy() for name in sim.data}
    expected: Values = {}
    for replica in range(sim.num_envs):
        own = {name: (array if name in shared else array[replica]).copy()[()] for name, array in data.items()}
        given = reference(sim.env, own, _of_replica(actions, replica))
        if not isinstance(given, Mapping) or not given:
            raise ValueError(f"the reference must return a dict of what it expects, got {given!r}")
        for key, value in flattened(given):
            name = next((each for each in (f"data.{key}", key) if each in values), None)
            if name is None:
                known = (each.removeprefix("data.") for each in declared(values))
                raise ValueError(f"the reference returned {key!r}, which is not one of {', '.join(known)}")
            if name not in expected:  # doubles, so that 0.5 is not taken for the integer 0
                expected[name] = values[name].double().clone()
            row, array = expected[name][replica], torch.from_numpy(np.array(value, np.float64))
            if array.squeeze().shape not in (row.squeeze().shape, ()):
                raise ValueError(
                    f"the reference's {key} has shape {tuple(array.shape)}, not {tuple(row.shape)}"
                )
            row.copy_(array.reshape(row.shape if array.numel() > 1 else ()))
    return expected


def _of_replica(actions: Any, replica: int) -> Any:
    if isinstance(actions, Mapping):
        return {name: _of_replica(each, replica) for name, each in actions.items()}
    return actions[replica].numpy().copy()
