"""Packed sequences must give what whole ones do."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import warpenv
from tests.train.test_memory import EVENTFUL
from tests.train.toys import weights_of
from warpenv.train import Trainer
from warpenv.train.algorithms import on_rollouts
from warpenv.train.collect.packing import pack
from warpenv.train.memory import GRU


@given(st.integers(1, 9), st.integers(1, 5), st.integers(0, 1000))
def test_packing_agrees_with_torchs_own(steps, width, seed):
    generator = torch.Generator().manual_seed(seed)
    counted, starts = torch.rand(2, steps, width, generator=generator) < torch.tensor([[[0.8]], [[0.2]]])
    starts[1:] |= ~counted[:-1]
    rows, stretches = torch.arange(steps * width).view(steps, width), []
    for column in range(width):
        for t in range(steps):
            if counted[t, column] or t == column == 0:
                if t == 0 or starts[t, column]:
                    stretches.append([])
                stretches[-1].append(rows[t, column].item())
    stretches.sort(key=len, reverse=True)
    expected = torch.nn.utils.rnn.pack_sequence([torch.tensor(each) for each in stretches])
    packed = pack(rows, starts, counted)
    assert packed.rows.equal(expected.data) and list(packed.batch_sizes) == expected.batch_sizes.tolist()


def test_the_packed_grus_own_backward_agrees_with_torchs_gru():
    torch.manual_seed(0)
    ours, theirs = GRU(3, 4).double(), torch.nn.GRU(3, 4).double()
    for parameter in ours.parameters():
        torch.nn.init.normal_(parameter)
    weights = {"weight_ih_l0": ours.from_inputs.matrix().T, "bias_ih_l0": ours.from_inputs.bias}
    weights |= {"weight_hh_l0": ours.from_memory.matrix().T, "bias_hh_l0": ours.from_memory.bias}
    sizes = (5, 5, 3, 2, 2, 1)
    x, first = (torch.randn(shape).double().requires_grad_() for shape in [(sum(sizes), 3), (5, 4)])
    packed = torch.nn.utils.rnn.PackedSequence(x, torch.tensor(sizes))
    expected = torch.func.functional_call(theirs, weights, (packed, first[None]))[0].data
    found, leaves = ours.packed(x, first, sizes)[0], [x, first, *ours.parameters()]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in (found, expected)))


@pytest.mark.parametrize(
    ("settings", "dead_earn"),
    [
        ({"memory": "gru", "shared_trunk": True}, False),
        ({"memory": "lstm", "agent_embedding": 2}, False),
        ({"memory": "gru", "algorithm": "pqn"}, False),
        pytest.param({"memory": "mingru"}, True, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_packed_sequences_learn_what_whole_ones_do(settings, dead_earn, monkeypatch):
    monkeypatch.setattr(on_rollouts, "PACKING_PAYS_FROM", 0)
    env, results = EVENTFUL.model_copy(update={"dead_earn": dead_earn}), []
    for packs in True, False:
        brief = {"hidden": [8], "memory_width": 8, "rollout_length": 7, "epochs": 1, "minibatches": 2}
        trainer = Trainer(warpenv.make(env, 8, "cpu"), settings | brief | {"speed": {"skip_forced": packs}})
        learning = torch.arange(16).view(8, 2) % 5 > 0
        trainer.share_group("pair", lambda step: torch.zeros(8, 2, dtype=torch.int32), learning)
        assert trainer.learners["pair"].packs == packs
        losses = [trainer.iterate()["loss/pair"] for _ in range(3)]
        results.append((torch.tensor(losses), weights_of(trainer)))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
