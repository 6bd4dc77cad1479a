"""Policies that a test trains for itself, so as to compare their play with a reference."""

import warpenv
from warpenv.files import CONFIGS
from warpenv.registry import load_config
from warpenv.train import Trainer


def trained_player(name, steps, **settings):
    """A function from a Step to every group's actions, after so many steps of the shipped run file."""
    run_file = load_config(CONFIGS / f"{name}.yaml")
    sim = warpenv.make(name, run_file["num_envs"], "cpu", **settings)
    trainer = Trainer(sim, run_file["train"] | {"total_steps": steps}, seed=1)
    for _ in trainer:
        pass
    return lambda step: {group: policy.play(step) for group, policy in trainer.policies.items()}
