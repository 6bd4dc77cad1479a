"""Whatever is done to a trainer's weights or storage, the next iteration is right or raises."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tests.train.toys import Game, trainer_for
from warpenv.train.algorithms.optimiser import FlatAdam


def rebind_weights(policy, storage):
    vector_to_parameters(parameters_to_vector(policy.parameters()).detach() / 2, policy.parameters())


def halve_in_place(policy, storage):
    for parameter in policy.parameters():
        parameter.data /= 2


def share_memory(policy, storage):
    halve_in_place(policy.share_memory(), storage)
    for tensor in storage.obs["pair"], storage.reward["pair"], storage.out[1].terminated:
        tensor.share_memory_()


def rebind_storage(policy, storage):
    halve_in_place(policy, storage)
    storage.reward["pair"].data = storage.reward["pair"].clone()


def weights_after(change, device):
    trainer = trainer_for(Game(match=1), device, num_envs=4, epochs=1)
    for _ in range(3):  # on a GPU, the graphs are captured by now
        trainer.iterate()
    change(trainer.policies["pair"], trainer.rollout.storage)
    trainer.iterate()
    return trainer.policies["pair"].state_dict()


def test_training_goes_on_from_tensors_that_were_rebound_or_moved(device):
    expected = weights_after(halve_in_place, device)
    for change in rebind_weights, share_memory, rebind_storage:
        torch.testing.assert_close(weights_after(change, device), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda head: setattr(head, "bias", nn.Parameter(torch.ones(3))), "bias was added, removed or"),
        (lambda head: head.double(), "weight must stay torch.float32"),
    ],
)
def test_a_parameter_that_cannot_be_taken_in_is_named(change, message):
    trainer = trainer_for(Game(), num_envs=4)
    change(trainer.policies["pair"].model.actor_head)
    with pytest.raises(ValueError, match=f"model.actor_head.{message}"):
        trainer.iterate()


def test_adam_steps_parameters_that_have_swapped_their_memory():
    first, second = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.ones(1))
    optimiser = FlatAdam([first, second], max_grad_norm=10, fused=False)
    optimiser.learning_rate.fill_(0.25)
    first.data, second.data = second.data, first.data
    optimiser.step((first + second).sum())
    assert [first.item(), second.item()] == pytest.approx([0.75, -0.25], abs=1e-4)


def test_weights_that_are_frozen_and_settings_that_are_replaced_raise():
    trainer = trainer_for(Game())
    learner = trainer.learners["pair"]
    with pytest.raises(AttributeError):
        learner.settings = learner.settings.model_copy(update={"clip": 0.1})
    trainer.policies["pair"].model.actor_trunk.requires_grad_(False)
    with pytest.raises(ValueError, match=r"actor_trunk.* was frozen or thawed"):
        trainer.iterate()
