"""Gather-Trade-Build, from positions that are played by hand. All use the default kernel."""

from functools import cache

import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import picture, put, state
from warpenv.envs.economy.layouts import HOUSE, STONE, WOOD
from warpenv.envs.economy.market import ASK, BID, NO_ORDER
from warpenv.envs.economy.workers import BUILD, IDLE
from warpenv.schema import views

LEFT, RIGHT, UP, DOWN = range(46, 50)
MARGIN, REPLICAS = 5, 64
PAYMENTS = 11.33, 13.27, 16.47, 22.25


def buy(price, resource=0):
    return 2 + 22 * resource + price


def sell(price, resource=0):
    return 13 + 22 * resource + price


@cache
def simulator(device):
    return warpenv.make("economy", REPLICAS, device, "next_step")


class Game:
    """The same position in every replica. The workers stand apart on bare ground, and get no bonuses."""

    def __init__(self, device, finished_episodes=900, **fields):
        self.sim = simulator(device)
        put(self.sim, finished_episodes=finished_episodes)
        self.sim.reset(seed=0)
        self.put(**{"row": 20, "column": [15, 17, 19, 21], "bonus_gather_prob": 0, **fields})

    def put(self, **fields):
        put(self.sim, **fields)
        self.step = self.sim.observe()

    def play(self, *choices, rates=(0,) * 7):
        workers = [*choices, *[IDLE] * (4 - len(choices))]
        actions = {"workers": torch.tensor(workers), "planner": torch.tensor([rates])}
        batch = {
            name: each.expand(REPLICAS, *each.shape).to(self.sim.device) for name, each in actions.items()
        }
        self.step = self.sim.step(batch)
        assert not any(illegal.any() for illegal in self.step.illegal.values())

    def __getitem__(self, field):
        return self.sim.data[field][0].tolist()

    def allowed(self, worker):
        return set(self.step.action_mask["workers"][0, worker].nonzero().ravel().tolist())

    def seen(self, part):
        schema = self.sim.groups["workers"].observation["flat"]
        return views(schema, self.step.obs["workers"]["flat"])[part][0].cpu().numpy()


def test_workers_start_in_the_corners_by_skill(device):
    sim = simulator(device)
    step, start = sim.reset(seed=0), state(sim)
    by_skill = start["build_payment"].argsort(axis=1)
    ranked = {
        name: np.take_along_axis(start[name], by_skill, 1) for name in ("row", "column", "build_payment")
    }
    assert (ranked["row"] == [0, 24, 0, 24]).all() and (ranked["column"] == [24, 0, 0, 24]).all()
    assert (ranked["build_payment"].round(2) == PAYMENTS).all()
    assert set(by_skill[:, 0]) == {0, 1, 2, 3}
    shapes = {name: tuple(tensor.shape[2:]) for name, tensor in step.obs["workers"].items()}
    assert shapes == {"map": (7, 11, 11), "idx_map": (2, 11, 11), "flat": (136,)}
    assert step.obs["planner"].shape[2] == 86 + 4 * 6
    assert [mask.shape[2] for mask in step.action_mask.values()] == [50, 7 * 22]


def test_water_the_edge_and_workers_block_a_move(device):
    game = Game(device, row=[11, 24, 20, 20], column=[11, 24, 15, 16])
    moves = [game.allowed(worker) & {LEFT, RIGHT, UP, DOWN} for worker in range(4)]
    assert moves == [{LEFT, UP}, {LEFT, UP}, {LEFT, UP, DOWN}, {RIGHT, UP, DOWN}]


def test_one_of_two_gets_a_contested_cell_and_only_it_works(device):
    game = Game(device)
    game.play(RIGHT, LEFT)
    after = state(game.sim)
    moved = after["column"][:, :2] == 16
    assert (moved.sum(axis=1) == 1).all() and 16 < moved[:, 0].sum() < 48
    assert (after["labor"][:, :2] == moved).all()


def test_gathering_by_moving_and_by_standing(device):
    game = Game(device, row=[1, 24, 20, 20], column=[2, 0, 15, 17], bonus_gather_prob=[0, 1, 0, 0])
    game.play(UP)
    assert game["goods"][:2] == [[0, 1], [2, 0]] and game["labor"][:2] == [2, 1]
    assert game.step.reward["workers"][0].tolist() == pytest.approx([-0.42, -0.21, 0, 0])
    assert game.step.shaped_reward["workers"][0].tolist() == pytest.approx([0.42, 0.21, 0, 0])


