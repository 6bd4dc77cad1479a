"""The `ai-economist` package's Gather-Trade-Build, played in step with one replica of ours."""

import sys
from collections import Counter
from itertools import product
from unittest import mock

import numpy as np
import pytest

from warpenv import State
from warpenv.envs.economy.environment import Economy
from warpenv.envs.economy.market import ASK, BID
from warpenv.envs.economy.workers import BUILD

RESOURCES = "Stone", "Wood"
TAX_MODELS = {
    "planner": "model_wrapper",
    "free-market": "model_wrapper",
    "us-federal": "us-federal-single-filer-2018-scaled",
    "saez": "saez",
    "fixed": "fixed-bracket-rates",
}
# Our settings that the reference has under the same name, by the part that takes them.
SAME_NAMES = {
    "Build": ["payment", "payment_max_skill_multiplier", "build_labor"],
    "ContinuousDoubleAuction": ["max_bid_ask", "max_num_orders", "order_duration", "order_labor"],
    "Gather": ["move_labor", "collect_labor"],
    "PeriodicBracketTax": [
        *("period", "rate_min", "rate_max", "rate_disc"),
        *("fixed_bracket_rates", "saez_fixed_elas", "tax_annealing_schedule"),
    ],
    "scenario": [
        *("episode_length", "resource_regen_prob", "starting_agent_coin", "isoelastic_eta", "energy_cost"),
        *("planner_reward_type", "mixing_weight_gini_vs_coin"),
    ],
}


class NotingDraws(Economy):
    """The same rules and draws, which it keeps for the reference to use."""

    def _world_fields(self):
        return super()._world_fields() | {
            "drawn_order": State(int, "workers"),
            "drawn_bonus": State(float, "workers"),
            "drawn_regrowth": State(float, self.sources.shape[1]),
            "drawn_rates": State(float, len(self.bracket_cutoffs)),
        }

    def _turn_order(self):
        self.drawn_order = super()._turn_order()
        return self.drawn_order

    def _bonus_draw(self, worker):
        self.drawn_bonus[worker] = super()._bonus_draw(worker)
        return self.drawn_bonus[worker]

    def _regrowth_draws(self):
        self.drawn_regrowth = super()._regrowth_draws()
        return self.drawn_regrowth

    def _rate_draws(self):
        self.drawn_rates = super()._rate_draws()
        return self.drawn_rates


def foundation():
    with mock.patch.object(np, "int", int, create=True):
        return pytest.importorskip("ai_economist.foundation")


def make_reference(settings, map_file="quadrant_25x25_20each_30clump.txt", size=25):
    """The benchmark as its authors configure it, with those of our `settings` that differ from it."""
    model = settings.get("tax_model", "planner")
    parts = {
        "Build": {"skill_dist": "pareto", "payment_max_skill_multiplier": 3},
        "ContinuousDoubleAuction": {"max_num_orders": 5},
        "Gather": {"skill_dist": "pareto"},
        "PeriodicBracketTax": {
            "tax_model": TAX_MODELS[model],
            "disable_taxes": model == "free-market",
            "tax_annealing_schedule": [-100, 0.001] if model == "planner" else None,
        },
        "scenario": {"fixed_four_skill_and_loc": True, "planner_gets_spatial_info": False},
    }
    for part, names in SAME_NAMES.items():
        parts[part] |= {name: settings[name] for name in names if name in settings}
    if cutoffs := settings.get("bracket_cutoffs"):  # it can scale the federal ones
        parts["PeriodicBracketTax"]["usd_scaling"] = round(510_300 / cutoffs[-1])
    scenario = parts.pop("scenario")
    with mock.patch.object(np, "int", int, create=True):  # the package predates numpy 1.24
        return foundation().make_env_instance(
            scenario_name="layout_from_file/simple_wood_and_stone",
            components=list(parts.items()),
            n_agents=settings.get("num_workers", 4),
            mobile_agent_observation_range=settings.get("view_range", 5),
            env_layout_file=map_file,
            world_size=[size, size],
            **scenario,
        )


