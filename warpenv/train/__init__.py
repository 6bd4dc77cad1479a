"""Training: policies built from schemas, PPO, checkpoints and runs."""

from warpenv.train.checkpoint import Checkpoint
from warpenv.train.config import TrainConfig
from warpenv.train.networks import Inputs, ModelSpec
from warpenv.train.playback import trained_policy
from warpenv.train.players import load_policy
from warpenv.train.policy import Policy
from warpenv.train.run import train
from warpenv.train.trainer import DivergedError, Trainer

__all__ = [
    "Checkpoint",
    "DivergedError",
    "Inputs",
    "ModelSpec",
    "Policy",
    "TrainConfig",
    "Trainer",
    "load_policy",
    "train",
    "trained_policy",
]
