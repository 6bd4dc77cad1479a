"""The two games of communication: steps that were worked out by hand, and whole episodes against mpe2."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats

import warpenv
from tests.grids.comparing import assert_same_distribution, picture, put, state
from tests.mpe.test_mpe import assert_same_step, by_agent
from tests.mpe.test_mpe import put as put_bodies
from tests.trained import trained_player
from warpenv.envs import BUILT_IN
from warpenv.envs.mpe.talking import LEFT, STAY, UP
from warpenv.files import CONFIGS
from warpenv.train import Trainer, load_policy

SCENARIOS = {"mpe_speaker_listener": "simple_speaker_listener_v4", "mpe_reference": "simple_reference_v3"}
CASES = [
    ("mpe_speaker_listener", {}),
    ("mpe_speaker_listener", {"continuous_actions": True}),
    ("mpe_reference", {}),
    ("mpe_reference", {"continuous_actions": True, "local_ratio": 0.2}),
]


def position(name, goal, **settings):
    """The rules run in CPython, which needs no build."""
    sim = warpenv.make(name, interpret=True, **settings)
    sim.reset(seed=0)
    put(sim, position=[(0, 0), (0.5, 0), (0.5, 0.5), (-0.3, 0.4), (0.5, -1)], goal=goal)
    return sim


def test_the_listener_hears_the_word_and_both_pay_its_squared_distance():
    sim = position("mpe_speaker_listener", [0])
    assert not sim.observe().obs["listener"][0, 0, -3:].any()
    actions = {"speaker": torch.tensor([[2]]), "listener": torch.tensor([[UP]])}
    sim.step(actions)  # a push changes the velocity first, and the position a step later
    step = sim.step(actions)
    assert step.obs["speaker"][0, 0].tolist() == pytest.approx([0.65, 0.15, 0.15])
    sees = [0, 0.875, 0, 0.45, -0.8, 0.35, 0, -1.05, 0, 0, 1]
    assert step.obs["listener"][0, 0].tolist() == pytest.approx(sees)
    assert step.reward["speaker"].item() == step.reward["listener"].item() == pytest.approx(-(0.45**2))


def test_each_agent_is_paid_for_where_the_other_is():
    sim = position("mpe_reference", [2, 1], local_ratio=0.8)
    step = sim.step(torch.tensor([[LEFT + 5 * 7, STAY + 5 * 3]]))
    assert step.reward["agents"][0].tolist() == pytest.approx([-0.8 - 0.15, -0.4 - 0.15])
    first, second = step.obs["agents"][0].tolist()
    assert first[:2] == [-0.5, 0] and first[8:] == [0.25, 0.25, 0.75, *np.eye(10)[3]]
    assert second[:2] == [0, 0] and second[8:] == [0.25, 0.75, 0.25, *np.eye(10)[7]]


@pytest.mark.parametrize(("name", "goal"), [("mpe_speaker_listener", [2]), ("mpe_reference", [2, 0])])
def test_an_agent_is_drawn_in_the_colour_of_its_goal(name, goal):
    pixels = picture(position(name, goal))  # 280 pixels to a unit, from the middle of 700
    assert (pixels[350, 490] == pixels[630, 490]).all() and (pixels[350, 490] != pixels[210, 490]).any()


@pytest.mark.slow
def test_the_shipped_run_file_learns_words_that_matter(device):
    sim = warpenv.make("mpe_speaker_listener", 256, device)
    trainer = Trainer(sim, CONFIGS / "mpe_speaker_listener.yaml", seed=1)
    for _ in trainer:
        pass
    policies = {group: load_policy(sim, group, trainer.checkpoint()) for group in sim.groups}

    def mean_return(is_misheard):
        step = sim.reset(seed=0)
        for _ in range(25):
            actions = {group: policy.play(step) for group, policy in policies.items()}
            actions["speaker"] = actions["speaker"].roll(int(is_misheard), 0)  # another replica's word
            step = sim.step(actions)
        return step.episode["return"]["listener"].mean()

    # A listener that ignores the words, and goes between the landmarks, gets about −15.
    assert mean_return(is_misheard=False) > -13 and mean_return(is_misheard=True) < -16


def reference(name, **settings):
    return pytest.importorskip(f"mpe2.{SCENARIOS[name]}").parallel_env(**settings)


def play_beside_mpe2(name, settings, device, player=None):
    """Whole episodes, played at random unless `player` acts. Returns the mean return."""
    sim = warpenv.make(name, 12, device, "next_step", **settings)
    step, data = sim.reset(seed=0), state(sim)
    playing = [reference(name, **settings) for _ in range(sim.num_envs)]
    for replica, theirs in enumerate(playing):
        theirs.reset()
        put_bodies(theirs, data["position"][replica], data["velocity"][replica])
        world = theirs.unwrapped.world
        for speaker, goal in zip(world.agents, data["goal"][replica], strict=False):
            speaker.goal_b = world.landmarks[goal]
        for agent, obs in zip(theirs.agents, by_agent(step.obs, replica), strict=True):
            np.testing.assert_allclose(obs, theirs.unwrapped.observe(agent), atol=1e-6)
    while playing[0].agents:
        actions = player(step) if player else sim.sample_actions()
        step = sim.step(actions)
        for replica, theirs in enumerate(playing):
            assert_same_step(theirs, actions, step, replica)
    assert (sim.data["t"] == 25).all()
    return next(iter(step.episode["return"].values())).mean()


@pytest.mark.reference
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_whole_episodes_match_mpe2(name, settings, device):
    play_beside_mpe2(name, settings, device)


@pytest.mark.reference
@pytest.mark.parametrize("name", SCENARIOS)
def test_trained_play_matches_mpe2(name):
    trained = play_beside_mpe2(name, {}, "cpu", trained_player(name, 400_000))
    assert trained > play_beside_mpe2(name, {}, "cpu") + 5


@pytest.mark.reference
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_each_agent_has_mpe2s_spaces(name, settings):
    theirs = reference(name, **settings)
    envs = gym.make_vec(BUILT_IN[name].gymnasium_id, device="cpu", **settings)
    for agent in theirs.possible_agents:
        group = {"agent": "agents"}.get(kind := agent.split("_")[0], kind)
        sees, acts = envs.single_observation_space[group]["observation"], envs.single_action_space[group]
        assert gym.spaces.Box(sees.low[0], sees.high[0]) == theirs.observation_space(agent)
        assert (gym.spaces.Box(acts.low[0], acts.high[0]) if settings else acts[0]) == theirs.action_space(
            agent
        )


@pytest.mark.reference
@pytest.mark.parametrize("name", SCENARIOS)
def test_starts_are_distributed_as_mpe2s(name, device):
    theirs, sim = reference(name).unwrapped, warpenv.make(name, 2000, device)
    sim.reset(seed=0)
    world, rng, data, positions, goals = theirs.world, np.random.default_rng(0), state(sim), [], []
    for _ in range(2000):
        theirs.scenario.reset_world(world, rng)
        positions.append([body.state.p_pos for body in world.entities])
        goals.append(
            tuple(world.landmarks.index(each.goal_b) for each in world.agents[: sim.env.num_speakers])
        )
    assert stats.ks_2samp(data["position"], positions).pvalue.min() > 1e-3
    assert_same_distribution(map(tuple, data["goal"]), goals)
