"""Masked PPO on COVID through the gymnasium VectorEnv, with one policy for each group of agents.

python examples/ppo.py [--calibration FILE_OR_FOLDER] [--episodes 60]

Both groups learn at once. The states gain from subsidies, which the planner learns to cut.
"""

import argparse
import time

import gymnasium as gym
import torch
from torch import nn

import warpenv  # noqa: F401  (registers warpenv/Covid-v0)

GAMMA, GAE_LAMBDA, CLIP, ENTROPY, LEARNING_RATE = 0.997, 0.75, 0.2, 0.003, 2e-3
EPOCHS, MINIBATCHES, WIDTH = 4, 4, 64


class Policy(nn.Module):
    """An actor and a critic for a group. An embedding tells its agents apart."""

    def __init__(self, space):
        super().__init__()
        (agents, size), choices = space["observation"].shape, space["action_mask"].shape[1]
        self.identity = nn.Embedding(agents, WIDTH)
        self.first = nn.Linear(size, WIDTH)
        self.rest = nn.Sequential(
            nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, choices + 1)
        )
        self.optimiser = torch.optim.Adam(self.parameters(), LEARNING_RATE)

    def forward(self, agent, observation, mask):
        out = self.rest(self.first(observation) + 0.3 * self.identity(agent))
        logits = out[:, :-1].masked_fill(mask == 0, -1e9)
        return torch.distributions.Categorical(logits=logits, validate_args=False), out[:, -1]


@torch.no_grad()
def play_episode(envs, policies):
    """By group: its decisions, and its rewards (days, envs, agents). Most days the masks leave no choice."""
    obs, _ = envs.reset()
    decisions, rewards = {name: [] for name in policies}, {name: [] for name in policies}
    for day in range(envs.unwrapped.sim.env.episode_length):
        actions = {}
        for name, policy in policies.items():
            world, agent = (obs[name]["action_mask"].sum(-1) > 1).nonzero(as_tuple=True)
            actions[name] = obs[name]["action_mask"].new_zeros(
                envs.action_space[name].shape, dtype=torch.int64
            )
            if len(world):
                seen = agent, obs[name]["observation"][world, agent], obs[name]["action_mask"][world, agent]
                distribution, value = policy(*seen)
                actions[name][world, agent] = action = distribution.sample()
                when = torch.full_like(world, day)
                decisions[name].append((when, world, *seen, action, distribution.log_prob(action), value))
        obs, _, _, _, info = envs.step(actions)
        for name in policies:
            rewards[name].append(info["rewards"][name])
    return {name: (decisions[name], torch.stack(rewards[name])) for name in policies}


def advantages(day, world, agent, value, rewards):
    """GAE over an episode that ends for good. λ applies at each decision, since only those have a value."""
    values = torch.zeros_like(rewards).index_put((day, world, agent), value)
    trust = torch.zeros_like(rewards).index_put((day, world, agent), rewards.new_tensor(1 - GAE_LAMBDA))
    returns, later = torch.empty_like(rewards), 0
    for t in reversed(range(len(rewards))):
        returns[t] = (1 - GAMMA) * rewards[t] + GAMMA * later  # in rewards a day, which keeps values near 1
        later = torch.lerp(returns[t], values[t], trust[t])
    return returns[day, world, agent] - value


def update(policy, decisions, rewards):
    day, world, agent, observation, mask, action, old_log_prob, old_value = map(
        torch.cat, zip(*decisions, strict=True)
    )
    advantage = advantages(day, world, agent, old_value, rewards)
    target, advantage = advantage + old_value, (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(action), device=action.device).chunk(MINIBATCHES):
            distribution, value = policy(agent[rows], observation[rows], mask[rows])
            ratio = (distribution.log_prob(action[rows]) - old_log_prob[rows]).exp()
            gain = torch.min(ratio * advantage[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantage[rows])
            loss = (10 * (value - target[rows]) ** 2 - gain - ENTROPY * distribution.entropy()).mean()
            policy.optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
            policy.optimiser.step()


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
    device = envs.unwrapped.sim.device
    policies = {name: Policy(space).to(device) for name, space in envs.single_observation_space.items()}
    began = time.perf_counter()
    for _ in range(args.episodes):
        episode = play_episode(envs, policies)
        returns = "  ".join(f"{name} {rewards.sum(0).mean():7.1f}" for name, (_, rewards) in episode.items())
        print(f"{time.perf_counter() - began:5.1f} s  mean return: {returns}", flush=True)
        for name, policy in policies.items():
            update(policy, *episode[name])


if __name__ == "__main__":
    main()
