"""Recurrent layers, and PPO on sequences."""

import itertools
from functools import partial

import pytest
import torch
from torch import nn

import warpenv
from tests.train.recall import Recall
from tests.train.toys import trained, trainer_for, weights_of
from warpenv.train import Inputs, Trainer
from warpenv.train.memory import GRU, LSTM, MEMORIES, MinGRU

EVENTFUL = Recall(length=7, max_episode_steps=5, forced_at=2, turnover=0.3, wage=0.5)
SMALL = {"memory_width": 8, "num_envs": 4, "speed": {"precision": "float32"}}


class OwnGRU(nn.Module):
    memory_size = 16

    def __init__(self, spec):
        super().__init__()
        self.cell, self.head = nn.GRUCell(spec.observation.size, 16), nn.Linear(16, spec.outputs + 1)

    def recur(self, inputs):
        memory = self.cell(inputs.obs, inputs.memory)
        outputs = self.head(memory)
        return outputs[:, 1:], outputs[:, 0], memory


NETWORKS = {
    "gru": {"memory": "gru"},
    "mingru, shared": {"memory": "mingru", "shared_trunk": True, "head_hidden": [8], "layer_norm": True},
    "lstm, central": {"memory": "lstm", "central_critic": True, "agent_embedding": 2},
    "own": {"models": {"pair": OwnGRU}},
}


def small_trainer(network, device="cpu", **options):
    settings = SMALL | NETWORKS[network] | options
    if network == "own":
        del settings["memory_width"]
    return trainer_for(EVENTFUL, device, **settings)


def reference_step(layer):
    """One step of `layer`, by torch's own cell or from the paper's formula."""
    weight, bias = layer.from_inputs.matrix(), layer.from_inputs.bias
    if isinstance(layer, MinGRU):

        def step(x, h):
            z, candidate = (x @ weight + bias).chunk(2, -1)
            return (1 - z.sigmoid()) * h + z.sigmoid() * candidate

        return step
    weights = {"weight_ih": weight.T, "bias_ih": bias}
    weights |= {"weight_hh": layer.from_memory.matrix().T, "bias_hh": layer.from_memory.bias}
    if isinstance(layer, GRU):
        return lambda x, h: torch.func.functional_call(nn.GRUCell(3, 4), weights, (x, h))
    return lambda x, h: torch.cat(
        torch.func.functional_call(nn.LSTMCell(3, 4), weights, (x, h.chunk(2, -1))), -1
    )


@pytest.mark.parametrize("kind", [GRU, MinGRU, LSTM])
def test_sequences_with_resets_agree_with_torchs_cells(kind):
    torch.manual_seed(0)
    layer = kind(3, 4).double()
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    x, first = (torch.randn(shape).double().requires_grad_() for shape in [(9, 5, 3), (5, layer.size)])
    starts, step, expected = torch.rand(9, 5) < 0.3, reference_step(layer), [first]
    for t in range(9):
        expected.append(step(x[t], torch.where(starts[t, :, None], 0, expected[-1])))
    expected = torch.cat(expected[1:])
    outputs, memories = layer(x.flatten(0, 1), first, starts)
    torch.testing.assert_close((outputs, memories), (expected[:, :4], expected))
    leaves = [x, first, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in (memories, expected)))


@pytest.mark.parametrize("network", NETWORKS)
def test_a_replayed_sequence_has_the_log_probabilities_of_acting(device, network):
    trainer = small_trainer(network, device)
    trainer.iterate()
    trainer.rollout.collect()
    learner, experience = trainer.learners["pair"], trainer.rollout.experience["pair"]
    alive = experience.alive
    assert experience.first_memory.any() and (alive[1:] & ~alive[:-1]).any()
    for rows in learner.sequences.epoch():
        mask, action = experience.choices(rows)
        replayed = learner.policy(learner.inputs(rows), mask)[0].log_prob(action)
        torch.testing.assert_close(replayed, experience.log_prob.view(-1)[rows.flatten()], rtol=0, atol=1e-5)


@pytest.mark.parametrize("network", NETWORKS)
@torch.no_grad()
def test_the_critic_remembers_across_rollouts_and_up_to_a_time_limit(network):
    """With λ = 0, each return is r + γ V(s'). Here V comes from one step at a time, over several rollouts."""
    trainer = small_trainer(network, gamma=0.9, gae_lambda=0, rollout_length=7)
    learner, experience = trainer.learners["pair"], trainer.rollout.experience["pair"]
    policy, storage = learner.policy, experience.storage
    memory, cuts = torch.zeros(8, policy.critic_memory_size or policy.memory_size), 0

    def critic(obs, memory):
        state = obs.flatten(1).repeat_interleave(2, 0) if policy.config.central_critic else None
        inputs = Inputs(obs.flatten(0, 1), torch.arange(8) % 2, state, memory, memory)
        return policy.value_and_memory(inputs)

    for _, t in itertools.product(range(3), range(7)):
        if t == 0:
            trainer.rollout.collect()
            always = torch.ones_like(experience.alive)
            _, returns = learner.advantages(learner.sampler.all_rows, learner.truncated_rows(), always)
        alive, cut = experience.alive[t].flatten(), storage.truncated[t + 1].repeat_interleave(2)
        memory = critic(storage.obs["pair"][t], memory)[1] * alive[:, None]
        final, _ = critic(storage.final_obs["pair"][t + 1], memory)
        memory = memory * ~cut[:, None]
        later = torch.where(cut, final, critic(storage.obs["pair"][t + 1], memory)[0])
        later = later * ~experience.agent_terminated[t + 1].flatten()
        expected = experience.reward[t + 1].flatten() + 0.9 * later
        torch.testing.assert_close(returns[t].flatten()[alive], expected[alive])
        cuts += cut.sum()
    assert cuts


