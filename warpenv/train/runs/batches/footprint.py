"""How much memory one seed of a batch takes, estimated from that run alone."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from warpenv.runtime import private
from warpenv.runtime.data import data_bytes
from warpenv.sim.simulator import Simulator
from warpenv.train.runs.trainer import Trainer
from warpenv.train.tracing import leaves

# A gradient step holds this many times the actor's activations: the critic's, and the gradients of both.
ACTIVATION_COPIES = 4
GRADIENT_COPIES = 4  # of the weights: by parameter, joined, and Adam's two temporaries
TABLE_BYTES = 160  # for each row of a rollout: its number, values, advantages, weights and masks


def measured(sim: Simulator, build: Callable[[], Trainer]) -> tuple[Trainer, int]:
    """The trainer that `build()` makes on `sim`, and about how many bytes it needs during an update."""
    with _Storages() as held:
        trainer = build()
    working = max(_working_bytes(trainer, name) for name in trainer.learners)
    return trainer, data_bytes(sim.layout, sim.num_envs) + held.nbytes + working


def _working_bytes(trainer: Trainer, name: str) -> int:
    learner, actor = trainer.learners[name], trainer.actors[name]
    situation = actor.situation(trainer.sim.observe())
    with torch.enable_grad(), _Storages() as activations:
        _kept_for_gradient = actor.choose(situation, greedy=True)
    weights = sum(parameter.nbytes for parameter in learner.policy.parameters())
    of_row = max(activations.nbytes - weights, 0) // len(actor.agent)
    minibatch = ACTIVATION_COPIES * of_row * learner.minibatch_rows
    return minibatch + GRADIENT_COPIES * weights + TABLE_BYTES * learner.experience.size


class _Storages(private.OperatorWatcher):
    """Notes the memory that operators touch. `nbytes` counts what is still in use."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: WeakSet[torch.UntypedStorage] = WeakSet()

    @property
    def nbytes(self) -> int:
        return sum({storage.data_ptr(): storage.nbytes() for storage in self._seen}.values())

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self._seen.update(tensor.untyped_storage() for tensor in leaves((args, result), Tensor))
        return result
