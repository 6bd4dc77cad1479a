env: mpe_tag
num_envs: 256
settings:
  num_adversaries: 3
  num_good: 1
  num_obstacles: 2
  max_episode_steps: 25
train:
  total_steps: 1_600_000
  rollout_length: 25
  hidden: [32, 32]
  gamma: 0.9
  gae_lambda: 0.8
  learning_rate: [1.5e-2, 0]
  entropy_weight: [0.01, 0]
  groups:
    adversaries: {epochs: 1, minibatches: 8}
    agents: {epochs: 3, minibatches: 4}
