"""The scripted chasers and evaders, and what the shipped configs learn against them."""

import json

import pytest
from click.testing import CliRunner

import warpenv
from warpenv.cli import main
from warpenv.evaluation import evaluate
from warpenv.policies import find_policy, with_groups_played_by
from warpenv.train import Trainer
from warpenv.train.runs.plan import plan
from warpenv.train.runs.playback import trained_policy

OTHER_SIDE = {"taggers": "runners", "runners": "taggers"}


def against_the_script(env, policy, group, episodes=64):
    match = with_groups_played_by(policy, {OTHER_SIDE[group]: find_policy(env, "scripted")})
    with warpenv.make(env, episodes, "cpu") as sim:
        return evaluate(sim, match.build(sim)).returns[group].mean()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tag_gridworld", {"scatter_taggers": True, "grid_length": 60, "episode_length": 80}),
        ("tag_continuous", {"tagging_distance": 0.05, "max_speed": 0.5, "episode_length": 40}),
    ],
)
@pytest.mark.parametrize("group", OTHER_SIDE)
def test_each_script_plays_better_than_random(name, settings, group):
    env = warpenv.make(name, device="cpu", **settings).env
    random, scripted = (
        against_the_script(env, find_policy(env, each), group) for each in ("random", "scripted")
    )
    assert scripted > random + 0.2


def test_eval_lets_a_fixed_policy_play_one_group(tmp_path):
    def run(*options):
        arguments = ["eval", "tag_gridworld", "--policy", "constant:0", "--out", str(tmp_path), "--json"]
        return CliRunner().invoke(main, [*arguments, *options])

    # Ten moves take a tagger from the middle to the runner, who stays in its corner.
    chased = json.loads(run("--play", "taggers=scripted").stdout)
    assert chased["mean_return"]["taggers"] == pytest.approx(10 - 9 * 0.01)
    assert "GROUP=POLICY" in run("--play", "scripted").output
    assert "no group is named 'cats'" in run("--play", "cats=scripted").output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "episodes", "margin"), [("tag_gridworld", 512, 0.8), ("tag_continuous", 16, 3)]
)
def test_each_trained_side_beats_random_play_against_the_script(name, episodes, margin):
    planned = plan(name, {})
    trainer = Trainer(warpenv.make(planned.env, planned.num_envs, "cpu"), planned.config)
    list(trainer)
    for group in OTHER_SIDE:
        policies = find_policy(planned.env, "random"), trained_policy(trainer.checkpoint())
        random, trained = (against_the_script(planned.env, each, group, episodes) for each in policies)
        assert trained > random + margin
