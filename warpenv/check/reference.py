"""The author's own Python version of a step, as a side to compare the kernel with."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from warpenv.check.backends import advance
from warpenv.check.values import Values, declared
from warpenv.declare.environment import Environment
from warpenv.sim.simulator import Simulator
from warpenv.sim.snapshot import Snapshot
from warpenv.sim.trees import flattened

# reference(env, data, actions) gets a replica's fields before a step, and its actions, in numpy.
# It returns what it expects afterwards: fields by name, and a Step's attributes, such as "reward".
Reference = Callable[[Environment, dict[str, Any], dict[str, Any]], Mapping[str, Any]]
Question = tuple[dict[str, Any], dict[str, Any]]  # one replica's data and actions
Answer = dict[str, np.ndarray]  # what the reference expects of it, under dotted names


def answers(reference: Reference, env: Environment, questions: list[Question]) -> list[Answer]:
    """Call the reference for each replica. Raises ValueError if it returns no dict of values."""
    results = []
    for data, actions in questions:
        given = reference(env, data, actions)
        if not isinstance(given, Mapping) or not given:
            raise ValueError(f"the reference must return a dict of what it expects, got {given!r}")
        # Doubles, so that 0.5 is not taken for the integer 0.
        results.append({key: np.array(value, np.float64) for key, value in flattened(given)})
    return results


def expected_values(
    sim: Simulator, ask: Callable[[list[Question]], list[Answer]], start: Snapshot, resetting: bool
) -> Values:
    """The values that the reference has a view on; `ask` gets its `answers`. `sim` must not reset itself.

    Raises ValueError if an answer has an unknown name or the wrong shape.
    """
    if resetting:
        return {}
    values = advance(sim, start, resetting)
    sim.restore(start)
    actions = sim.sample_actions()
    questions = [(_data_of(sim, start, r), _actions_of(actions, r)) for r in range(sim.num_envs)]
    expected: Values = {}
    for replica, answer in enumerate(ask(questions)):
        for key, array in answer.items():
            name = _name_among(values, key)
            if name not in expected:
                expected[name] = values[name].double().clone()
            row = expected[name][replica]
            if array.squeeze().shape not in (row.squeeze().shape, ()):
                raise ValueError(f"the reference's {key} has shape {array.shape}, not {tuple(row.shape)}")
            row.copy_(torch.from_numpy(array).reshape(row.shape if array.size > 1 else ()))
    return expected


def _name_among(values: Values, key: str) -> str:
    for name in (f"data.{key}", key):
        if name in values:
            return name
    known = (name.removeprefix("data.") for name in declared(values))
    raise ValueError(f"the reference returned {key!r}, which is not one of {', '.join(known)}")


def _data_of(sim: Simulator, start: Snapshot, replica: int) -> dict[str, Any]:
    """Copies, with numpy scalars for the fields that have no dimensions."""
    shared = sim.data.of_kind("constant")
    data = {}
    for name in sim.data:
        tensor = start.tensors[name] if name in shared else start.tensors[name][replica]
        array = tensor.numpy().copy()
        data[name] = array if array.ndim else array[()]
    return data


def _actions_of(actions: Any, replica: int) -> Any:
    if isinstance(actions, Mapping):
        return {name: _actions_of(each, replica) for name, each in actions.items()}
    return actions[replica].numpy().copy()
