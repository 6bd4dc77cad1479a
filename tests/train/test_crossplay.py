"""Seats, cross-play and win rates, in games whose results are known."""

import csv
import json

import numpy as np
import pytest
import torch

import warpenv
from tests.train.commands import refusal, succeeds
from tests.train.toys import Dial, Game, trainer_for
from warpenv import Environment, Group, Spec
from warpenv.evaluation import evaluate
from warpenv.policies import FixedPolicy, find_policy, with_groups_played_by
from warpenv.schema import Continuous, Discrete
from warpenv.seats import are_competitive, winners
from warpenv.train import load_policy, trained_policy
from warpenv.train.studies import crossplay
from warpenv.train.studies.crossplay import cross_play

RULES = """
__device__ void reset(Env& env, Team& team) {}

__device__ bool step(Env& env, Team& team) {
  team.each(env.hands, [&](auto hand) {
    const int lead = (3 + hand.action - env.hands[1 - hand.index].action) % 3;
    hand.reward = lead == 2 ? -1 : lead;
  });
  return true;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.hands, [&](auto hand) { hand.obs = 1.f; });
}
"""


class RockPaperScissors(Environment):
    def declare(self):
        return Spec(code=RULES, groups={"hands": Group(2, Continuous(1), Discrete(3))})


ENV = f"{__file__}:RockPaperScissors"
PAYOFFS = [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]


def save_run(path, choice, env=None, **config):
    """A run that always plays `choice`."""
    trainer = trainer_for(env or RockPaperScissors(), seed=choice, **config)
    with torch.no_grad():
        next(iter(trainer.policies.values())).model.actor_head.bias[choice] = 50
    trainer.checkpoint().save(path / "checkpoint.safetensors")
    return path


def test_a_matrix_over_runs_and_fixed_policies(tmp_path):
    for choice in 0, 1:
        save_run(tmp_path / f"runs/seed-{choice}", choice)
    options = ["--policy", "constant:2", "--cross-play", "--allow-code", "--out", tmp_path / "out"]
    printed = json.loads(succeeds("eval", tmp_path / "runs", *options, "--json").stdout)
    assert printed["policies"] == ["seed-0", "seed-1", "constant:2"]
    assert printed["seats"] == {"row": "hands.0", "column": "hands.1"}
    assert printed["matrices"] == {"return_row": PAYOFFS, "win_rate_row": np.maximum(PAYOFFS, 0).tolist()}
    rock_meets_paper = list(csv.DictReader((tmp_path / "out/cross-play.csv").read_text().splitlines()))[1]
    assert [rock_meets_paper[key] for key in ("column", "return_column", "win_rate_column")] == [
        "seed-1",
        "1.0",
        "1.0",
    ]
    assert (tmp_path / "out/cross-play.png").stat().st_size and (
        tmp_path / "out/cross-play.pdf"
    ).stat().st_size


def test_a_zero_sum_game_is_reported_by_seat(tmp_path):
    paper = save_run(tmp_path / "paper", 1)
    policies = ["--policy", "constant:2", "--policy", "random", "--play", f"hands.1={paper}", "--greedy"]
    options = ["--num-envs", 900, "--json", "--out", tmp_path / "out"]
    scissors, random = json.loads(succeeds("eval", ENV, *policies, *options).stdout)["summary"]
    assert [scissors[key] for key in ("return_hands.0", "return_hands.1", "win_rate_hands.0")] == [1, -1, 1]
    rates = [random[key] for key in ("win_rate_hands.0", "win_rate_hands.1", "tie_rate")]
    assert rates == pytest.approx([1 / 3] * 3, abs=0.06) and sum(rates) == pytest.approx(1)

    (alone,) = json.loads(succeeds("eval", ENV, *options).stdout)["summary"]
    assert alone["return_hands"] == 0 and alone["win_rate_hands.0"] == pytest.approx(1 / 3, abs=0.06)


def test_only_constant_sums_count_as_competitive():
    def judged(**returns):
        return are_competitive([{group: np.array(each, float) for group, each in returns.items()}])

    assert judged(players=[[1, 0], [0.5, 0.5]]) and judged(players=[[1, -1]])
    assert judged(pair=[[1, 1], [-1, -1]], rival=[[-1], [1]])
    assert not judged(team=[[3, 3], [5, 5]]) and not judged(team=[[0, 0]]) and not judged(agent=[[0], [0]])
    assert not judged(team=[[3, 1], [3, 1]]) and not judged(team=[[3, 1], [1, 2]])
    assert winners(np.array([[2, 2, 0], [1, 1, 1.0]])).tolist() == [[True, True, False], [False] * 3]


