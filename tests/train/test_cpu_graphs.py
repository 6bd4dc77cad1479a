"""A CPU graph must give the very bits that its function gives."""

import pytest
import torch
from torch import nn

from tests.train.toys import Dial, Game, trainer_for, weights_of
from warpenv.train import cpu_graphs
from warpenv.train.cpu_graphs import CpuGraphedFunction

SPARSE = Game(match=1, length=12, max_episode_steps=9, period=6, dies_at=4)


@pytest.fixture(autouse=True)
def captures_at_once(monkeypatch):
    monkeypatch.setattr(cpu_graphs, "CAPTURED_AT_CALL", 1)


def test_a_replay_follows_its_arguments_and_weights_and_runs_no_python():
    layer, calls = nn.Linear(3, 2), []

    def gradient(batch, into):
        calls.append(1)
        x = batch["x"][1:].T.contiguous().T + torch.tensor(1.0).mul_(2)
        loss = (layer(x).tanh() / 3 + torch.randn(2)).square().max(1).values.sum()
        into.view(torch.uint8).copy_(x[:, 0] > 2)
        return torch.autograd.grad(loss, layer.weight)[0]

    graphed, data = CpuGraphedFunction(gradient), torch.randn(5, 7, 3)
    flags = torch.zeros(2, 5, 6, dtype=torch.bool)
    expected, found = [], []
    for step in range(5):
        layer.weight.data.normal_()
        for function, results, into in (gradient, expected, flags[0]), (graphed, found, flags[1]):
            torch.manual_seed(step)
            results.append(function({"x": data[step]}, into[step]))
    assert torch.equal(torch.stack(found), torch.stack(expected))
    assert torch.equal(*flags) and flags.any()
    assert len(calls) == 5 + 1


@pytest.mark.parametrize(
    "function",
    [lambda x: x * x.sum().item(), lambda x: x if x[0] > 0 else -x, lambda x: x[x > 0], torch.nonzero],
    ids=["item", "branch", "mask", "nonzero"],
)
def test_what_depends_on_values_is_not_replayed(function):
    graphed = CpuGraphedFunction(function)
    for x in torch.tensor([[1.0, 0, -2], [-1, 3, 4], [0, 0, 5]]):
        assert torch.equal(graphed(x), function(x))


def test_each_shape_flag_and_layout_gets_its_own_answer_and_few_graphs_are_kept(monkeypatch):
    monkeypatch.setattr(cpu_graphs, "KEPT_GRAPHS", 4)

    def function(x, negate):
        return (-x if negate else x).cumsum(0)

    graphed, generator = CpuGraphedFunction(function), torch.Generator().manual_seed(0)
    for size, negate, transposed in torch.randint(4, (100, 3), generator=generator).tolist():
        x = torch.rand(size, size, generator=generator)
        x = x.T if transposed == 0 else x
        assert torch.equal(graphed(x, negate < 2), function(x, negate < 2))
    assert len(graphed.graphs) == 4


def test_a_long_chain_reuses_its_memory():
    def chain(x):
        for _ in range(50):
            x = x.sin().flip(0)
        return x

    graphed = CpuGraphedFunction(chain)
    graphed(torch.ones(100))
    assert [graph.size for graph in graphed.graphs.values()] == [2 * 400]


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (SPARSE, {"central_critic": True, "agent_embedding": 2, "entropy_weight": [0.1, 0]}),
        (SPARSE, {"memory": "gru", "layer_norm": True}),
        (Dial(), {"memory": "lstm", "activation": "relu", "shared_trunk": True}),
        (Dial(), {"memory": "mingru", "learning_rate": [0.01, 0]}),
    ],
    ids=["central", "gru", "lstm", "mingru"],
)
def test_training_is_the_same_with_and_without(env, options):
    plain, graphed = (
        trainer_for(env, num_envs=8, hidden=[8], epochs=1, speed={"cpu_graphs": wanted}, **options)
        for wanted in (False, True)
    )
    for _ in range(3):
        expected, found = plain.iterate(), graphed.iterate()
        assert all(found[key] == expected[key] for key in expected if key.startswith(("loss", "kl")))
    assert torch.equal(weights_of(graphed), weights_of(plain))
    assert all(learner.graphed_descend.graphs for learner in graphed.learners.values())


def test_a_model_of_ones_own_runs_at_every_call():
    class Counting(nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.layer, self.calls = nn.Linear(spec.observation.size, spec.outputs + 1), 0

        def forward(self, inputs):
            self.calls += 1
            outputs = self.layer(inputs.obs)
            return outputs[:, 1:], outputs[:, 0]

    trainer = trainer_for("cartpole", models={"agent": Counting}, rollout_length=8)
    model = trainer.policies["agent"].model
    model.calls = 0
    trainer.rollout.collect()
    assert model.calls == 8


def test_a_hook_that_is_added_after_the_capture_takes_effect():
    trainer = trainer_for("cartpole")
    trainer.iterate()
    head = trainer.policies["agent"].model.actor_head
    for register in head.register_forward_hook, head.weight.register_hook:
        calls = []
        with register(lambda *arguments, calls=calls: calls.append(1)):
            trainer.iterate()
        assert len(calls) >= 2 * 2  # epochs and minibatches
