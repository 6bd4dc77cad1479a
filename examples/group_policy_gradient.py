"""Train COVID's states by a plain policy gradient, a row per agent, against a scripted planner.

python examples/group_policy_gradient.py
"""

import click
import torch

from warpenv import Step
from warpenv.adapters.group import GroupVectorEnv

STEPS_PER_UPDATE = 56


def generous_planner(step: Step) -> torch.Tensor:
    """The highest choice that is allowed, as (envs, agents)."""
    return step.action_mask["planner"].cumsum(-1).argmax(-1)


@click.command(help=__doc__)
@click.option("--updates", default=100, show_default=True)
def main(updates: int) -> None:
    torch.manual_seed(0)
    others = {"planner": generous_planner}
    envs = GroupVectorEnv("covid", "states", others, num_envs=8, autoreset_mode="same_step", tensors=True)
    (size,) = envs.single_observation_space.shape
    policy = torch.nn.Linear(size, int(envs.single_action_space.n), device=envs.sim.device)
    optimiser = torch.optim.Adam(policy.parameters(), 1e-2)
    for update in range(updates):
        obs, info = envs.reset(seed=update * envs.num_envs)
        log_probability = total = 0
        for _ in range(STEPS_PER_UPDATE):
            logits = policy(obs).masked_fill(info["action_mask"] == 0, -torch.inf)
            choices = torch.distributions.Categorical(logits=logits)
            actions = choices.sample()
            obs, reward, _, _, info = envs.step(actions)
            log_probability, total = log_probability + choices.log_prob(actions), total + reward
        by_world = total.view(envs.sim.num_envs, -1)  # a state is compared with itself in the other worlds
        optimiser.zero_grad()
        (-log_probability * (by_world - by_world.mean(0)).flatten()).mean().backward()
        optimiser.step()
    print(f"mean return: {total.mean():.3f}")


if __name__ == "__main__":
    main()
