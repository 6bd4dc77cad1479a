env: acrobot
num_envs: 128
settings:
  max_episode_steps: 500
train:
  total_steps: 400_000
  hidden: [32, 32]
  epochs: 2
  learning_rate: [1e-2, 0]