@pytest.mark.parametrize("network", [{"memory": "gru"}, {"share_weights": False}, {}], ids=str)
def test_each_cell_is_what_that_pair_plays_alone(network, device, monkeypatch):
    env = Game(length=7, period=2, dies_at=5, match=1, own_index=0.1)
    runs = [trainer_for(env, seed=seed, **network).checkpoint() for seed in range(3)]
    monkeypatch.setattr(crossplay, "VALUES_AT_ONCE", 4 * 256 * 32)  # blocks of up to 2 × 2
    policies = {str(seed): trained_policy(run, greedy=True) for seed, run in enumerate(runs)}
    table = cross_play(env, policies, ["pair.1"], episodes=32, seed=7, device=device).rows

    seeds = np.random.SeedSequence(7).generate_state(32, np.uint64)
    sim = warpenv.make(env, 32, device, "next_step")
    for line in table:
        row, column = (load_policy(sim, "pair", runs[int(line[side])]) for side in ("row", "column"))

        def play(step, row=row, column=column):
            pair = torch.stack([column.play(step, True)[:, 0], row.play(step, True)[:, 1]], 1)
            return {"pair": pair, "rival": pair[:, :1]}

        returns = evaluate(sim, play, seeds).returns["pair"].mean(0)
        assert line["return_row"] == pytest.approx(returns[1])
        assert line["return_column"] == pytest.approx(returns[0] / 2)  # the rival earns nothing
    assert len({line["return_column"] for line in table}) > 1


def test_groups_are_the_sides_unless_a_policy_takes_one(tmp_path):
    env, names = Game(stake=1, own_index=0.5, length=1), ["constant:1", "constant:2"]
    results = cross_play(env, names, episodes=2)
    assert results.details["seats"] == {"row": "pair", "column": "rival"}
    assert results.details["matrices"]["return_row"] == [[1.25, 0.25], [0, -1]]
    results = cross_play(env, names, others={"rival": find_policy(env, "constant:0")}, episodes=2)
    assert results.details["matrices"] == {
        "return_row": [[1, 1], [0, 0]],
        "return_column": [[1.5, 1], [0.5, 0]],
    }


def test_a_seated_policy_may_act_in_any_form(device):
    env, sim = Dial(), warpenv.make(Dial, 4, device)
    run = trainer_for(env).checkpoint()
    by_actuator = {"keys": np.full((4, 1, 2), 1), "dial": np.full((4, 1, 1), 15.0)}
    for other, wanted in [
        (FixedPolicy(lambda sim: lambda step: by_actuator), by_actuator),
        (
            trained_policy(run, greedy=True),
            load_policy(sim, "agent", run).play(sim.reset(seed=0), greedy=True),
        ),
    ]:
        play = with_groups_played_by(find_policy(env, "random"), {"agent.0": other}).build(sim)
        torch.testing.assert_close(sim.named_actions(play(sim.reset(seed=0))), sim.named_actions(wanted))


def test_what_cannot_be_played_is_refused(tmp_path):
    def refused(*arguments):
        return refusal("eval", *arguments, "--allow-code", "--out", tmp_path / "out")

    assert "indices from 0 to 1" in refused(ENV, "--play", "hands.2=random")
    assert "two policies" in refused(ENV, "--play", "hands=random", "--play", "hands.0-1=random")
    assert "two sides" in refused(ENV, "--cross-play", "--rows", "hands")
    assert "--cross-play" in refused(ENV, "--rows", "hands.0")
    plain, paid = (save_run(tmp_path / str(wage), 0, Game(wage=wage)) for wage in (0, 1))
    assert "wage is 0.0 in the first and 1.0 in the second" in refused(plain, paid)
    options = ["--set", "wage=2", "--allow-code", "--json", "--out", tmp_path / "both"]
    assert len(json.loads(succeeds("eval", plain, paid, *options).stdout)["summary"]) == 2
    assert "no policy for 'hands'" in refused(ENV, "--play", f"hands.0={plain}")
    with pytest.raises(ValueError, match="one needs stack=1, and another stack=2"):
        cross_play(ENV, {"a": FixedPolicy(print, {"stack": 1}), "b": FixedPolicy(print, {"stack": 2})})
    assert not (tmp_path / "out").exists()
