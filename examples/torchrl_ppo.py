"""Train MPE spread with TorchRL's PPO trainer, on the simulator's device. Needs warpenv[torchrl].

python examples/torchrl_ppo.py
"""

import click
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.modules import MLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE
from torchrl.trainers.algorithms import PPOTrainer

from warpenv.adapters.torchrl import TorchRLEnv

NUM_ENVS, EPISODE_LENGTH = 64, 25


def network(env: TorchRLEnv, outputs: int, name: str) -> TensorDictModule:
    """One MLP that all the agents share."""
    inputs = env.observation_spec["agents", "observation"].shape[-1]
    layers = MLP(inputs, outputs, num_cells=[64, 64], device=env.device)
    return TensorDictModule(layers, [("agents", "observation")], [("agents", name)])


@click.command(help=__doc__)
@click.option("--batches", default=300, show_default=True)
def main(batches: int) -> None:
    torch.manual_seed(0)
    env = TorchRLEnv("mpe_spread", NUM_ENVS)
    env.set_seed(0)
    actor = ProbabilisticActor(
        network(env, env.full_action_spec[env.action_key].n, "logits"),
        in_keys={"logits": ("agents", "logits")},
        out_keys=[env.action_key],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    critic = network(env, 1, "value")
    loss = ClipPPOLoss(actor, critic)
    advantage = GAE(gamma=0.9, lmbda=0.9, value_network=critic, average_gae=True, device=env.device)
    for module in (loss, advantage):
        module.set_keys(value=("agents", "value"))

    frames = NUM_ENVS * EPISODE_LENGTH
    PPOTrainer(
        collector=Collector(env, actor, frames_per_batch=frames, total_frames=batches * frames),
        total_frames=batches * frames,
        frame_skip=1,
        optim_steps_per_batch=1,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters(), 3e-3),
        gae=advantage,
        enable_logging=False,
        **{f"{key}_key": ("agents", key) for key in ("action", "reward", "done", "terminated")},
    ).train()

    rewards = TorchRLEnv("mpe_spread", NUM_ENVS).rollout(EPISODE_LENGTH, actor)["next", "agents", "reward"]
    print(f"mean return: {rewards.sum(1).mean():.1f}")


if __name__ == "__main__":
    main()
