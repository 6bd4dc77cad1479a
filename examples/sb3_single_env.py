"""Train on `gymnasium.make`'s CartPole with Stable-Baselines3's PPO. Needs warpenv[sb3].

python examples/sb3_single_env.py
"""

import click
import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy


@click.command(help=__doc__)
@click.option("--steps", default=20_000, show_default=True)
def main(steps: int) -> None:
    env = gymnasium.make("warpenv:warpenv/CartPole-v1")  # the prefix imports warpenv
    model = PPO("MlpPolicy", env, n_steps=256, seed=0).learn(steps)
    mean, _ = evaluate_policy(model, model.env, n_eval_episodes=3)
    print(f"mean return: {mean:.1f}")


if __name__ == "__main__":
    main()
