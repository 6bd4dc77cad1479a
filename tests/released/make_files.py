"""How the files here were made: `python make_files.py OUT`, in a checkout of commit 4e15700."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import warpenv
from tests.covid import world
from warpenv import schema
from warpenv.envs import BUILT_IN
from warpenv.evaluation import evaluate
from warpenv.train import Checkpoint, Trainer, trained_policy
from warpenv.train.encoders import build_encoder

OUT = Path(sys.argv[1]).resolve()
SMALL = "--device cpu --set train.rollout_length=8 --set train.report_episodes=4 --set train.hidden=[8]"
RUNS = {
    "cartpole": "cartpole --num-envs 4 --steps 128 --seed 3 --set gravity=5 --set train.stack=2",
    "covid": "covid --num-envs 1 --steps 32 --set episode_length=12 --set action_cooldown_period=2 "
    "--set subsidy_interval=3 --set train.hidden=[2] --set train.agent_embedding=2 "
    "--set train.minibatches=2 --set train.groups.planner.mode=random --set train.baselines=[level-1]",
    "project/run": "project/nim.py --num-envs 8 --steps 256 --set train.self_play.pool_size=2 "
    "--set train.self_play.save_every=2 --set train.self_play.measure_every=2 --set train.self_play.games=8",
}


def command(words, folder=None):
    subprocess.run([sys.executable, "-m", "warpenv", *words.split()], cwd=folder, check=True)


def make_run(name, arguments):
    command(f"train {SMALL} {arguments} --out {name}", OUT)
    shutil.rmtree(OUT / name / "tensorboard")
    for path in [*(OUT / name).glob("*.png"), *(OUT / name).glob(".lock")]:
        path.unlink()
    checkpoint = Checkpoint.load(OUT / name)
    header = checkpoint.header
    settings = {"stack": header.config.stack, **header.settings}
    sim = warpenv.make(header.source, 16, "cpu", **settings)
    played = evaluate(sim, trained_policy(checkpoint, greedy=True).build(sim), 5, ())
    config = header.config.model_copy(update={"total_steps": 2 * header.config.total_steps})
    sim = warpenv.make(header.source, header.num_envs, "cpu", **settings)
    resumed = Trainer(sim, config, header.seed, resume=checkpoint)
    resumed.iterate()
    found = {f"{name}/returns/{group}": torch.tensor(each) for group, each in played.returns.items()}
    return found | {
        f"{name}/resumed/{key}": each for key, each in resumed.checkpoint().under("policy").items()
    }


def make_snapshot(name):
    sim = warpenv.make(
        name, 1, "cpu", **({"map": "courtyard", "layout": "fitted"} if name == "paint" else {})
    )
    sim.reset(seed=1)
    for _ in range(3):
        sim.step(sim.sample_actions())
    sim.snapshot().save(OUT / "snapshots" / f"{name}.snapshot")
    step = sim.step(sim.sample_actions())
    return {f"snapshots/{name}/{group}": obs[:, :4].clone() for group, obs in step.obs.items()}


def make_schema():
    pooling = {"heads": 1, "attention_size": 2, "value_size": 2}
    either = {"none": schema.Null(), "kind": schema.NamedDiscreteExclusive(["a", "b"])}
    sees = {
        "vector": schema.And(
            {
                "place": schema.Continuous(2, scale=4, tag="metres"),
                "keys": schema.Array(schema.DiscreteInclusive(2), 2),
                "near": schema.Set(schema.Encoding(schema.Continuous(1), encoding_size=3), 2, **pooling),
                "one": schema.OrExclusive(either, encoding_size=2),
                "any": schema.OrInclusive(either, **pooling),
            }
        ),
        "picture": schema.Image(1, 1, 1, encoding_size=2),
    }
    (OUT / "schema.json").write_text(schema.to_json(sees))
    value = {
        "place": [1, 2],
        "keys": [[0], [0, 1]],
        "near": [[3]],
        "one": {"kind": "b"},
        "any": {"kind": "a"},
    }
    vector = torch.tensor(sees["vector"].encode(value))
    encoder = build_encoder(sees["vector"], hidden=[4, 3])
    safetensors.torch.save_file(encoder.state_dict(), OUT / "encoder.safetensors")
    return {"schema/vector": vector, "schema/encoded": encoder(vector).detach()}


expected = make_schema()
for name, arguments in RUNS.items():
    expected |= make_run(name, arguments)
for name in BUILT_IN:
    expected |= make_snapshot(name)
safetensors.torch.save_file(expected, OUT / "expected.safetensors")

sim = warpenv.make("cartpole", 3, "cpu", "next_step")
names = ["reward.agent", "t"]
evaluate(sim, lambda step: sim.sample_actions(), 0, names, [0, 2]).recording.save(OUT / "recording.npz")
with tempfile.TemporaryDirectory() as scratch:
    command(f"calibrate {world.write_folder(Path(scratch, 'data'))} --out {OUT / 'calibration.json'}")
command(f"tokenize bridges.json --compress --out {OUT / 'tokens.npz'}", "tests/paint/fixtures")
