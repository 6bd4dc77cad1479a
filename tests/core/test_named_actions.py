"""Actions given, read and recorded by actuator name."""

import numpy as np
import pytest
import torch

import warpenv
from warpenv import Group, Spec, State
from warpenv.evaluation import evaluate
from warpenv.recording import Recorder, Recording
from warpenv.schema import Continuous, Discrete, Ranges

# Each agent keeps what the rules read under each name.
RULES = """
__device__ void reset(Env& env, Team& team) {
  team.each(2, [&](int i) { for (int k = 0; k < 6; ++k) env.heard[i][k] = 0; });
}
__device__ bool step(Env& env, Team& team) {
  team.each(env.crew, [&](auto agent) {
    auto heard = env.heard[agent.index];
    heard[0] = agent.action.say[0], heard[1] = agent.action.say[1], heard[2] = agent.action.move;
    heard[3] = agent.action.turn, heard[4] = agent.action.push[0], heard[5] = agent.action.push[1];
  });
  return env.crew[0].action.move == 0;
}
__device__ void observe(Env& env, Team& team) {}
"""
ENVS = 6


class Echo(warpenv.Environment):
    def declare(self):
        acts = {"say": Discrete(9, 7), "move": Discrete(3), "turn": Ranges(0, 1), "push": Ranges(2, [3, 4])}
        groups = {"crew": Group(2, Continuous(1), acts), "boss": Group(1, Continuous(1), Discrete(4))}
        return Spec(code=RULES, groups=groups, fields={"heard": State(float, 2, 6)})


def as_heard(crew):
    parts = [crew["say"], crew["move"][..., None], crew["turn"], crew["push"]]
    return np.concatenate([np.asarray(torch.as_tensor(part).cpu()) for part in parts], -1, dtype=np.float32)


@pytest.fixture
def sim(device):
    sim = warpenv.make(Echo, ENVS, device, "disabled")
    sim.reset(seed=0)
    return sim


def test_the_rules_read_what_was_given_under_each_name(sim):
    rng = np.random.default_rng(0)
    crew = {
        "turn": rng.uniform(0, 1, (ENVS, 2, 1)),
        "say": torch.tensor(rng.integers(7, size=(ENVS, 2, 2)), dtype=torch.int32),
        "push": rng.uniform(2, 3, (ENVS, 2, 2)).tolist(),
        "move": rng.integers(3, size=(ENVS, 2)),
    }
    sim.step({"crew": crew, "boss": np.zeros((ENVS, 1), int)})
    np.testing.assert_array_equal(sim.data["heard"].cpu(), as_heard(crew))


def test_named_actions_are_views_of_sampled_ones(sim):
    actions = sim.sample_actions()
    named = sim.named_actions(actions)
    named["crew"]["move"][:] = 2
    sim.step(actions)
    np.testing.assert_array_equal(sim.data["heard"].cpu(), as_heard(named["crew"]))
    assert sim.data["heard"][..., 2].eq(2).all() and torch.equal(named["boss"], actions["boss"])
    assert list(sim.named_actions({"crew": named["crew"]})) == ["crew"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mvoe": 0}, r"group 'crew' must have the keys \['move', 'push', 'say', 'turn'\].*'mvoe'"),
        ({"say": torch.zeros(ENVS, 2, dtype=torch.int64)}, r"'say' actions .* shape \(6, 2, 2\)"),
        ({"move": torch.zeros(ENVS, 2)}, "'move' actions of group 'crew' must be integers"),
    ],
)
def test_a_mistake_names_its_actuator(sim, change, message):
    named = sim.named_actions(sim.sample_actions())
    with pytest.raises(ValueError, match=message):
        sim.step(named | {"crew": named["crew"] | change})


def test_sampling_refuses_an_out_that_it_would_have_to_copy(sim):
    with pytest.raises(ValueError, match="actions must be"):
        sim.sample_actions(out=sim.named_actions(sim.sample_actions()))


def test_an_evaluation_records_each_actuator(sim, tmp_path):
    run = evaluate(sim, lambda step: sim.sample_actions(), record=["heard", "action"])
    run.recording.select(["heard", "action.crew"], range(ENVS)).save(tmp_path / "crew.npz")
    loaded = Recording.load(tmp_path / "crew.npz")
    crew = {name.removeprefix("action.crew."): values for name, values in loaded.items()}
    rows = np.arange(run.lengths.max() + 1)[:, None]
    played = (rows > 0) & (rows <= run.lengths)
    assert len(set(run.lengths)) > 1
    np.testing.assert_array_equal(as_heard(crew), loaded["heard"] * played[..., None, None])
    assert run.recording["action.boss"].shape == (len(rows), ENVS, 1) and "action.boss" not in loaded


def test_a_recorder_refuses_a_step_without_its_actions(sim):
    recorder = Recorder(sim, "action.boss")
    recorder.capture(sim.observe())
    with pytest.raises(ValueError, match=r"capture\(step, actions\)"):
        recorder.capture(sim.step(sim.sample_actions()))


def test_loading_refuses_what_is_no_recording(tmp_path):
    np.savez(tmp_path / "newer.npz", _version=99, _replicas=[0])
    np.savez(tmp_path / "other.npz", x=1)
    (tmp_path / "text.npz").write_text("text")
    for name, message in ("newer", "format version 99"), ("other", "not a whole"), ("text", "not a whole"):
        with pytest.raises(ValueError, match=message):
            Recording.load(tmp_path / f"{name}.npz")
