"""How `central/` was made: `python make_central.py OUT`, in a checkout of commit 4e15700."""

import sys
from pathlib import Path

import safetensors.torch
import torch

import warpenv
from warpenv.train import TrainConfig, Trainer

OUT = Path(sys.argv[1])
# A2C shuffles nothing, so its next weights do not depend on how a release cuts minibatches.
CONFIG = TrainConfig(algorithm="a2c", central_critic=True, agent_embedding=2, hidden=[3], rollout_length=8)

trainer = Trainer(warpenv.make("mpe_tag", 2, "cpu", max_episode_steps=10), CONFIG)
for _ in range(2):
    trainer.iterate()
trainer.checkpoint().save(OUT / "checkpoint.safetensors")
trainer.iterate()
expected = {f"resumed/{key}": each for key, each in trainer.checkpoint().under("policy").items()}
for name, experience in trainer.rollout.experience.items():
    rows = torch.arange(experience.alive.numel())
    expected[f"values/{name}"] = experience.policy.value(experience.inputs(rows)).detach()
safetensors.torch.save_file(expected, OUT / "expected.safetensors")
