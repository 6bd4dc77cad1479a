"""Masked PPO on COVID through the gymnasium VectorEnv. The states learn; the planner pays no subsidy.

python examples/ppo.py [--calibration FILE_OR_FOLDER] [--episodes 60]
"""

import argparse
import time

import gymnasium as gym
import torch
from torch import nn

import warpenv  # noqa: F401  (registers warpenv/Covid-v0)

GAMMA, GAE_LAMBDA, CLIP, ENTROPY, LEARNING_RATE = 0.998, 0.75, 0.2, 0.003, 3e-3
EPOCHS, MINIBATCHES, WIDTH = 3, 8, 64


class Policy(nn.Module):
    """One actor and critic for all the states. An embedding tells them apart."""

    def __init__(self, space):
        super().__init__()
        (agents, size), choices = space["observation"].shape, space["action_mask"].shape[1]
        self.identity = nn.Embedding(agents, WIDTH)
        self.first = nn.Linear(size, WIDTH)
        self.rest = nn.Sequential(
            nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, choices + 1)
        )

    def forward(self, agent, observation, mask):
        out = self.rest(self.first(observation) + 0.3 * self.identity(agent))
        logits = out[:, :-1].masked_fill(mask == 0, -1e9)
        return torch.distributions.Categorical(logits=logits, validate_args=False), out[:, -1]


@torch.no_grad()
def play_episode(envs, policy):
    """The decisions, and the rewards (days, envs, states). On most days the mask leaves a state no choice."""
    obs, _ = envs.reset()
    decisions, rewards = [], []
    for day in range(envs.sim.env.episode_length):
        actions = {
            name: torch.zeros_like(obs[name]["action_mask"][..., 0], dtype=torch.int64) for name in obs
        }
        observation, mask = obs["states"]["observation"], obs["states"]["action_mask"]
        world, agent = (mask.sum(-1) > 1).nonzero(as_tuple=True)
        if len(world):
            seen = agent, observation[world, agent], mask[world, agent]
            distribution, value = policy(*seen)
            actions["states"][world, agent] = action = distribution.sample()
            decisions.append(
                (torch.full_like(world, day), world, *seen, action, distribution.log_prob(action), value)
            )
        obs, _, _, _, info = envs.step(actions)
        rewards.append(info["rewards"]["states"])
    return [torch.cat(column) for column in zip(*decisions, strict=True)], torch.stack(rewards)


def lambda_returns(where, value, rewards):
    """For an episode that ends for good. λ applies at each decision, since only those have a value."""
    values = torch.zeros_like(rewards).index_put(where, value)
    trust = torch.zeros_like(rewards).index_put(where, rewards.new_tensor(1 - GAE_LAMBDA))
    returns, later = torch.empty_like(rewards), 0
    for day in reversed(range(len(rewards))):
        returns[day] = (1 - GAMMA) * rewards[day] + GAMMA * later  # scaled, to keep values below 1
        later = torch.lerp(returns[day], values[day], trust[day])
    return returns[where]


def update(policy, optimiser, decisions, rewards):
    day, world, agent, observation, mask, action, old_log_prob, old_value = decisions
    target = lambda_returns((day, world, agent), old_value, rewards)
    advantage = target - old_value
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(action), device=action.device).chunk(MINIBATCHES):
            distribution, value = policy(agent[rows], observation[rows], mask[rows])
            ratio = (distribution.log_prob(action[rows]) - old_log_prob[rows]).exp()
            gain = torch.min(ratio * advantage[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantage[rows])
            loss = (10 * (value - target[rows]) ** 2 - gain - ENTROPY * distribution.entropy()).mean()
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
            optimiser.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibration", help="a calibration file, or a folder of the published data")
    parser.add_argument("--num-envs", type=int, default=32)
    parser.add_argument("--episodes", type=int, default=60)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    envs = gym.make_vec(
        "warpenv/Covid-v0", args.num_envs, tensors=True, device=args.device, calibration=args.calibration
    )
    envs.reset(seed=args.seed)
    policy = Policy(envs.single_observation_space["states"]).to(envs.sim.device)
    optimiser = torch.optim.Adam(policy.parameters(), LEARNING_RATE)
    began = time.perf_counter()
    for _ in range(args.episodes):
        decisions, rewards = play_episode(envs, policy)
        print(
            f"{time.perf_counter() - began:5.1f} s  mean return of a state: {rewards.sum(0).mean():.1f}",
            flush=True,
        )
        update(policy, optimiser, decisions, rewards)


if __name__ == "__main__":
    main()
