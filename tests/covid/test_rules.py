import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import warpenv
from tests.covid.reference import Reference
from warpenv.envs.covid.calibration import load_calibration

# float32 drifts by about 1e-5 of a population over an episode, and rewards divide by narrow ranges.
OBS_TOLERANCE, REWARD_TOLERANCE = 1e-4, 1e-3
VARIED = {
    "action_cooldown_period": 5,
    "subsidy_interval": 17,
    "max_annual_subsidy_per_person": 9000,
    "daily_vaccines_per_million_people": 7777,
    "delivery_interval": 7,
    "vaccine_delivery_start_date": "2020-08-01",
    "pop_between_age_18_65": 0.55,
    "infection_too_sick_to_work_rate": 0.3,
    "risk_free_interest_rate": 0.1,
    "economic_reward_crra_eta": 0.5,
    "health_priority_scaling_agents": 0.3,
    "health_priority_scaling_planner": 0.45,
}


def host(tensor):
    return tensor.cpu().numpy()


def expected_mask(may_act, choices):
    return np.asarray(may_act)[..., None] | (np.arange(choices) == 0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {**VARIED, "episode_length": 900},
        {
            "episode_length": 600,
            "economic_reward_crra_eta": 1,
            "action_cooldown_period": 1,
            "subsidy_interval": 1,
        },
        {"episode_length": 40, "economic_reward_crra_eta": 1.0001, "slope_multiplier_range": (0.5, 2)},
        {"episode_length": 150, "slope_multiplier_range": (2, 2)},
    ],
    ids=["default", "long", "log utility", "near log utility", "negative beta"],
)
def test_episode_matches_the_float64_reference(device, settings):
    sim = warpenv.make("covid", 3, device, "disabled", **settings)
    sim.data["intercept_multiplier"][2], sim.data["unemployment_multiplier"][2] = 1.1, 0.7
    step = sim.reset(seed=1)
    reference = Reference(sim.env, float(sim.data["slope_multiplier"][2]), 1.1, 0.7)
    dead_at_start = reference.deaths().sum()
    for t in range(sim.env.episode_length + 1):
        for group, obs, may_act in zip(sim.groups, reference.observe(), reference.may_act(), strict=True):
            assert_allclose(host(step.obs[group][2]).squeeze(), obs, atol=OBS_TOLERANCE, rtol=0)
            mask = host(step.action_mask[group][2]).squeeze()
            assert_array_equal(mask, expected_mask(may_act, mask.shape[-1]))
        assert bool(step.terminated[2]) == (t == sim.env.episode_length) and not step.truncated.any()
        if not step.terminated[2]:
            actions = sim.sample_actions()
            step = sim.step(actions)
            rewards = reference.step(host(actions["states"][2]), int(actions["planner"][2]))
            for group, reward in zip(sim.groups, rewards, strict=True):
                assert_allclose(host(step.reward[group][2]), reward, atol=REWARD_TOLERANCE, rtol=0)
    assert float(step.episode["deaths"][2]) == pytest.approx(
        reference.deaths().sum() - dead_at_start, rel=1e-3
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {**VARIED, "episode_length": 900}, {"start_date": "2021-02-01", "episode_length": 400}],
    ids=["default", "long", "2021"],
)
def test_episode_matches_the_original_kernels(device, shared, tmp_path, settings):
    pairs = [f"{key}={value}" for key, value in settings.items()]
    subprocess.run(
        [sys.executable, shared / "tools/seed_covid.py", "trace", tmp_path / "trace.npz", *pairs], check=True
    )
    trace = dict(np.load(tmp_path / "trace.npz"))
    sim = warpenv.make(
        "covid", 2, device, "disabled", calibration=shared / "data/covid", **json.loads(str(trace["config"]))
    )
    people = ("susceptible", "infected", "recovered", "deaths", "vaccinated", "unemployed")
    local = [
        *(trace[name] / sim.env.fit.population for name in people),
        trace["obs_productivity"],
        trace["obs_lagged"],
    ]
    expected = np.stack([*local, trace["stringency_level"] / 10], -1)
    step = sim.reset()
    for t in range(sim.env.episode_length):
        assert_array_equal(host(step.action_mask["states"]), expected_mask(trace["may_act"][t], 11))
        step = sim.step({"states": trace["action_states"][t], "planner": trace["action_planner"][t][:, None]})
        assert_allclose(host(step.obs["states"])[..., :9], expected[t], atol=OBS_TOLERANCE, rtol=0)
        assert_allclose(host(step.reward["states"]), trace["reward_states"][t], atol=REWARD_TOLERANCE, rtol=0)
        assert_allclose(
            host(step.reward["planner"])[:, 0], trace["reward_planner"][t], atol=REWARD_TOLERANCE, rtol=0
        )
    assert step.terminated.all()


