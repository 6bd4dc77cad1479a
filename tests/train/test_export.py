"""Exported policies agree with the policy, in onnxruntime and in torch, without warpenv."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import warpenv
from tests.train.commands import SMALL, refusal, succeeds
from tests.train.recall import Recall
from tests.train.test_memory import OwnGRU
from tests.train.toys import Dial, Game, trained, trainer_for
from warpenv import Environment, Group, Spec, schema
from warpenv.catalogue import BUILT_IN
from warpenv.sim.trees import flattened
from warpenv.train import Policy, load_policy
from warpenv.train.collect.actor import new_episodes
from warpenv.train.collect.rows import as_rows, each_part
from warpenv.train.runs.export import export_policy
from warpenv.train.runs.plan import plan

EVENTFUL = Recall(length=4, forced_at=2, turnover=0.3, wage=0.5)
CLOSE = {"atol": 2e-4, "rtol": 2e-4}  # float32 products, summed in another order
slow = pytest.mark.slow


def runner(path):
    """The names of the file's inputs, and a function from those to its outputs by name."""
    if path.suffix == ".pt2":
        extra = {"warpenv": ""}
        module = torch.export.load(path, extra_files=extra).module()
        names = {name.partition(".")[0] for name in json.loads(extra["warpenv"])["inputs"]}
        return names, lambda inputs: dict(flattened(module(**inputs)))
    session = pytest.importorskip("onnxruntime").InferenceSession(path)

    def run(inputs):
        outputs = session.run(None, {name: part.numpy() for name, part in flattened(inputs)})
        return {
            each.name: torch.from_numpy(out) for each, out in zip(session.get_outputs(), outputs, strict=True)
        }

    return {each.name.partition(".")[0] for each in session.get_inputs()}, run


def assert_agrees(policy, path, sim, steps=10):
    """Follow random play. The file keeps its own memory, and gets the living in a shuffled order."""
    if path.suffix == ".onnx":
        pytest.importorskip("onnxscript")
    export_policy(policy, path)
    names, run = runner(path)
    name, agents = policy.name, policy.agents
    memory = torch.zeros(sim.num_envs * agents, policy.memory_size)
    step, shuffle = sim.reset(seed=5), torch.Generator().manual_seed(0)
    for t in range(steps):
        alive = step.alive[name].cpu().view(-1)
        memory[~alive | new_episodes(step).cpu().repeat_interleave(agents)] = 0
        rows = alive.nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows), generator=shuffle)]
        if t == steps - 1:
            rows = rows[:1]

        def picked(parts, rows=rows):
            return each_part(as_rows(parts, 2), lambda part: part.cpu()[rows])

        offered = {"obs": picked(step.obs[name]), "action_mask": picked(step.action_mask.get(name))}
        offered |= {"memory": memory[rows], "agent": rows % agents}
        got = run({key: offered[key] for key in names})
        if policy.memory_size:
            memory[rows] = got.pop("next_memory")
        seen = policy.assess(step, greedy=True, with_value=False)._asdict()
        wanted = {key: picked(seen[key]) for key in ("action", "probabilities", "q_values", "std")}
        wanted = dict(flattened(wanted))
        torch.testing.assert_close(got, wanted, **CLOSE)
        step = sim.step(sim.sample_actions())


def unsettled(sim, name, config):
    """A policy with random heads and a normaliser that has seen data, so that every part of it shows."""
    torch.manual_seed(0)
    policy = Policy(sim, name, config)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    step = sim.reset(seed=1)
    for _ in range(10):
        step = sim.step(sim.sample_actions())
        alive = step.alive[name].view(-1)
        member = policy.members.of(torch.arange(len(alive)))
        policy.observation_normaliser.update(as_rows(step.obs[name], 2), alive, member)
    return policy


FLOAT32 = {"iterations": 3, "memory_width": 8, "speed": {"precision": "float32"}}
KINDS = {
    "mingru, embedding": (EVENTFUL, {"memory": "mingru", "agent_embedding": 2, "head_hidden": [8]}),
    "lstm, central": (EVENTFUL, {"memory": "lstm", "central_critic": True, "layer_norm": True}),
    "gru, apart": (EVENTFUL, {"memory": "gru", "share_weights": False}),
    "pqn, apart": (EVENTFUL, {"algorithm": "pqn", "memory": "gru", "share_weights": False, "mixer": "qmix"}),
    "own": (EVENTFUL, {"models": {"pair": OwnGRU}, "memory_width": 64}),
    "a2c, mixed actions, dict": (Dial(), {"algorithm": "a2c", "memory": "gru", "shared_trunk": True}),
}


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        pytest.param(kind, suffix, marks=() if (kind, suffix) == ("mingru, embedding", ".pt2") else slow)
        for kind in KINDS
        for suffix in (".onnx", ".pt2")
    ],
)
def test_each_kind_of_network_agrees(kind, suffix, device, tmp_path):
    env, options = KINDS[kind]
    (policy,) = trained(env, device, **FLOAT32 | options).policies.values()
    assert_agrees(policy, tmp_path / f"policy{suffix}", warpenv.make(env, 5, device))


@slow
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_sac_agrees(suffix, tmp_path):
    sim = warpenv.make("pendulum", 5, "cpu", stack=2)
    config = plan("pendulum", {"algorithm": "sac", "memory": "gru"}).config.for_group("agent").network
    assert_agrees(unsettled(sim, "agent", config), tmp_path / f"policy{suffix}", sim)


