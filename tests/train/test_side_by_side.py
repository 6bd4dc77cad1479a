"""The benchmark that times two checkouts must judge by both the time and the scores."""

import json
import sys

import pytest

from warpenv.bench import side_by_side
from warpenv.bench.side_by_side import Run, Score, against_checkout, peer_throughput, verdict


def run(seconds, score, gravity=9.8):
    return Run(seconds, seconds + 1, {"gravity": gravity}, {"agent": Score(score, 0.3)})


@pytest.mark.parametrize(
    ("ours", "met"),
    [
        ([run(4, 9.0), run(6, 9.6)], True),  # 0.7 below, and two standard errors of the difference are 0.85
        ([run(4, 9.0), run(6, 9.2)], False),
        ([run(5, 20), run(6, 20)], False),
        ([run(1, 20, gravity=1)], False),
    ],
    ids=["met", "lower score", "too slow", "easier environment"],
)
def test_the_target_needs_half_the_time_the_same_score_and_the_same_environment(ours, met):
    assert verdict(ours, [run(9, 11), run(11, 9)])["target_met"] is met


def test_a_folder_that_is_no_checkout_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not a checkout"):
        next(against_checkout(tmp_path, ["cartpole"], [0], "cpu"))


def test_a_peer_is_given_the_work_and_its_failure_is_reported(tmp_path):
    script = tmp_path / "peer.py"
    script.write_text(
        "import json, os, sys\n"
        "print(json.dumps({'agent_steps_per_s': int(os.environ['STEPS']) * int(sys.argv[2])}))"
    )
    work = {"rollout_length": 7, "epochs": 1, "minibatches": 4, "learning_rate": 0.1}
    assert peer_throughput(sys.executable, script, 3, work, 1) == 21
    script.write_text("raise SystemExit('no jax here')")
    with pytest.raises(ValueError, match="no jax here"):
        peer_throughput(sys.executable, script, 3, work, 1)


@pytest.mark.slow
def test_a_checkout_against_itself_gets_the_same_scores():
    (row,) = against_checkout(side_by_side.THIS_CHECKOUT, ["cartpole"], [0], "cpu")
    assert row["our_scores"] == row["their_scores"] and row["our_scores"]["agent"] > 475
    assert row["same_environment"] and not row["not_reached"]
    assert 0 < row["our_seconds"] < row["our_command_seconds"]
    assert json.loads(json.dumps(row)) == row
