"""Train COVID's states with MaskablePPO, under a planner that pays no subsidy. Needs warpenv[sb3].

python examples/sb3_maskable_ppo.py
"""

import click
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from warpenv.adapters.sb3 import SB3VecEnv


@click.command(help=__doc__)
@click.option("--steps", default=500_000, show_default=True, help="Agent steps to train for.")
def main(steps: int) -> None:
    envs = SB3VecEnv("covid", group="states", others={"planner": "constant:0"}, num_envs=2)
    model = MaskablePPO("MlpPolicy", VecNormalize(VecMonitor(envs)), n_steps=16, batch_size=816)
    model.learn(steps)
    mean, _ = evaluate_policy(model, model.env, n_eval_episodes=envs.num_envs)
    print(f"mean return: {mean:.1f}")


if __name__ == "__main__":
    main()
