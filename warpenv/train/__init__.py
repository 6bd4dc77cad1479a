"""Training: policies built from schemas, PPO, checkpoints and runs.

Each part imports only those before it: the networks here, `collect`, `algorithms`, `selfplay`, `runs`
and `studies`.
"""

from warpenv.train.collect.actor import Policy
from warpenv.train.collect.assessment import Assessment
from warpenv.train.networks import Inputs, ModelSpec
from warpenv.train.runs.batches.member import Member
from warpenv.train.runs.callbacks import Callback
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.config import TrainConfig
from warpenv.train.runs.export import export_policy, export_run
from warpenv.train.runs.learning import DivergedError
from warpenv.train.runs.many import Run, batches_of, train_many, train_seeds
from warpenv.train.runs.playback import animate_run, trained_policy
from warpenv.train.runs.players import load_policy
from warpenv.train.runs.run import train
from warpenv.train.runs.tracking import WandbLogger
from warpenv.train.runs.trainer import Trainer
from warpenv.train.studies.comparing import compare
from warpenv.train.studies.crossplay import cross_play
from warpenv.train.studies.results import Results
from warpenv.train.studies.sweeping import sweep

__all__ = [
    "Assessment",
    "Callback",
    "Checkpoint",
    "DivergedError",
    "Inputs",
    "Member",
    "ModelSpec",
    "Policy",
    "Results",
    "Run",
    "TrainConfig",
    "Trainer",
    "WandbLogger",
    "animate_run",
    "batches_of",
    "compare",
    "cross_play",
    "export_policy",
    "export_run",
    "load_policy",
    "sweep",
    "train",
    "train_many",
    "train_seeds",
    "trained_policy",
]