def test_only_sources_regrow_and_at_their_rate(device):
    game = Game(device)
    full = game.sim.data["cells"].clone()
    game.sim.data["cells"] &= 255 - STONE - WOOD
    for _ in range(30):
        game.play()
    cells = game.sim.data["cells"]
    assert ((cells | full) == full).all()
    regrown = (cells & (STONE | WOOD) > 0).sum() / (REPLICAS * 40)
    assert float(regrown) == pytest.approx(1 - 0.99**30, abs=0.03)  # 3.5 standard errors


def test_a_house_pays_its_builder_and_keeps_others_out(device):
    game = Game(device, column=[15, 16, 19, 21], goods=[[2, 2], [1, 0], [0, 0], [0, 0]], build_payment=16)
    assert BUILD in game.allowed(0) - game.allowed(1)
    game.play(BUILD)
    assert (game["goods"][0], game["coin"][0], game["labor"][0]) == ([1, 1], 16, 10)
    assert game["cells"][20 + MARGIN][15 + MARGIN] & HOUSE and BUILD not in game.allowed(0)
    assert game.step.reward["workers"][0, 0].item() == pytest.approx(16**0.77 / 0.77 - 2.1)
    assert game.step.reward["planner"][0, 0].item() == pytest.approx(0, abs=1e-6)  # no equality at all
    game.play(UP)
    assert DOWN in game.allowed(0) and LEFT not in game.allowed(1)
    owners, places = game.step.obs["workers"]["idx_map"][0].cpu().unbind(1)
    assert (owners[0, 6, 5], owners[1, 5, 4], owners.count_nonzero()) == (1, 2, 3)  # worker 3 is too far
    assert (places[1, 5, 5], places[1, 4, 4], places[1, 5, 8], places[1, 5, 10]) == (1, 2, 4, 5)


def test_nobody_builds_on_a_source(device):
    assert BUILD not in Game(device, row=[0, 20, 20, 20], column=[1, 15, 17, 19], goods=1).allowed(0)


def test_a_view_shows_the_map_and_where_it_ends(device):
    game = Game(device, row=[1, 20, 20, 20], column=[10, 15, 17, 19])
    stone, wood, house, water, stone_source, wood_source, on_map = game.step.obs["workers"]["map"][0, 0].cpu()
    assert wood.nonzero().tolist() == wood_source.nonzero().tolist() == [[4, 2], [4, 9], [5, 9]]
    assert water.nonzero().tolist() == [[row, 7] for row in range(4, 9)]
    assert stone.nonzero().tolist() == stone_source.nonzero().tolist() == [[7, 0]]
    assert not (house.any() or on_map[:4].any()) and on_map[4:].all()


@pytest.mark.parametrize(
    ("steps", "price"),
    [([(buy(8), IDLE), (IDLE, sell(3))], 8), ([(IDLE, sell(3)), (buy(8),)], 3), ([(buy(8), sell(3))], 3)],
    ids=["bid first", "ask first", "together"],
)
def test_the_older_order_sets_the_price(device, steps, price):
    game = Game(device, coin=10, goods=1)
    for choices in steps:
        game.play(*choices)
    assert game["coin"] == [10 - price, 10 + price, 10, 10] and game["escrow"] == [0] * 4
    assert game["goods"][:2] == [[2, 1], [0, 1]] and game["labor"] == [0.25, 0.25, 0, 0]
    assert game.seen("market_rate")[3].tolist() == [price, 0]


def test_orders_match_by_price_then_age_and_never_with_their_author(device):
    game = Game(device, coin=30, goods=3)
    game.play(sell(1), sell(5), IDLE, sell(6))
    game.play(IDLE, sell(6), sell(4))
    assert game.seen("available_asks")[0, :11].tolist() == [0, 0, 0, 0, 1, 1, 2, 0, 0, 0, 0]
    assert game.seen("my_asks")[0].nonzero()[0].tolist() == [1]
    sellers = []
    for _ in range(4):
        before = np.array(game["sold"])
        game.play(buy(6))
        sellers += np.flatnonzero((game["sold"] - before)[:, 0]).tolist()
    assert sellers == [2, 1, 3, 1] and game["coin"][0] == 30 - 4 - 5 - 6 - 6


def test_an_order_has_51_chances_and_then_comes_back(device):
    game = Game(device, coin=10, goods=1)
    game.play(buy(4), buy(3), sell(9, resource=1))
    game.put(t=49)
    game.play()
    assert game["escrow"] == [4, 3, 0, 0] and game["goods"][2] == [1, 0]
    game.play(IDLE, IDLE, IDLE, sell(0))
    assert game["coin"] == [6, 10, 10, 14] and game["goods"] == [[2, 1], [1, 1], [1, 1], [0, 1]]
    assert (game.sim.data["order_side"] == NO_ORDER).all()


