"""Tag's two groups as one array of agents, taggers first."""

import json

import numpy as np
import torch


def joined(by_group):
    return torch.cat([by_group["taggers"], by_group["runners"]], dim=1).cpu().numpy()


def split(sim, actions):
    parts = np.split(actions, [sim.env.num_taggers], axis=1)
    return {name: torch.tensor(part, device=sim.device) for name, part in zip(sim.groups, parts, strict=True)}


def read(sim, *names):
    return {name: sim.data[name].cpu().numpy().copy() for name in names}


def recording(shared, name):
    """Its arrays and its settings."""
    arrays = dict(np.load(shared / "data" / "tag" / f"{name}.npz"))
    settings = json.loads(str(arrays["config"]))
    del settings["seed"]
    return arrays, settings