def play_closed(sim, days=120):
    """S, I, R and U as shares of the population, (4, days + 1, states), with every state at level 10."""
    names, days_seen = ("susceptible", "infected", "recovered", "unemployed"), []
    sim.reset(seed=0)
    for _ in range(days + 1):
        days_seen.append([host(sim.data[name][0] / sim.data["population"]) for name in names])
        sim.step({"states": np.full((1, 51), 10), "planner": [[0]]})
    return np.swapaxes(days_seen, 0, 1)


def assert_conserved(susceptible, infected, recovered, unemployed):
    # A state of 40 million is held to the nearest 4 people, so rounding can lose 1e-7 of it a day.
    assert_allclose(susceptible + infected + recovered, 1, atol=2e-5)
    assert min(susceptible.min(), infected.min(), recovered.min()) >= 0 and unemployed.max() <= 1


WHAT_IFS = [
    ("slope_multiplier", 1.5),
    ("intercept_multiplier", 0.5),
    ("intercept_multiplier", 1000),
    ("unemployment_multiplier", 1000),
    ("beta_slope", 1.5),
    ("beta_intercept", -1),
    ("recovery_rate", 30),
    ("recovery_rate", -1),
]


@pytest.mark.parametrize("published", [False, True], ids=["ours", "published"])
def test_what_if_runs_conserve_people_and_send_nobody_back(device, request, published):
    calibration = request.getfixturevalue("shared") / "data/covid" if published else None
    sim = warpenv.make("covid", 1, device, calibration=calibration, vaccine_delivery_start_date="2020-06-01")
    for name, factor in WHAT_IFS:
        original = sim.data[name].clone()
        sim.data[name] = original * factor
        shares = play_closed(sim)
        assert_conserved(*shares)
        assert np.diff(shares[0], axis=0).max() <= 0, name
        sim.data[name] = original


def test_only_the_published_figures_send_people_back(device, shared, tmp_path):
    published = load_calibration(shared / "data/covid")
    edited = published.model_copy(update={"beta_intercept": (*published.beta_intercept[:-1], 0.1)})
    for calibration, states_with_backflow in ((published, 5), (edited, 0)):
        calibration.save(tmp_path / "fit.json")
        shares = play_closed(warpenv.make("covid", 1, device, calibration=tmp_path / "fit.json"))
        assert_conserved(*shares)
        assert (np.diff(shares[0], axis=0) > 0).any(axis=0).sum() == states_with_backflow


def test_second_episode_repeats_the_first(device):
    sim = warpenv.make("covid", 2, device, episode_length=45, action_cooldown_period=3)
    first, tape = sim.reset(seed=0), []
    for _ in range(45):
        actions = sim.sample_actions()
        tape.append((actions, sim.step(actions)))
    assert torch.equal(tape[-1][1].obs["states"], first.obs["states"])
    for actions, step in tape:
        assert torch.equal(sim.step(actions).obs["planner"], step.obs["planner"])


def test_a_setting_changes_while_running(device):
    changed, made = warpenv.make("covid", device=device), warpenv.make("covid", device=device, **VARIED)
    for name, value in VARIED.items():
        if name in changed.data:
            changed.data[name] = value
    changed.data["first_vaccine_day"] = made.data["first_vaccine_day"]
    changed.reset(seed=0), made.reset(seed=0)
    for _ in range(150):
        actions = made.sample_actions()
        assert torch.equal(changed.step(actions).reward["states"], made.step(actions).reward["states"])


def test_outliving_the_history_is_an_error(device):
    sim = warpenv.make("covid", device=device)
    sim.reset()
    with pytest.raises(ValueError, match="episode_length=900 changes the compiled kernel"):
        sim.data["episode_length"] = 900
    sim.data["t"] = 600
    with pytest.raises(ValueError, match=r"covid\.cu:\d+: an episode longer than"):
        sim.step(sim.sample_actions())
        sim.check_errors()


def test_a_replica_takes_at_most_20_kb():
    sim = warpenv.make("covid", 64, "cpu")
    state = sum(x.nbytes for x in sim.data.of_kind("state", "parameter", "random", "scratch").values())
    assert state + sum(x.nbytes for x in sim.reset()._binding.tensors) <= 64 * 20_000
