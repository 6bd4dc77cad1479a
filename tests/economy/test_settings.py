"""Layouts, settings, the fixed schedules and the report."""

import json
import re

import numpy as np
import pytest

import warpenv
from warpenv.check.backends import advance, compare
from warpenv.envs.economy import saez
from warpenv.envs.economy.environment import Economy
from warpenv.envs.economy.taxes import US_FEDERAL_CUTOFFS, US_FEDERAL_RATES
from warpenv.evaluation import evaluate
from warpenv.policies import find_policy

SMALL = {"layout": "SW..WS ...... .@@... ...... WS..SW", "view_range": 1, "resource_regen_prob": 0.3}
SMALL |= {"max_bid_ask": 4, "max_num_orders": 2, "order_duration": 5, "starting_agent_coin": 3.5}


def test_a_messy_drawing_reads_as_a_clean_one():
    messy = Economy(layout="\ufeff\r\n   S.W \r\n\r\n\t.@.\r\n  ...\r\n\r\n")
    assert np.array_equal(messy.terrain, Economy(layout="S.W\n.@.\n...").terrain)
    assert messy.starts.tolist() == [[0, 2], [2, 0], [0, 0], [2, 2]]


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"layout": "quadrants"}, "no layout is named 'quadrants': give quadrant, or a drawing"),
        ({"layout": "S.W\n.x."}, "row 2, column 2 of the drawing: 'x' stands for nothing"),
        ({"layout": "S.W\n.x."}, "\n    S.W\n    .x.\n     ^"),
        ({"layout": "SS WW\n.. .."}, "row 1, column 3 of the drawing: ' ' stands for nothing"),
        ({"layout": "S.W\n.."}, "row 2, column 3 of the drawing: this row has 2 cells"),
        ({"layout": "S..\n..."}, "a source of wood"),
        ({"layout": "S.W\n..@"}, "row 2, column 3, where the layout has water"),
        ({"layout": "S.W\n...", "num_workers": 8}, "too narrow for 8 workers"),
        ({"layout": "SW\n" * 257}, "at most 256 rows"),
        ({"tax_annealing_schedule": 0.1}, "tax_annealing_schedule=0.1: Input should be 'auto'"),
        ({"tax_model": "flat"}, "'us-federal'"),
        ({"tax_model": "fixed", "fixed_bracket_rates": [0.1]}, "needs 7 fixed_bracket_rates"),
        ({"fixed_bracket_rates": [0.1] * 7}, "need tax_model='fixed'"),
        ({"saez_fixed_elas": 1}, "needs tax_model='saez'"),
        ({"tax_model": "us-federal", "bracket_cutoffs": [0, 50]}, "seven brackets"),
        ({"bracket_cutoffs": [0, 50, 50]}, "must rise from 0"),
        ({"rate_min": 0.6, "rate_max": 0.5}, "above rate_max"),
    ],
)
def test_a_bad_setting_is_named(settings, told):
    with pytest.raises(ValueError, match=re.escape(told)):
        Economy(**settings)


def test_saez_top_rate_is_the_textbook_one():
    """Under a Pareto tail of parameter a, whose earners have next to no weight, it is 1 / (1 + a e)."""
    tail = US_FEDERAL_CUTOFFS[-1] * np.linspace(1, 0, 20_002)[1:-1] ** (-1 / 3)
    incomes = np.concatenate([tail, np.zeros(20_000)])
    top_rate = saez.optimal_rates(incomes, 0.4, np.array(US_FEDERAL_CUTOFFS))[-1]
    assert top_rate == pytest.approx(1 / (1 + 3 * 0.4), abs=0.005)


def test_the_elasticity_moves_towards_the_true_one():
    rates = np.tile([0, 0.2, 0.7, 1], 10)
    assert saez.next_elasticity(0.5, 80 * (1 - rates) ** 3, rates) == pytest.approx(0.98 * 0.5 + 0.02 * 3)
    assert saez.next_elasticity(0.5, np.arange(40.0), np.full(40, 0.3)) == 0.5


@pytest.mark.slow
def test_the_report_compares_the_fixed_schedules(tmp_path):
    env, runs = Economy(**SMALL, episode_length=40, period=2), {}
    for name in ("free-market", "us-federal", "saez", "scripted"):
        policy = find_policy(env, name)
        sim = warpenv.make(env, 1, autoreset="next_step", interpret=True, **policy.settings)
        runs[name] = evaluate(sim, policy.build(sim))
        if name == "saez":  # the episode that counts comes after those with random rates
            assert sim.data["num_sampled"].item() - 20 * 4 in range(saez.SAMPLES, saez.SAMPLES + 20 * 4)
    report = env.report(runs)
    assert "Annealing held the rates of scripted to 10%" in report.note
    assert [row["rates_percent"] for row in report.summary[:2]] == ["0 0 0 0 0 0 0", "10 12 22 24 32 35 37"]
    assert len(report.save(tmp_path)) == 3

    rows = json.loads((tmp_path / "report.json").read_text())["rows"]
    society, *workers = [row for row in rows if row["policy"] == "us-federal"]
    coin = np.array([worker["coin"] for worker in workers])
    gini = np.abs(coin[:, None] - coin).mean() / (2 * coin.mean())
    assert (society["productivity"], society["equality"]) == pytest.approx(
        (coin.sum(), 1 - gini * 4 / 3), 1e-5
    )
    assert [society[f"rate_{k}"] for k in range(1, 8)] == pytest.approx(US_FEDERAL_RATES)
    assert society["tax_paid"] > 0 and society["equality"] > report.summary[0]["equality"]
    assert [worker["built"] > 0 for worker in workers] == [False, False, False, True]
    assert workers[3]["bought"] == sum(worker["sold"] for worker in workers) == society["trades"] > 0

    with pytest.raises(ValueError, match="needs a recording of build_payment"):
        env.report({"bare": evaluate(sim, policy.build(sim), record=())})


@pytest.mark.slow
def test_the_kernel_agrees_with_python_in_a_crowd_under_saez(back_end):
    settings = SMALL | {"num_workers": 8, "tax_model": "saez", "period": 1, "episode_length": 50}
    interpreted = warpenv.make(Economy, 2, interpret=True, **settings)
    compiled = warpenv.make(Economy, 2, back_end, **settings)
    agreement = compare(interpreted, lambda *start: advance(compiled, *start), steps=80, tolerance=1e-4)
    assert agreement.compared > 150 and (compiled.data["elasticity"] != 0.5).all()