@slow
@pytest.mark.parametrize("env", BUILT_IN)
def test_every_built_in_agrees(env, tmp_path):
    planned = plan(env)
    sim = warpenv.make(planned.env, 3, "cpu", stack=planned.config.stack)
    for name in sim.groups:
        policy = unsettled(sim, name, planned.config.for_group(name).network)
        assert_agrees(policy, tmp_path / "policy.onnx", sim, steps=6)


class EveryElement(Environment):
    """Its rules write nothing: the test fills the observations."""

    def declare(self):
        number = schema.Continuous(2)
        vector = {
            "either": schema.OrExclusive({"a": number, "b": schema.Null()}, encoding_size=4),
            "some": schema.OrInclusive({"a": number, "b": schema.DiscreteExclusive(3)}),
            "items": schema.Set(schema.Encoding(schema.Array(number, 2), 4), 3),
        }
        sees = {
            "vector": schema.And(vector),
            "picture": schema.Image(10, 9, 3, encoding_size=4),
            "grid": schema.Grid(3, 4, 2, filters=2),
        }
        code = "__device__ void reset(Env&, Team&) {} __device__ void observe(Env&, Team&) {}"
        code += "__device__ bool step(Env&, Team&) { return false; }"
        return Spec(code=code, groups={"agent": Group(2, sees, schema.Discrete(3, 3, 2))})


@slow
def test_every_encoder_agrees(tmp_path):
    sim = warpenv.make(EveryElement, 3, "cpu")
    real_step = sim.step

    def step_with_noise(actions):
        step = real_step(actions)
        for part in step.obs["agent"].values():
            part.copy_(torch.randint(2 if part.is_floating_point() else 256, part.shape))
        return step

    sim.step = step_with_noise
    policy = unsettled(sim, "agent", plan(sim.env).config.network)
    assert_agrees(policy, tmp_path / "policy.onnx", sim)


WITHOUT_WARPENV = """
import sys
sys.modules["warpenv"] = sys.modules["torch"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
assert [each.shape for each in session.get_inputs()] == [["rows", 4]]
assert session.run(["action"], {"obs": np.zeros((0, 4), np.float32)})[0].shape == (0,)
np.save("action.npy", session.run(["action"], {"obs": np.load("obs.npy")})[0])
"""


@slow
def test_the_command_writes_a_file_that_needs_neither_warpenv_nor_torch(tmp_path, no_plots):
    pytest.importorskip("onnxruntime")
    succeeds("train", "cartpole", "--steps", 640, "--out", tmp_path / "run", *SMALL)
    assert "rows × 4" in succeeds("export", tmp_path / "run", "--out", tmp_path / "policy.onnx").output
    sim = warpenv.make("cartpole", 1000, "cpu")
    step = sim.reset(seed=0)
    np.save(tmp_path / "obs.npy", step.obs["agent"][:, 0])
    subprocess.run([sys.executable, "-c", WITHOUT_WARPENV], cwd=tmp_path, check=True)
    wanted = load_policy(sim, "agent", tmp_path / "run").play(step, greedy=True)[:, 0]
    assert 0 < wanted.sum() < 1000 and np.load(tmp_path / "action.npy").tolist() == wanted.tolist()
    assert str(Path(warpenv.__file__).parent).encode() not in (tmp_path / "policy.onnx").read_bytes()


@slow
def test_each_group_gets_a_file(tmp_path):
    run = tmp_path / "run.safetensors"
    trainer_for(Game(), groups={}).checkpoint().save(run)
    assert "--allow-code" in refusal("export", run, "--out", tmp_path / "p.pt2")
    written = json.loads(
        succeeds("export", run, "--out", tmp_path / "p.pt2", "--allow-code", "--json").stdout
    )
    inputs = {Path(file).name: list(description["inputs"]) for file, description in written.items()}
    assert inputs == {"p-pair.pt2": ["obs", "action_mask"], "p-rival.pt2": ["obs"]}
    assert str(Path(warpenv.__file__).parent).encode() not in (tmp_path / "p-pair.pt2").read_bytes()
    assert "no policy for 'x'" in refusal("export", run, "--out", "p.pt2", "--allow-code", "--group", "x")
    assert ".onnx or .pt2" in refusal("export", run, "--out", tmp_path / "p.pt")


def test_a_missing_extra_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    message = refusal("export", tmp_path, "--out", tmp_path / "policy.onnx")
    assert message.endswith("onnxscript: pip install 'warpenv[onnx]'\n") and message.count("\n") == 1


class CountsItsRows(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.layer = nn.Linear(spec.observation.size, spec.outputs + 1)

    def forward(self, inputs):
        outputs = self.layer(inputs.obs.view(len(inputs.obs), -1))
        return outputs[:, 1:], outputs[:, 0]


def test_a_model_that_fixes_the_rows_is_refused(tmp_path):
    policy = trainer_for(Game(), models={"pair": CountsItsRows}).policies["pair"]
    with pytest.raises(ValueError, match="any number of rows"):
        export_policy(policy, tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".pt2", pytest.param(".onnx", marks=slow)])
def test_only_an_export_is_replaced(suffix, tmp_path):
    path, policy = tmp_path / f"policy{suffix}", trainer_for(Game()).policies["pair"]
    if suffix == ".onnx":
        pytest.importorskip("onnxscript")
        onnx = pytest.importorskip("onnx")
        onnx.save(onnx.ModelProto(producer_name="someone else"), path)
    else:
        torch.export.save(torch.export.export(nn.Linear(1, 1), (torch.zeros(1),)), path)
    for theirs in path.read_bytes(), b"some notes":
        path.write_bytes(theirs)
        with pytest.raises(ValueError, match="not a policy that warpenv exported"):
            export_policy(policy, path)
        assert path.read_bytes() == theirs
    path.unlink()
    assert export_policy(policy, path) == export_policy(policy, path)
