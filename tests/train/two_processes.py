"""What each process of the torchrun test runs."""

import sys
from pathlib import Path

import safetensors.torch

from tests.train.toys import ALONE, QUICK, Game, greedy_returns, trainer_for, weights_of
from warpenv.train import Trainer, distributed, train
from warpenv.train.runs import run

if __name__ == "__main__":
    folder, env = Path(sys.argv[1]), Game(match=1)
    run.plot_curves = lambda *arguments: None
    with distributed.joined("cpu"):
        config = QUICK | {"groups": ALONE, "gamma": 0.5, "total_steps": 20 * 32 * 8}
        whole = train(env, config, out=folder / "run", num_envs=32, device="cpu", progress=False)
        found = {"weights": weights_of(whole), "returns": greedy_returns(whole)["pair"]}
        found |= {key: value.clone() for key, value in whole.policies["pair"].state_dict().items()}

        broken = Trainer(trainer_for(env, num_envs=16).sim, whole.config)
        broken.iterate()
        experience = broken.rollout.experience["pair"]
        found |= {
            "obs": experience.storage.obs["pair"][0].clone(),
            "actions": experience.action["discrete"].clone(),
        }
        resumed = Trainer(broken.sim, whole.config, resume=broken.checkpoint())
        list(resumed)
        found["resumed_weights"] = weights_of(resumed)
        safetensors.torch.save_file(found, folder / f"{distributed.rank()}.safetensors")
