"""Gather-Trade-Build, step for step against ai-economist 1.7.1."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

import warpenv
from tests.economy.reference import NotingDraws, Twin, make_reference
from warpenv.envs.economy import saez
from warpenv.envs.economy.environment import Economy
from warpenv.envs.economy.policies import scripted_policy
from warpenv.envs.economy.taxes import US_FEDERAL_CUTOFFS
from warpenv.envs.economy.workers import BUILD, FIRST_ORDER
from warpenv.evaluation import seeded_draws
from warpenv.policies import random_policy
from warpenv.recording import Recording

pytestmark = pytest.mark.reference

SMALL_MAP = "quadrant_8x8_4each_8clump.txt"
SMALL_BRACKETS = tuple(np.array([0, 9700, 39475, 84200, 160725, 204100, 510300]) / 9000)
CROWDED = {"num_workers": 6, "view_range": 2, "episode_length": 150, "resource_regen_prob": 0.25}
CROWDED |= {"max_bid_ask": 4, "max_num_orders": 3, "order_duration": 6, "starting_agent_coin": 2.5}
CROWDED |= {"period": 25, "bracket_cutoffs": SMALL_BRACKETS}
RULES = {
    *("builds", "no building on a source", "no building on a house", "enters its own house"),
    *("beside another's house", "beside another worker", "beside water", "at the edge"),
    *("loses a cell to another", "gathers standing", "regrows"),
    *(f"gathers {amount} {name}" for amount in (1, 2) for name in ("Stone", "Wood")),
    *("older bid sets the price", "older ask sets the price", "equal ages use the ask"),
    *("older bid goes first", "older ask goes first", "tied bids", "tied asks", "no trade with oneself"),
    *(
        "two trades of one resource",
        "trades in its last round",
        "bid expires",
        "ask expires",
        "no more orders",
    ),
    *("sets a rate", "keeps a rate", "annealing limits the planner"),
    *("a loss", "escrow is income", "tax is capped by coin in hand"),
    *(f"income in bracket {number}" for number in range(1, 8)),
}


def twin_of(**settings):
    return Twin(warpenv.make(NotingDraws, 1, "cpu", "disabled", **settings), make_reference(settings))


def crowded_twin(**settings):
    """On the reference's smallest map, which reaches us as a drawing."""
    reference = make_reference(CROWDED | settings, SMALL_MAP, size=9)
    drawing = reference.env_layout_string.strip("\n").replace(" ", ".").replace(";", "\n")
    sim = warpenv.make(NotingDraws, 1, "cpu", "disabled", layout=drawing, **CROWDED | settings)
    return Twin(sim, reference)


def busy_policy(sim):
    """Random play with more moving and building, and a planner who often keeps a rate."""
    odds = torch.ones(sim.env.first_move + 4)
    odds[BUILD], odds[FIRST_ORDER : sim.env.first_move] = 1.5, 3 / sim.env.num_prices

    def play(step):
        rates = sim.sample_actions()["planner"]
        choices = torch.multinomial(step.action_mask["workers"][0] * odds, 1).T
        return {"workers": choices, "planner": rates * (torch.rand(rates.shape) < 0.7)}

    return play


def play(twin, make_policy, episodes=1, seed=0):
    policy = make_policy(twin.sim)
    with seeded_draws(seed, torch.device("cpu")):
        for episode in range(episodes):
            step = twin.reset(seed + episode)
            while not step.terminated:
                step = twin.step(policy(step))
    return twin.fired


def test_the_benchmark_under_random_play():
    fired = play(twin_of(), random_policy, episodes=2)
    assert {"builds", "bid expires", "annealing limits the planner"} <= fired.keys()


@pytest.mark.parametrize("tax_model", ["free-market", "planner"])
def test_the_benchmark_under_trained_play(tax_model):
    """Each file has the actions of an episode after one of the two trainings in docs/envs/economy.md.

    `warpenv eval RUN --num-envs 1 --record action` writes such a file, with the draws of seed 0.
    """
    recording = Recording.load(Path(__file__).with_name("trained") / f"{tax_model}.npz")
    twin = twin_of(tax_model=tax_model, tax_annealing_schedule=None)
    twin.reset(seed=0)
    for t in range(1, 1001):
        step = twin.step({name: torch.tensor(recording[f"action.{name}"][t]) for name in twin.sim.groups})
    assert step.terminated and step.episode["houses"] > 10 and step.episode["trades"] > 10


