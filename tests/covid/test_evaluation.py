"""Evaluation, fixed policies and recording, on an environment that is not COVID."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import warpenv
from warpenv import Environment, Group, Parameter, Spec, State, evaluation
from warpenv.cli import main
from warpenv.errors import OutOfMemoryError
from warpenv.evaluation import evaluate
from warpenv.policies import constant_policy, find_policy, random_policy
from warpenv.recording import Recorder
from warpenv.runtime import memory
from warpenv.schema import Continuous, Discrete, Ranges

RULES = """
__device__ void reset(Env& env, Team& team) {
  team.each(env.walkers.size, [&](int i) { env.place[i] = 0; });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.walkers, [&](auto walker) {
    env.place[walker.index] += walker.action.stride[0] + 10 * walker.action.stride[1];
    walker.reward = walker.action.effort;
  });
  team.once([&] { env.metrics.steps += 1; });
  return env.t >= env.last_step;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.walkers, [&](auto walker) {
    if (env.t % 2) walker.mask.stride[0].forbid(0), walker.mask.stride[0].forbid(2);
  });
}
"""


class Walk(Environment):
    """On even steps the first branch allows only choice 1."""

    def declare(self):
        actions = {"stride": Discrete(3, 4), "effort": Ranges(0, 5)}
        return Spec(
            code=RULES,
            groups={"walkers": Group(2, Continuous(1), actions, masked=True)},
            fields={"place": State(int, "walkers"), "last_step": Parameter(int, value=4)},
            metrics=("steps",),
        )


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_each_replica_counts_its_first_episode(device, autoreset):
    sim = warpenv.make(Walk, 4, device, autoreset, max_episode_steps=6)
    sim.data["last_step"] = [1, 5, 2, 9]
    run = evaluate(sim, constant_policy(sim, 2))
    assert_array_equal(run.lengths, [1, 5, 2, 6])
    assert_array_equal(run.metrics["steps"], [1, 5, 2, 6])
    assert_array_equal(run.returns["walkers"], [[2, 2], [10, 10], [4, 4], [12, 12]])


@pytest.mark.parametrize("autoreset", ["next_step", "disabled"])
def test_a_recording_holds_each_episode_to_its_last_state(device, autoreset):
    sim = warpenv.make(Walk, 3, device, autoreset)
    sim.data["last_step"] = [3, 5, 150]  # the last outgrows the first buffers
    names = ["place", "reward.walkers", "episode.steps", "max_episode_steps"]
    recording = evaluate(sim, constant_policy(sim, 2), record=names, replicas=[2, 0]).recording
    strides = np.tile([22, 21], 75)  # choice 2 where it is allowed, else the first that is
    assert recording["place"].shape == (151, 2, 2)
    assert_array_equal(recording["place"][:, 0, 1], [0, *strides.cumsum()])
    assert_array_equal(recording["place"][:, 1, 0], [0, 22, 43] + [65] * 148)
    assert_array_equal(recording["reward.walkers"].sum(0), [[300, 300], [6, 6]])
    assert_array_equal(recording["episode.steps"][-1], [150, 3])
    assert recording["max_episode_steps"].shape == (151, 2)


def test_an_illegal_action_is_an_error(device):
    sim = warpenv.make(Walk, 3, device)

    def policy(step):
        actions = constant_policy(sim, 1)(step)
        actions["walkers"]["discrete"][2, 1, 0] = 0
        return actions

    with pytest.raises(ValueError, match="illegal action at step 2: group 'walkers', replica 2, agent 1"):
        evaluate(sim, policy)


def test_the_seed_decides_a_random_policy(device):
    sim = warpenv.make(Walk, 500, device)
    first, again, other = (evaluate(sim, random_policy(sim), seed).returns["walkers"] for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).mean() > 0.99
    assert_allclose(first.mean(), 4 * 2.5, atol=0.4)  # four standard errors


def test_an_endless_episode_is_an_error(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_STEPS", 3)
    sim = warpenv.make(Walk, device="cpu")
    with pytest.raises(ValueError, match="max_episode_steps"):
        evaluate(sim, random_policy(sim))


@pytest.mark.parametrize(
    ("autoreset", "options", "message"),
    [
        ("same_step", {"record": ["place"]}, "next_step"),
        ("next_step", {"record": ["plaice"]}, "'plaice'.*place"),
        ("next_step", {"replicas": [2]}, "from 0 to 1"),
        ("next_step", {"replicas": [-1]}, "from 0 to 1"),
    ],
)
def test_a_bad_recording_is_refused(autoreset, options, message):
    sim = warpenv.make(Walk, 2, "cpu", autoreset)
    with pytest.raises(ValueError, match=message):
        evaluate(sim, random_policy(sim), **options)


def test_a_recording_that_cannot_fit_is_refused(monkeypatch):
    sim = warpenv.make(Walk, 2, "cpu")
    step, recorder = sim.reset(), Recorder(sim, ["place"])
    monkeypatch.setattr(memory, "free_bytes", lambda device: 100)
    with pytest.raises(OutOfMemoryError, match="recording 64 steps of 2 replicas"):
        recorder.capture(step)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clever", "the policies are random, constant"),
        ("constant", "expected constant:VALUE"),
        ("constant:3", "choices 0 to 2"),
        ("constant:0.5", "choices 0 to 2"),
        ("constant:nan", "finite"),
        ("constant:runners=1", "the groups are walkers"),
    ],
)
def test_a_bad_policy_is_explained(name, message):
    sim = warpenv.make(Walk, device="cpu")
    with pytest.raises(ValueError, match=message):
        find_policy(sim.env, name).build(sim)


def test_the_command_never_overwrites_a_report_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, value in enumerate((2, 1), 1):
        options = ["--policy", f"constant:walkers={value}", "--num-envs", "5", "--record", "place", "--json"]
        result = CliRunner().invoke(main, ["eval", f"{__file__}:Walk", *options, "--replica", "3"])
        assert result.exit_code == 0, result.output
        report, folder = json.loads(result.stdout), tmp_path / "runs" / f"eval-{number}"
        assert report.pop("mean_return") == {"walkers": 4 * value}
        assert report == json.loads((folder / "report.json").read_text())
        expected = {
            "episodes": 5,
            "return_walkers": 4 * value,
            "return_walkers_sd": 0,
            "length": 4,
            "steps": 4,
        }
        assert report["rows"] == [{"policy": f"constant:walkers={value}", **expected}]
        with np.load(folder / f"recording-1-constant-walkers-{value}.npz") as recording:
            assert recording["_replicas"].tolist() == [3]
            assert recording["place"][-1].tolist() == [[42 * value + 2] * 2]