def test_masks_follow_coin_goods_and_the_limit_on_orders(device):
    game = Game(device, coin=2.5, goods=[0, 1])
    of_wood = {*(buy(price, 1) for price in range(3)), *(sell(price, 1) for price in range(11))}
    assert game.allowed(0) == {IDLE, LEFT, RIGHT, UP, DOWN, buy(0), buy(1), buy(2)} | of_wood
    for _ in range(5):
        game.play(buy(0))
    assert game.allowed(0) == {IDLE, LEFT, RIGHT, UP, DOWN} | of_wood


def test_tax_is_by_bracket_on_income_with_escrow_and_is_shared_out(device):
    game = Game(device)
    game.play(rates=(3, 11, 0, 0, 0, 0, 21))
    assert game["rates"] == pytest.approx([0.1, 0.5, 0, 0, 0, 0, 1])
    game.put(t=98, coin=[20, 600, 10.5, 5], taxed_wealth=[0, 0, 0, 8])
    game.play(IDLE, IDLE, buy(10))
    assert game.seen("is_tax_day").all() and game.seen("marginal_rate").ravel().tolist() == [0.5, 1, 0.5, 0]
    game.play()
    paid = np.array([0.97 + 10.3 / 2, 0.97 + 29.775 / 2 + 89.7, 0.5, 0])  # the third has 0.5 in hand
    assert game["tax_paid"] == pytest.approx(paid)
    assert game["coin"] == pytest.approx([20, 600, 0.5, 5] - paid + paid.mean())
    assert game.seen("last_incomes")[0] == pytest.approx([-0.03, 0.105, 0.2, 6])
    game.play(rates=(0, 1, 2, 0, 0, 0, 0))
    assert game["rates"] == pytest.approx([0.1, 0, 0.05, 0, 0, 0, 1])


@pytest.mark.parametrize(("finished", "rates"), [(0, 3), (49, 3), (51, 4), (899, 20), (900, 21), (5000, 21)])
def test_the_planner_chooses_once_a_period_and_within_the_annealed_limit(device, finished, rates):
    game = Game(device, finished)
    for t, choices in (0, 1 + rates), (1, 1), (99, 1), (100, 1 + rates):
        game.put(t=t)
        assert (game.step.action_mask["planner"].view(-1, 22).cpu() == (torch.arange(22) < choices)).all()


def test_an_episode_terminates_and_is_counted_across_the_reset(device):
    game = Game(device, 7, t=999, coin=[30, 10, 0, 0], taxed_wealth=[30, 10, 0, 0])
    game.play()
    assert game.step.terminated.all() and not game.step.truncated.any()
    totals = [game.step.episode[name][0].item() for name in ("productivity", "equality")]
    assert totals == pytest.approx([40, 1 / 6])
    game.play()
    assert (game["t"], game["finished_episodes"], game["coin"]) == (0, 8, [0] * 4)


def test_random_play_conserves_coin_and_goods_and_returns_add_up_to_utility(device):
    sim = Game(device, row=[0, 2, 4, 6], column=2, coin=20, taxed_wealth=20, bonus_gather_prob=0.5).sim
    for _ in range(450):
        step = sim.step(sim.sample_actions())
    now = state(sim)
    wealth = now["coin"] + now["escrow"]
    on_offer = (now["order_side"] == ASK).sum(axis=3).transpose(0, 2, 1)
    assert min(now[name].sum() for name in ("built", "sold", "tax_paid")) > 100 and now["coin"].min() >= 0
    assert wealth.sum(axis=1) == pytest.approx(80 + (now["built"] * now["build_payment"]).sum(axis=1))
    assert (now["escrow"] == ((now["order_side"] == BID) * now["order_price"]).sum(axis=(1, 3))).all()
    assert (
        now["goods"] + on_offer == now["gathered"] + now["bought"] - now["sold"] - now["built"][..., None]
    ).all()
    gained = (wealth**0.77 - 20**0.77) / 0.77 - 0.21 * now["labor"]
    assert step.episode["return"]["workers"].cpu().numpy() == pytest.approx(gained, abs=1e-2)  # a float32 sum


def test_the_picture_shows_a_house_in_its_builder_s_colour(device):
    game = Game(device, goods=1)
    game.play(BUILD)
    game.play(UP)
    pixels = picture(game.sim)
    worker, house, ground = (
        pixels[round(19.2 * (row + 1)), round(19.2 * 16)].tolist() for row in (19, 20, 21)
    )
    assert pixels.shape == (499, 787, 3) and house == worker != ground