@pytest.mark.parametrize("network", ["lstm, central", "own"])
def test_a_resumed_run_has_every_memory(network):
    whole = small_trainer(network, iterations=3)
    whole.iterate()
    resumed = small_trainer(network, iterations=3, resume=whole.checkpoint())
    list(whole), list(resumed)
    assert weights_of(resumed).equal(weights_of(whole))


class Stateful(nn.Module):
    """Keeps its memory to itself, behind a head of zeros."""

    def __init__(self, spec):
        super().__init__()
        self.cell, self.head, self.hidden = nn.GRUCell(2, 4), nn.Linear(4, spec.outputs + 1), None
        nn.init.zeros_(self.head.weight)

    def features(self, obs):
        fits = self.hidden is not None and len(self.hidden) == len(obs)
        self.hidden = self.cell(obs, self.hidden.detach() if fits else None)
        return self.hidden

    def forward(self, inputs):
        outputs = self.head(self.features(inputs.obs))
        return outputs[:, 1:], outputs[:, 0]


class AlongRows(Stateful):
    """Takes the rows for the steps of one sequence."""

    def features(self, obs):
        return self.cell(obs).cumsum(0)


class Noisy(Stateful):
    def features(self, obs):
        return nn.functional.dropout(self.cell(obs))


class Denying(Stateful):
    memory_size = 0


@pytest.mark.parametrize("model", [Stateful, AlongRows])
def test_memory_that_a_model_hides_is_refused(device, model):
    with pytest.raises(ValueError, match=r"'pair' seems to have memory.*`recur\(inputs\)`"):
        trainer_for(Recall(), device, models={"pair": model})


@pytest.mark.parametrize("model", [Noisy, Denying])
def test_a_model_without_memory_is_let_be(device, model):
    assert not trainer_for(Recall(), device, models={"pair": model}).policies["pair"].model.head.weight.any()


def test_a_recurrent_model_that_does_not_fit_is_named():
    class NoValues(OwnGRU):
        def recur(self, inputs):
            return super().recur(inputs)[::2]

    class Narrow(OwnGRU):
        def recur(self, inputs):
            return *super().recur(inputs)[:2], inputs.memory[:, :1]

    for model, message in (NoValues, "the outputs, the values and"), (Narrow, r"shape \(rows, 16\)"):
        with pytest.raises(ValueError, match=f"`recur` of the model of 'pair' must .*{message}"):
            trainer_for(Recall(), models={"pair": model}).iterate()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory": "rnn"}, "memory='rnn'"),
        ({"memory_width": 8}, "memory_width would have no effect: the group 'pair' has `memory: none`"),
        ({"memory": "gru", "minibatches": 3}, "8 sequences of 'pair' cannot make 3 minibatches"),
    ],
)
def test_settings_that_do_not_fit_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        Trainer(warpenv.make(Recall(), 4, "cpu"), settings)


def test_the_setting_is_refused_for_an_own_model_that_has_no_memory():
    with pytest.raises(ValueError, match="`memory: gru` would have no effect on your own model"):
        Trainer(warpenv.make(Recall(), 4, "cpu"), {"memory": "gru"}, models={"pair": Denying})


def test_a_past_opponent_has_a_memory_of_its_own():
    """With one checkpoint in the pool and no learning, it must remember just what the newest policy does."""
    self_play = {"past_share": 1, "pool_size": 1, "against": []}
    options = {"self_play": self_play, "learning_rate": 0, "normalise_observations": False}
    trainer = small_trainer("gru", **options)
    for _ in range(2):
        trainer.iterate()
    played = ~trainer.self_play.learning.view(-1)
    memory = trainer.self_play.actor.memory
    assert memory[played].any() and not memory[~played].any()
    torch.testing.assert_close(memory[played], trainer.actors["pair"].memory[played])
    assert small_trainer("gru", resume=trainer.checkpoint(), **options).self_play.actor.memory.equal(memory)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torch's own, on importing the compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "options"),
    [("gru", {}), ("own", {}), ("lstm, central", {"share_weights": False, "agent_embedding": 0})],
)
def test_compiling_and_bfloat16_keep_the_log_probabilities(network, options, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    speed = {"compile": True, "precision": "bfloat16"}
    trainer = small_trainer(network, speed=speed, learning_rate=0, **options)
    for _ in range(2):
        metrics = trainer.iterate()
        assert metrics["kl/pair"] < 1e-4 and metrics["grad_norm/pair"] > 0


def recalled(device="cpu", **options):
    """The return in training, where half of the episodes cross the end of a rollout."""
    return trained(Recall(), device, iterations=40, **options).episode_means()["return/pair"]


def test_memory_recalls_across_a_rollouts_end(device):
    assert recalled(device, memory="gru", memory_width=16) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_every_memory_recalls_and_nothing_else_does(seed):
    for memory in MEMORIES:
        assert recalled(seed=seed, memory=memory, memory_width=16) > 0.95, memory
    assert recalled(seed=seed, models={"pair": OwnGRU}) > 0.95
    assert recalled(seed=seed) < 0.65