class Twin:
    """Plays the reference with the draws of replica 0 of `sim`, and compares everything after each call.

    `fired` counts the rules that the reference was seen to apply.
    """

    def __init__(self, sim, reference):
        self.sim, self.env, self.reference, self.fired = sim, sim.env, reference, Counter()
        self.market = reference.get_component("ContinuousDoubleAuction")
        self.tax = reference.get_component("PeriodicBracketTax")
        self.workers = reference.world.agents
        self.ours = {name: sim.data[name].numpy()[0] for name in sim.data if sim.data[name].ndim > 1}

    def reset(self, seed=None):
        step, ours = self.sim.reset(seed=seed), self.ours
        by_skill = np.argsort(ours["build_payment"])
        pareto = iter([*ours["build_skill"], *(2 * ours["bonus_gather_prob"])])
        with mock.patch.multiple(np.random, permutation=lambda n: by_skill, pareto=lambda _: next(pareto)):
            obs = self.reference.reset()
        if self.env.tax_model not in ("planner", "free-market"):
            # The reference's first observation has stale rates: the last episode's limit, or Saez's average.
            self.tax.curr_bracket_tax_rates = self.tax._curr_rates_obs = ours["rates"].copy()
            obs = self.reference._generate_observations(flatten_observations=True, flatten_masks=True)
        self.compare(step, obs)
        return step

    def step(self, actions):
        choices = actions["workers"][0].tolist()
        played = {str(i): choice for i, choice in enumerate(choices)}
        if self.env.tax_model == "planner":
            played["p"] = actions["planner"][0, 0].tolist()
        before = self._before()
        step = self.sim.step(actions)
        with self._our_draws(), self._our_bonus_draws():
            obs, rewards, done, _ = self.reference.step(played)

        assert not any(illegal.any() for illegal in step.illegal.values())
        assert (step.terminated[0], step.truncated[0]) == (done["__all__"], False)
        ours = [*step.reward["workers"][0], step.reward["planner"][0, 0]]
        np.testing.assert_allclose(ours, [rewards[name] for name in rewards], rtol=1e-5, atol=1e-5)
        self.compare(step, obs)
        self._note_rules(before, played)
        if done["__all__"]:
            self._compare_totals(step)
        return step

    def _our_draws(self):
        rows, columns, _ = self.env.sources
        regrowth = np.zeros(self.env.terrain.shape)  # so anything that could grow off a source would
        regrowth[rows, columns] = self.ours["drawn_regrowth"]
        return mock.patch.multiple(
            np.random,
            permutation=lambda n: self.ours["drawn_order"],
            rand=lambda *shape: regrowth,
            uniform=lambda low, high, size: low + self.ours["drawn_rates"] * (np.float64(high) - low),
        )

    def _our_bonus_draws(self):
        def draw():
            return self.ours["drawn_bonus"][sys._getframe(1).f_locals["agent"].idx]

        return mock.patch("ai_economist.foundation.components.move.rand", draw)

    def compare(self, step, obs):
        seen = {name: tensor[0].numpy() for name, tensor in step.obs["workers"].items()}
        theirs = [obs[str(i)] for i in range(len(self.workers))]
        for name in ("map", "idx_map"):
            assert np.array_equal(seen[name], [each[f"world-{name}"] for each in theirs]), name
        assert np.array_equal(step.action_mask["workers"][0], [each["action_mask"] for each in theirs])
        np.testing.assert_allclose(seen["flat"], [each["flat"] for each in theirs], rtol=1e-5, atol=1e-5)

        planner = obs["p"]
        vector = np.concatenate([planner["flat"], *(planner[f"p{i}"] for i in range(len(theirs)))])
        np.testing.assert_allclose(step.obs["planner"][0, 0], vector, rtol=1e-5, atol=1e-5)
        mask = step.action_mask["planner"][0, 0].numpy()
        if self.env.tax_model == "planner":
            assert np.array_equal(mask, planner["action_mask"])
        else:
            assert mask.sum() == len(self.env.bracket_cutoffs)
        self._compare_state()

    def _compare_state(self):
        ours, states = self.ours, [worker.state for worker in self.workers]
        margin, maps = self.env.view_range, self.reference.world.maps
        on_map = np.s_[margin:-margin, margin:-margin]
        assert np.array_equal(ours["cells"][on_map] >> np.arange(6)[:, None, None] & 1, maps.state)
        assert np.array_equal(np.maximum(ours["owners"][on_map] - 2.0, -1), maps.owner_state[0])
        for i, state in enumerate(states):
            assert [ours["row"][i], ours["column"][i]] == state["loc"]
            assert ours["goods"][i].tolist() == [state["inventory"][name] for name in RESOURCES]
            assert ours["escrow"][i] == state["escrow"]["Coin"]
            assert ours["build_payment"][i] == state["build_payment"]
            assert ours["coin"][i] == pytest.approx(state["inventory"]["Coin"], abs=1e-5)
            assert ours["labor"][i] == pytest.approx(state["endogenous"]["Labor"], rel=1e-6)
            if self.env.tax_model == "saez":  # its rates differ in the last bits, and a loss has no rate
                state["inventory"]["Coin"] = ours["coin"][i]
                self.tax.last_coin[i] = ours["taxed_wealth"][i]
        t = self.reference.world.timestep
        for r, name in enumerate(RESOURCES):
            sides, prices, ages = ours["order_side"][r], ours["order_price"][r], t + 1 - ours["order_step"][r]
            for side, book in (BID, self.market.bids), (ASK, self.market.asks):
                orders = zip(
                    (sides == side).nonzero()[0], prices[sides == side], ages[sides == side], strict=True
                )
                assert sorted(orders) == sorted(tuple(order.values()) for order in book[name])

    def _compare_totals(self, step):
        metrics, ours = self.reference.previous_episode_metrics, self.ours
        names = {"productivity": "social/productivity", "equality": "social/equality"}
        names |= {"houses": "Build/total_builds", "trades": "Trade/n_trades"}
        for name, theirs in names.items():
            assert float(step.episode[name][0]) == pytest.approx(metrics[theirs], rel=1e-5)
        gathers = [each for step in self.reference.get_component("Gather").gathers for each in step]
        for i, (r, name) in product(range(len(self.workers)), enumerate(RESOURCES)):
            assert ours["bought"][i, r] == metrics[f"Trade/{i}/Buy{name}/n_sales"]
            assert ours["sold"][i, r] == metrics[f"Trade/{i}/Sell{name}/n_sales"]
            assert ours["built"][i] == metrics[f"Build/{i}/n_builds"]
            own = [each["n"] for each in gathers if (each["agent"], each["resource"]) == (i, name)]
            assert ours["gathered"][i, r] == sum(own)
        assert ours["tax_paid"].sum() == pytest.approx(self.tax.total_collected_taxes, rel=1e-5)

    def _before(self):
        maps = self.reference.world.maps
        books = {"bid": self.market.bids, "ask": self.market.asks}
        return {
            "places": [tuple(worker.loc) for worker in self.workers],
            "resources": maps.get("Stone") + maps.get("Wood"),
            "orders": [(side, each) for side, book in books.items() for name in book for each in book[name]],
            "rates": self.tax.curr_marginal_rates,
        }

    def _note(self, rules):
        self.fired.update(rule for rule, has_fired in rules.items() if has_fired)

    def _note_rules(self, before, played):
        self._note_world(before, played)
        self._note_market(before)
        self._note_taxes(before, played)

    def _note_world(self, before, played):
        world = self.reference.world
        owners, water = world.maps.get("House", owner=True), world.maps.get("Water")
        for i, worker in enumerate(self.workers):
            row, column = place = tuple(worker.loc)
            choice, has_moved = played[str(i)], place != before["places"][i]
            beside = [(row, column - 1), (row, column + 1), (row - 1, column), (row + 1, column)]
            on_map = [cell for cell in beside if world.is_valid(*cell)]
            has_both = min(worker.inventory[name] for name in RESOURCES) > 0
            landmarks = " ".join(world.location_landmarks(*place))
            self._note(
                {
                    "builds": choice == BUILD,
                    "no building on a source": has_both and "Source" in landmarks,
                    "no building on a house": has_both and "House" in landmarks,
                    "loses a cell to another": choice >= self.env.first_move and not has_moved,
                    "enters its own house": has_moved and owners[place] == i,
                    "beside another's house": any(owners[cell] not in (-1, i) for cell in on_map),
                    "beside another worker": any(not world.maps.unoccupied[cell] for cell in on_map),
                    "beside water": any(water[cell] for cell in on_map),
                    "at the edge": len(on_map) < 4,
                }
            )
        for gather in self.reference.get_component("Gather").gathers[-1]:
            stood = tuple(gather["loc"]) == before["places"][gather["agent"]]
            self._note({f"gathers {gather['n']} {gather['resource']}": True, "gathers standing": stood})
        self._note(
            {"regrows": (world.maps.get("Stone") + world.maps.get("Wood") > before["resources"]).any()}
        )

    def _note_market(self, before):
        market, trades = self.market, self.market.executed_trades[-1]
        for side, order in before["orders"]:
            self._note({f"{side} expires": order[f"{side}_lifetime"] > market.order_duration})
        for trade in trades:
            name, bid_age, ask_age = trade["commodity"], trade["bid_lifetime"], trade["ask_lifetime"]
            has_gap = trade["bid"] > trade["ask"]
            bids = [bid["bid_lifetime"] - 1 for bid in market.bids[name] if bid["bid"] == trade["bid"]]
            asks = [ask["ask_lifetime"] - 1 for ask in market.asks[name] if ask["ask"] == trade["ask"]]
            self._note(
                {
                    "older bid sets the price": has_gap and bid_age > ask_age,
                    "older ask sets the price": has_gap and bid_age < ask_age,
                    "equal ages use the ask": has_gap and bid_age == ask_age,
                    "older bid goes first": any(age < bid_age for age in bids),
                    "older ask goes first": any(age < ask_age for age in asks),
                    "tied bids": bid_age in bids,
                    "tied asks": ask_age in asks,
                    "trades in its last round": max(bid_age, ask_age) == market.order_duration,
                    "two trades of one resource": sum(each["commodity"] == name for each in trades) > 1,
                }
            )
        for name in RESOURCES:
            crossed = any(bid["bid"] >= ask["ask"] for bid in market.bids[name] for ask in market.asks[name])
            is_full = max(market.n_orders[name].values()) == market.max_num_orders
            self._note({"no trade with oneself": crossed, "no more orders": is_full})

    def _note_taxes(self, before, played):
        tax = self.tax
        if tax.tax_cycle_pos == 2 and "p" in played:
            kept = (np.equal(played["p"], 0) & (before["rates"] > 0)).any()
            self._note({"keeps a rate": kept, "sets a rate": any(played["p"])})
            self._note({"annealing limits the planner": tax.curr_rate_max < tax.rate_max})
        self._note({"Saez's formula": tax._reached_min_samples, "Saez's elasticity": tax.elas_t != 0.5})
        for i, worker in enumerate(self.workers if tax.taxes[-1] else ()):
            income, paid = tax.taxes[-1][str(i)]["income"], tax.taxes[-1][str(i)]["tax_paid"]
            self._note(
                {
                    f"income in bracket {np.searchsorted(tax.bracket_cutoffs, income)}": paid > 0,
                    "a loss": income < 0,
                    "escrow is income": paid > 0 and worker.escrow["Coin"] > 0,
                    "tax is capped by coin in hand": paid < tax.taxes_due(income),
                }
            )
