"""A trained policy's probabilities and values, and its memory wherever it is played."""

import pytest
import torch

import warpenv
from tests.train.recall import Recall
from tests.train.test_memory import EVENTFUL, NETWORKS, small_trainer
from tests.train.toys import Dial, trained, trainer_for
from warpenv.adapters.group import GroupVectorEnv
from warpenv.evaluation import evaluate
from warpenv.train import Inputs, Policy, trained_policy
from warpenv.train.networks import NetworkConfig


@pytest.mark.parametrize("network", NETWORKS)
@torch.no_grad()
def test_an_assessment_has_the_probabilities_and_values_of_training(device, network):
    trainer = small_trainer(network, device)
    learner, experience = trainer.learners["pair"], trainer.rollout.experience["pair"]
    for parameter in learner.policy.parameters():
        parameter.add_(0.3 * torch.randn_like(parameter))
    for _ in range(2):
        trainer.rollout.collect()
        values, _ = learner.values_of_sequences()
        for t, step in enumerate(experience.storage.out[:-1]):
            alive = step.alive["pair"]
            step.obs["pair"][~alive] = torch.nan
            seen = learner.policy.assess(step)
            drawn = seen.probabilities.gather(-1, experience.action["discrete"][t].long()).squeeze(-1)
            torch.testing.assert_close(drawn, experience.log_prob[t].exp())
            torch.testing.assert_close(seen.value, values[t] * alive)
            assert not seen.probabilities[~step.action_mask["pair"]].any()


def test_an_assessment_is_laid_out_as_the_actions_are():
    policy = trainer_for(Dial()).policies["agent"]
    torch.nn.init.normal_(policy.model.actor_head.bias)
    step = warpenv.make(Dial(), 3, "cpu").reset(seed=0)
    seen = policy.assess(step, greedy=True)
    obs = policy.observation_normaliser({name: part[:, 0] for name, part in step.obs["agent"].items()})
    outputs, values = policy.model(Inputs(obs, None))
    logits = outputs[:, :5].masked_fill(~step.action_mask["agent"][:, 0], -torch.inf)
    expected = torch.cat([branch.softmax(-1) for branch in logits.split([2, 3], -1)], -1)
    torch.testing.assert_close(seen.probabilities[:, 0], expected)
    torch.testing.assert_close(seen.mean[:, 0], 15 + 5 * outputs[:, 5:])
    torch.testing.assert_close(seen.std, torch.full((3, 1, 1), 5 * 0.6))
    torch.testing.assert_close(seen.value[:, 0], values)
    torch.testing.assert_close(seen.action, policy.play(step, greedy=True))


def test_an_assessment_of_q_values_has_the_best_allowed_one_as_its_value():
    sim = warpenv.make(Recall(), 2, "cpu")
    policy = Policy(sim, "pair", NetworkConfig(head="q_values"))
    policy.model.actor_head.weight.data.zero_()
    policy.model.actor_head.bias.data.copy_(torch.tensor([3.0, 4.0]))
    forced, free = (policy.assess(step) for step in (sim.reset(), sim.step(sim.sample_actions())))
    assert forced.q_values[0, 0].tolist() == [3, -torch.inf] and free.q_values[0, 0].tolist() == [3, 4]
    assert (forced.value == 3).all() and (free.value == 4).all()
    assert free.probabilities[0, 0].tolist() == [0, 1]


def test_the_dead_have_no_value_under_q_learning():
    sim = warpenv.make(EVENTFUL, 64, "cpu")
    policy, step = Policy(sim, "pair", NetworkConfig(head="q_values")), sim.reset(seed=0)
    policy.model.actor_head.bias.data.fill_(5)
    for _ in range(3):
        step = sim.step(sim.sample_actions())
    assert not step.alive["pair"].all()
    assert torch.equal(policy.assess(step).value != 0, step.alive["pair"])


def test_a_critic_that_missed_steps_refuses_until_the_next_episode():
    policy, sim = small_trainer("gru").policies["pair"], warpenv.make(EVENTFUL, 2, "cpu")
    step = sim.step({"pair": policy.play(sim.reset())})
    with pytest.raises(ValueError, match="missed steps of this episode"):
        policy.assess(step)
    assert policy.assess(step, with_value=False).value is None
    assert policy.assess(sim.reset()).value.shape == (2, 2)


@pytest.mark.slow
def test_evaluation_and_an_adapters_others_carry_memory():
    trainer = trained(Recall(), iterations=40, memory="mingru", memory_width=16)
    sim = warpenv.make(Recall(), 16, "cpu", "next_step")
    run = evaluate(sim, trained_policy(trainer.checkpoint(), greedy=True).build(sim))
    assert (run.returns["pair"] == 1).all()

    def recalls(step):
        returns.append(step.episode["return"]["pair"].mean().item())
        return trainer.policies["pair"].play(step, greedy=True)

    for mode in "SameStep", "NextStep":
        returns = []
        env = GroupVectorEnv(Recall(watched=True), "watcher", {"pair": recalls}, 16, autoreset_mode=mode)
        env.reset(seed=0)
        for _ in range(19):
            env.step(env.action_space.sample())
        assert set(returns) == {0, 1} and returns.count(1) == 3
