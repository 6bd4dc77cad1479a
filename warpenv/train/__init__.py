"""Training: policies built from schemas, PPO, checkpoints and runs.

Each part imports only those before it: the networks here, `collect`, `algorithms`, `selfplay` and `runs`.
"""

from warpenv.train.collect.actor import Policy
from warpenv.train.collect.assessment import Assessment
from warpenv.train.networks import Inputs, ModelSpec
from warpenv.train.runs.batches.member import Member
from warpenv.train.runs.callbacks import Callback
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.learning import DivergedError
from warpenv.train.runs.many import Run, batches_of, train_many, train_seeds
from warpenv.train.runs.playback import trained_policy
from warpenv.train.runs.players import load_policy
from warpenv.train.runs.run import train
from warpenv.train.runs.trainer import Trainer

__all__ = [
    "Assessment",
    "Callback",
    "Checkpoint",
    "DivergedError",
    "Inputs",
    "Member",
    "ModelSpec",
    "Policy",
    "Run",
    "TrainConfig",
    "Trainer",
    "batches_of",
    "load_policy",
    "train",
    "train_many",
    "train_seeds",
    "trained_policy",
]
