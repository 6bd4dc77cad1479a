"""Train MPE spread as a ParallelEnv, with SuperSuit and SB3. Needs warpenv[pettingzoo,sb3] and supersuit.

python examples/pettingzoo_supersuit.py
"""

import click
import supersuit
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

from warpenv.adapters.pettingzoo import ParallelEnv


@click.command(help=__doc__)
@click.option("--steps", default=400_000, show_default=True, help="Agent steps to train for.")
def main(steps: int) -> None:
    rows = supersuit.pettingzoo_env_to_vec_env_v1(ParallelEnv("mpe_spread"))
    envs = supersuit.concat_vec_envs_v1(rows, 8, base_class="stable_baselines3")
    model = PPO("MlpPolicy", VecMonitor(envs), 2e-3, n_steps=100, batch_size=600, gamma=0.9).learn(steps)
    returns = [episode["r"] for episode in model.ep_info_buffer]
    print(f"mean return: {sum(returns) / len(returns):.1f}")


if __name__ == "__main__":
    main()
