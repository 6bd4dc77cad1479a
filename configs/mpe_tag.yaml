env: mpe_tag
num_envs: 256
settings:
  num_adversaries: 3
  num_good: 1
  num_obstacles: 2
  max_episode_steps: 25
train:
  total_steps: 2_000_000
  rollout_length: 25
  epochs: 2
  minibatches: 8
  gamma: 0.95
  learning_rate: [3e-3, 0]
  entropy_weight: [0.01, 0]