def test_the_benchmark_under_scripted_play():
    assert play(twin_of(tax_model="us-federal"), scripted_policy)["builds"] > 50


def test_every_rule_fires_in_a_crowd():
    fired = play(crowded_twin(tax_annealing_schedule=(-1, 0.125), payment=20), busy_policy, episodes=12)
    assert RULES - fired.keys() == set()


# Each case needs a kernel of its own, so each changes many settings at once.
OTHER_SETTINGS = {
    "other rates": {"rate_min": 0.1, "rate_max": 0.8, "rate_disc": 0.125, "tax_annealing_schedule": None}
    | {"period": 1, "num_workers": 2, "payment": 7, "payment_max_skill_multiplier": 5}
    | {"planner_reward_type": "inv_income_weighted_coin_endowments"},
    "fixed rates": {"tax_model": "fixed", "fixed_bracket_rates": (0.9, 0, 0.3, 1, 0.5, 0.1, 0.7)}
    | {"rate_max": 0.8, "tax_annealing_schedule": (0, 0.4), "num_workers": 10}
    | {"planner_reward_type": "inv_income_weighted_utility", "isoelastic_eta": 0.6, "energy_cost": 0.4}
    | {"build_labor": 3.3, "move_labor": 0.7, "collect_labor": 2.1, "order_labor": 0.05},
}


@pytest.mark.parametrize("name", OTHER_SETTINGS)
def test_other_settings(name):
    assert play(crowded_twin(**OTHER_SETTINGS[name]), busy_policy, episodes=4)["builds"]


@pytest.mark.parametrize(
    "settings",
    [{}, {"saez_fixed_elas": 1.5, "rate_min": 0.125, "rate_max": 0.75, "mixing_weight_gini_vs_coin": 0.3}],
)
def test_saez_from_random_rates_to_its_formula(settings):
    fired = play(crowded_twin(tax_model="saez", period=3, **settings), busy_policy, episodes=4)
    assert min(fired["Saez's formula"], fired["Saez's elasticity"]) > 300


@pytest.mark.parametrize("seed", range(20))
def test_saez_formula_on_any_sample(seed):
    rng, tax = np.random.default_rng(seed), make_reference({"tax_model": "saez"}).components[-1]
    rates = rng.choice([0.3] if seed % 5 == 0 else [0, 0.2, 0.55, 1], saez.SAMPLES)
    incomes = rng.lognormal(rng.uniform(0, 7), rng.uniform(0.1, 2), saez.SAMPLES) * (1.1 - rates)
    incomes *= rng.choice([-1, 0, 1], saez.SAMPLES, p=[0.5, 0.49, 0.01] if seed % 7 == 0 else [0.1, 0.1, 0.8])
    tax._local_saez_buffer = np.column_stack([incomes, rates]).tolist()
    tax.compute_and_set_new_period_rates_from_saez_formula()

    elasticity = saez.next_elasticity(0.5, incomes, rates)
    assert elasticity == pytest.approx(tax.elas_t)
    ours = saez.optimal_rates(incomes, elasticity, np.array(US_FEDERAL_CUTOFFS))
    np.testing.assert_allclose(ours.clip(0, 1), tax.curr_marginal_rates, atol=1e-6)


def test_skills_are_drawn_alike():
    sim, reference, theirs = warpenv.make(Economy, 2000, "cpu"), make_reference({}), []
    sim.reset(seed=0)
    reference.seed(1)
    for _ in range(300):
        reference.reset()
        theirs += [worker.state.copy() for worker in reference.world.agents]
    for name in ("build_skill", "bonus_gather_prob"):
        assert ks_2samp(sim.data[name].ravel(), [state[name] for state in theirs]).pvalue > 1e-3
