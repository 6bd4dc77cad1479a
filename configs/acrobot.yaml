env: acrobot
num_envs: 64
settings:
  max_episode_steps: 500
train:
  total_steps: 600_000
  rollout_length: 64
  learning_rate: [3e-3, 0]
