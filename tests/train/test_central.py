"""The central critic: any schema, and one encoding of the state for each replica."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import warpenv
from tests.train.toys import Game, trainer_for, weights_of
from warpenv import Environment, Group, Spec, State
from warpenv.schema import Continuous, Discrete, Image
from warpenv.train import Trainer, load_policy
from warpenv.train.collect.samplers import RowSampler

SECRET = """
__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) { env.secret = rng.integer(2); });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.crowd, [&](auto agent) { agent.reward = 10.f * env.secret + (agent.action == 1); });
  return true;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.spy, [&](auto spy) { spy.obs.picture[0][0][0] = 255 * env.secret; });
}
"""


class Secret(Environment):
    """The crowd earns 10 times a secret that only the spy's picture shows, and 1 for playing 1."""

    crowd_size: int = 3
    width: int = 2

    def declare(self):
        spy = Group(1, {"picture": Image(1, 1, 1, encoding_size=8), "own": Continuous(1)}, Discrete(2))
        crowd = Group(self.crowd_size, Continuous(self.width), Discrete(2))
        return Spec(code=SECRET, groups={"crowd": crowd, "spy": spy}, fields={"secret": State(int)})


def secret_trainer(env=None, device="cpu", **options):
    options = {"central_critic": True, "groups": {"spy": {"mode": "constant"}}} | options
    return trainer_for(env or Secret(), device, **options)


def error_of_values(trainer):
    """The mean error of the critic, after training, against the true value of always playing 1."""
    list(trainer)
    step = trainer.sim.observe()
    true_values = 10 * trainer.sim.data["secret"][:, None] + 1
    return (trainer.policies["crowd"].assess(step).value - true_values).abs().mean()


def test_a_central_critic_values_what_only_another_groups_picture_shows(device):
    assert error_of_values(secret_trainer(device=device)) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_only_a_central_critic_knows_the_secret(seed):
    for network in {}, {"memory": "gru", "memory_width": 8}, {"share_weights": False}:
        assert error_of_values(secret_trainer(seed=seed, **network)) < 0.5, network
    assert error_of_values(secret_trainer(seed=seed, central_critic=False)) > 4


@pytest.mark.slow
def test_27_agents_of_1043_values_cost_the_critic_about_two_actors():
    trainer = secret_trainer(Secret(crowd_size=27, width=1043), num_envs=2, hidden=[64], rollout_length=2)
    trainer.iterate()
    learner = trainer.learners["crowd"]
    inputs, flops = learner.inputs(learner.sampler.all_rows), []
    for half in learner.policy.model.actor, learner.policy.model.critic:
        with FlopCounterMode(display=False) as counter:
            half(inputs)
        flops.append(counter.get_total_flops())
    assert flops[1] < 2.2 * flops[0]  # a state for each agent would cost 28 actors
    with pytest.raises(ValueError, match=r"agents_in_state\.crowd is 27 in the checkpoint and 3 here"):
        load_policy(warpenv.make(Secret(width=1043), 1, "cpu"), "crowd", trainer.checkpoint())


@pytest.mark.parametrize("hidden", [[], [8]])
@pytest.mark.parametrize("layer_norm", [False, True])
def test_a_state_for_each_replica_gives_the_values_of_the_joined_inputs(hidden, layer_norm):
    trainer = trainer_for(
        Game(), central_critic=True, agent_embedding=2, hidden=hidden, layer_norm=layer_norm
    )
    trainer.rollout.collect()
    model, experience, rows = (
        trainer.policies["pair"].model,
        trainer.rollout.experience["pair"],
        torch.arange(64),
    )
    by_row, by_replica = experience.inputs(rows), experience.inputs(rows, whole_replicas=True)
    assert (len(by_row.state), len(by_replica.state)) == (64, 32)
    joined = torch.cat([by_row.obs, by_row.state, model.critic_trunk.embedding(by_row.agent)], -1)
    expected = model.critic_head(model.critic_trunk.layers(joined)).squeeze(-1)
    torch.testing.assert_close([model.critic(by_row), model.critic(by_replica)], [expected, expected])


def test_a_users_model_is_given_a_state_for_each_row():
    class Model(nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.policy, self.judge = nn.Linear(3, 3), nn.Linear(3 + spec.state.size, 1)

        def actor(self, inputs):
            return self.policy(inputs.obs)

        def forward(self, inputs):
            own_part = inputs.state[:, :6].view(-1, 2, 3)[torch.arange(len(inputs.obs)), inputs.agent]
            assert own_part.equal(inputs.obs)
            return self.actor(inputs), self.judge(torch.cat([inputs.obs, inputs.state], -1))[:, 0]

    trainer = trainer_for(Game(), central_critic=True, normalise_observations=False, models={"pair": Model})
    before = weights_of(trainer)
    trainer.iterate()
    assert not weights_of(trainer).equal(before)


def test_minibatches_keep_each_replicas_agents_together(device):
    experience = trainer_for(Game(), device, num_envs=5, rollout_length=7).rollout.experience["pair"]
    sampler = RowSampler(experience, 4, 32, whole_replicas=True)
    minibatches = sampler.epoch(sampler.all_rows)
    assert minibatches.shape == (4, 18) and minibatches.flatten().sort().values.tolist() == list(range(72))
    assert (minibatches[:, ::2] % 2 == 0).all() and minibatches[:, 1::2].equal(minibatches[:, ::2] + 1)


@pytest.mark.parametrize("network", [{"central_critic": True}, {"share_weights": False}], ids=str)
def test_skipping_forced_replicas_leaves_the_gradient_as_it_is(network):
    options = {"algorithm": "a2c", "rollout_length": 32, "normalise_values": False} | network
    skipping, dense = (
        trainer_for(Game(match=1, length=12, period=6, dies_at=5), speed={"skip_forced": skips}, **options)
        for skips in (True, False)
    )
    skipping.rollout.collect()
    dense.learners["pair"].experience = skipping.learners["pair"].experience
    assert len(skipping.learners["pair"].rows_to_learn()) <= skipping.learners["pair"].sampler.size / 2
    for trainer in skipping, dense:
        trainer.learners["pair"].update(0)
    torch.testing.assert_close(*(each.learners["pair"].optimiser.state["mean"] for each in (skipping, dense)))


@pytest.mark.slow
def test_a_central_critic_takes_tokens():
    trainer = Trainer(warpenv.make("paint", 2, "cpu"), {"central_critic": True, "rollout_length": 4})
    (policy,) = trainer.policies.values()
    before = [parameter.clone() for parameter in policy.model.critic_trunk.state_encoder.layers.parameters()]
    trainer.iterate()
    assert not any(map(torch.equal, before, policy.model.critic_trunk.state_encoder.layers.parameters()))
