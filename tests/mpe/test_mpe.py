"""The particle environments against mpe2, and against their own symmetries where mpe2 is absent."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats

import warpenv

SCENARIOS = {"mpe_spread": "simple_spread_v4", "mpe_tag": "simple_tag_v4"}
# Twelve agents take a whole warp on a GPU; the rest take one thread.
CASES = [
    ("mpe_spread", {}),
    (
        "mpe_spread",
        {"num_agents": 2, "local_ratio": 0.2, "continuous_actions": True, "terminate_on_success": True},
    ),
    ("mpe_tag", {}),
    ("mpe_tag", {"num_adversaries": 9, "num_good": 3, "num_obstacles": 0, "terminate_on_success": True}),
]
# float32 against float64. Contact turns an error in position into ten times as much in velocity.
CLOSE = {"rtol": 2e-5, "atol": 2e-5}
both = pytest.mark.parametrize("name", SCENARIOS)


def reference(name, **settings):
    scenario = pytest.importorskip(f"mpe2.{SCENARIOS[name]}")
    return scenario.parallel_env(
        **{"N" if key == "num_agents" else key: value for key, value in settings.items()}
    )


def by_agent(by_group, replica):
    return [row for tensor in by_group.values() for row in tensor[replica].cpu().numpy()]


def put(theirs, position, velocity):
    world = theirs.unwrapped.world
    for body, at in zip(world.entities, position.tolist(), strict=True):
        body.state.p_pos = np.array(at)
    for agent, speed in zip(world.agents, velocity.tolist(), strict=True):
        agent.state.p_vel = np.array(speed)


def assert_same_step(theirs, actions, step, replica):
    obs, reward, terminated, truncated, _ = theirs.step(
        dict(zip(theirs.agents, by_agent(actions, replica), strict=True))
    )
    np.testing.assert_allclose(
        np.concatenate(by_agent(step.obs, replica)), np.concatenate([*obs.values()]), **CLOSE
    )
    np.testing.assert_allclose(by_agent(step.reward, replica), [*reward.values()], **CLOSE)
    assert set(terminated.values()) == {step.terminated[replica].item()}
    assert set(truncated.values()) == {step.truncated[replica].item()}


def scatter(sim):
    """From a crush of bodies in the first replica to far outside the arena in the last."""
    sim.reset(seed=0)
    sim.data["position"].mul_(torch.logspace(-1, 0.5, sim.num_envs, device=sim.device)[:, None, None])
    velocity = sim.data["velocity"]
    velocity.copy_(torch.rand(velocity.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1)
    return sim.data["position"].clone(), velocity.clone()


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_step_from_any_state_matches_mpe2(name, settings, device):
    theirs, sim = reference(name, **settings), warpenv.make(name, 200, device, "next_step", **settings)
    position, velocity = scatter(sim)
    actions = sim.sample_actions()
    step = sim.step(actions)
    for replica in range(sim.num_envs):
        theirs.reset()
        put(theirs, position[replica], velocity[replica])
        assert_same_step(theirs, actions, step, replica)
    assert step.terminated.any() == ("terminate_on_success" in settings)


@both
def test_a_whole_episode_matches_mpe2(name, device):
    theirs, sim = reference(name), warpenv.make(name, 1, device, "next_step")
    sim.reset(seed=1)
    theirs.reset()
    while theirs.agents:
        put(theirs, sim.data["position"][0], sim.data["velocity"][0])
        actions = sim.sample_actions()
        assert_same_step(theirs, actions, sim.step(actions), 0)
    assert sim.data["t"].item() == 25


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_each_agent_has_mpe2s_spaces(name, settings):
    theirs = reference(name, **settings)
    envs = gym.make_vec(
        {"mpe_spread": "warpenv/MpeSpread-v0", "mpe_tag": "warpenv/MpeTag-v0"}[name], device="cpu", **settings
    )
    for agent in theirs.possible_agents:
        kind, index = agent.split("_")
        group, index = {"agent": "agents", "adversary": "adversaries"}[kind], int(index)
        sees, acts = envs.single_observation_space[group]["observation"], envs.single_action_space[group]
        assert gym.spaces.Box(sees.low[index], sees.high[index]) == theirs.observation_space(agent)
        own = (
            gym.spaces.Box(acts.low[index], acts.high[index])
            if isinstance(acts, gym.spaces.Box)
            else acts[index]
        )
        assert own == theirs.action_space(agent)


@both
def test_starts_are_distributed_as_mpe2s(name, device):
    theirs, sim = reference(name), warpenv.make(name, 2000, device)
    sim.reset(seed=0)
    world, rng, expected = theirs.unwrapped.world, np.random.default_rng(0), []
    for _ in range(2000):
        theirs.unwrapped.scenario.reset_world(world, rng)
        expected.append([body.state.p_pos for body in world.entities])
    assert stats.ks_2samp(sim.data["position"].cpu().numpy(), expected).pvalue.min() > 1e-3
    assert not sim.data["velocity"].any()


def test_contact_conserves_momentum(device):
    sim = warpenv.make("mpe_spread", 200, device, damping=0)
    _, before = scatter(sim)
    sim.step({"agents": torch.zeros(200, 3, dtype=torch.int64, device=device)})
    after = sim.data["velocity"]
    assert (after - before).abs().max() > 1
    torch.testing.assert_close(after.sum(1), before.sum(1), **CLOSE)


@pytest.mark.parametrize(("name", "settings"), [CASES[0], *CASES[2:]])
def test_swapping_the_axes_swaps_the_outcome(name, settings, device):
    sim = warpenv.make(name, 200, device, "next_step", **settings)
    position, velocity = scatter(sim)
    actions = sim.sample_actions()
    plain = sim.step(actions)
    sim.reset(seed=0)
    sim.data["position"].copy_(position.flip(2))
    sim.data["velocity"].copy_(velocity.flip(2))
    mirror = torch.tensor([0, 3, 4, 1, 2], device=device)
    swapped = sim.step({group: mirror[chosen] for group, chosen in actions.items()})
    for group in sim.groups:
        expected = plain.obs[group].unflatten(2, (-1, 2)).flip(3).flatten(2)
        torch.testing.assert_close(swapped.obs[group], expected, **CLOSE)
        torch.testing.assert_close(swapped.reward[group], plain.reward[group], **CLOSE)


@both
def test_bodies_with_one_centre_do_not_push_each_other(name, device):
    sim = warpenv.make(name, 1, device)
    sim.reset(seed=0)
    sim.data["position"].zero_()
    step = sim.step({group: torch.zeros_like(chosen) for group, chosen in sim.sample_actions().items()})
    assert not step.obs["agents"].any()
    assert step.reward["agents"][0, 0] == {"mpe_spread": -1, "mpe_tag": -30}[name]


@both
def test_the_picture_holds_an_agent_that_has_strayed(name, device):
    sim = warpenv.make(name, 1, device)
    sim.reset(seed=0)
    sim.data["position"].zero_()
    sim.data["position"][0, 0] = 3
    picture = sim.render()
    assert picture.shape == (700, 700, 3) and picture.dtype == np.uint8
    assert (picture[:100, -100:] != 255).any() and (picture[-100:] == 255).all()
