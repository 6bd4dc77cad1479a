"""A network for each agent, on the members axis."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import warpenv
from tests.train.recall import Recall
from tests.train.test_memory import EVENTFUL
from tests.train.toys import Dial, Game, greedy_returns, trained, trainer_for, weights_of
from warpenv.schema import (
    And,
    Array,
    Continuous,
    DiscreteExclusive,
    Encoding,
    Grid,
    Image,
    OrExclusive,
    OrInclusive,
    Set,
)
from warpenv.train import Inputs, ModelSpec, Trainer, load_policy
from warpenv.train.agent_models import AgentModels
from warpenv.train.algorithms import ALGORITHMS
from warpenv.train.collect.rows import each_part
from warpenv.train.layers import compressed
from warpenv.train.members import Members
from warpenv.train.networks import ActorCritic, NetworkConfig

LEAF, CHILDREN = Continuous(2), {"a": Continuous(1), "b": DiscreteExclusive(2)}
POOLING = {"heads": 1, "attention_size": 2, "value_size": 2}
EVERY_KIND = {
    "vector": And(
        {
            "set": Set(LEAF, 3, **POOLING),
            "one": OrExclusive(CHILDREN, encoding_size=2),
            "some": OrInclusive(CHILDREN, **POOLING),
            "array": Array(Encoding(LEAF, encoding_size=2), 2),
        }
    ),
    "image": Image(3, 3, 1, encoding_size=2),
    "grid": Grid(3, 3, 2, filters=2),
}


@pytest.mark.parametrize(("count", "run"), [(3, 1), (2, 3), (6, 1)])
def test_members_are_dealt_their_own_rows(count, run):
    members, rows = Members(count, run), torch.arange(24)
    dealt = members.split(rows)
    assert dealt.tolist() == [[row for row in range(24) if row // run % count == m] for m in range(count)]
    assert (members.of(dealt) == torch.arange(count)[:, None]).all() and members.join(dealt).equal(rows)


def models_of(observation, agents, **config):
    spec = ModelSpec(observation, agents, 2, Continuous(4), NetworkConfig(hidden=(8,), **config))
    stacked = AgentModels(lambda: ActorCritic(spec), Members(agents))
    alone = [ActorCritic(spec) for _ in range(agents)]
    for agent, model in enumerate(alone):
        model.load_state_dict({name: part[agent] for name, part in stacked.module.state_dict().items()})
    return stacked, alone


@pytest.mark.parametrize("whole_replicas", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("memory", ["none", "gru", "mingru", "lstm"])
def test_stacked_models_give_what_each_gives_alone(memory, whole_replicas):
    torch.manual_seed(0)
    steps, envs, agents = 4, 2, 3
    paint = warpenv.make("paint", steps * envs * agents, "cpu")
    ((name, painters),) = paint.groups.items()
    observation = EVERY_KIND | {"tokens": painters.observation}
    stacked, alone = models_of(observation, agents, memory=memory, memory_width=4, layer_norm=True)
    obs = {name: torch.rand(steps, envs, agents, *part.shape).round() for name, part in EVERY_KIND.items()}
    obs["tokens"] = paint.reset(seed=0).obs[name][:, 0].unflatten(0, (steps, envs, agents))
    state, starts = torch.randn(steps * envs, 4), torch.rand(steps, envs, agents) < 0.3
    first = torch.randn(2, envs, agents, alone[0].memory_size)

    def inputs(chosen, state, whole_replicas):
        rows = each_part(obs, lambda part: part[:, :, chosen].flatten(0, 2))
        agent = torch.arange(agents)[chosen].repeat(steps * envs)
        memories = first[:, :, chosen].flatten(1, 2)
        return Inputs(rows, agent, state, *memories, starts[:, :, chosen].flatten(1), whole_replicas)

    shown = state if whole_replicas else state.repeat_interleave(agents, 0)
    outputs, values = stacked.run("__call__", inputs(slice(None), shown, whole_replicas))
    (outputs.sum() + values.square().sum()).backward()
    for agent, model in enumerate(alone):
        expected = model(inputs(slice(agent, agent + 1), state, False))
        torch.testing.assert_close((outputs[agent::agents], values[agent::agents]), expected)
        (expected[0].sum() + expected[1].square().sum()).backward()
        for own, of_all in zip(model.parameters(), stacked.parameters(), strict=True):
            torch.testing.assert_close(of_all.grad[agent], own.grad, rtol=1e-3, atol=1e-4)


def test_all_agents_take_one_batched_product_a_layer():
    stacked, _ = models_of(Continuous(5), 7)
    inputs = Inputs(torch.randn(21, 5), torch.arange(21) % 7, whole_replicas=True)
    with FlopCounterMode(display=False) as batched:
        stacked.run("actor", inputs)
    assert batched.get_flop_counts()["Global"] == {torch.ops.aten.bmm: 2 * 21 * (5 * 8 + 8 * 2)}


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_members_share_no_gradient_clipping_or_normaliser(device, memory):
    def after_an_update(disturb):
        trainer = trainer_for(EVENTFUL, device, share_weights=False, memory=memory, max_grad_norm=1e-3)
        experience = trainer.rollout.experience["pair"]
        torch.manual_seed(0)
        trainer.rollout.collect()
        if disturb:
            experience.reward[..., 1] *= 1e3
            experience.storage.obs["pair"][:, :, 1] += 50
            experience.learning[::2, 1] = False
        trainer.learners["pair"].update(0)
        state = trainer.policies["pair"].state_dict()
        return {name: part.transpose(0, 1) if name.endswith("sums") else part for name, part in state.items()}

    calm, disturbed = after_an_update(False), after_an_update(True)
    for name in calm:
        assert calm[name][0].equal(disturbed[name][0]), name
        assert not calm[name][1].equal(disturbed[name][1]), name


def test_a_run_with_members_is_resumed_loaded_and_compressed():
    options = {"share_weights": False, "central_critic": True, "iterations": 3, "num_envs": 4}
    whole = trainer_for(EVENTFUL, **options)
    whole.iterate()
    resumed = trainer_for(EVENTFUL, resume=whole.checkpoint(), **options)
    list(whole), list(resumed)
    assert weights_of(resumed).equal(weights_of(whole))
    sim = warpenv.make(EVENTFUL, 3, "cpu")
    policy, step = load_policy(sim, "pair", whole.checkpoint()), sim.reset(seed=0)
    expected = whole.policies["pair"].assess(step).value
    assert policy.assess(step).value.equal(expected)
    torch.testing.assert_close(compressed(policy).assess(step).value, expected, atol=1e-3, rtol=0)


def test_each_agent_has_its_own_standard_deviation():
    sim = warpenv.make("mpe_spread", 4, "cpu", continuous_actions=True)
    trainer = Trainer(sim, {"share_weights": False, "rollout_length": 4, "entropy_weight": 0.1})
    trainer.iterate()
    (policy,) = trainer.policies.values()
    std = policy.assess(sim.observe()).std
    torch.testing.assert_close(std, (policy.log_std.exp() * policy.half_width).expand_as(std))
    assert not std[0, 0].equal(std[0, 1])


def test_a_group_of_one_has_the_network_that_it_would_share():
    shared, own = (trained(Dial(), iterations=1, share_weights=share) for share in (True, False))
    assert weights_of(own).equal(weights_of(shared))


def test_what_does_not_fit_members_is_refused_by_name(monkeypatch):
    sim = warpenv.make(Recall(), 4, "cpu")
    with pytest.raises(ValueError, match="agent_embedding would have no effect"):
        Trainer(sim, {"share_weights": False, "agent_embedding": 4})
    monkeypatch.setattr(ALGORITHMS["ppo"], "learns_members", False)
    with pytest.raises(ValueError, match="`share_weights: false`, which PPO cannot train"):
        Trainer(sim, {"share_weights": False})


def test_a_users_model_is_built_for_each_agent_if_vmap_can_run_it():
    class Model(torch.nn.Module):
        reads_back = False

        def __init__(self, spec):
            super().__init__()
            self.layer = torch.nn.Linear(3, 4)

        def forward(self, inputs):
            outputs = self.layer(inputs.obs)
            if self.reads_back:
                outputs.sum().item()
            return outputs[:, 1:], outputs[:, 0]

    assert own_index_returns(share_weights=False, models={"pair": Model}) == 4
    Model.reads_back = True
    with pytest.raises(ValueError, match="`share_weights: false` needs a model that"):
        trainer_for(Game(), share_weights=False, models={"pair": Model})


def own_index_returns(device="cpu", **options):
    """Of 4 steps. The two agents see the same, and each earns 1 a step for playing its own index."""
    return greedy_returns(trained(Game(own_index=1), device, **options))["pair"].mean()


def test_agents_that_see_the_same_learn_to_act_differently(device):
    assert own_index_returns(device, share_weights=False) == 4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_only_networks_of_their_own_tell_agents_apart(seed):
    assert own_index_returns(seed=seed, share_weights=False) == 4
    assert own_index_returns(seed=seed, share_weights=False, memory="gru", memory_width=8) == 4
    assert own_index_returns(seed=seed) < 2.5
