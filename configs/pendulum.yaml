env: pendulum
num_envs: 128
settings:
  max_episode_steps: 200
  g: 10
train:
  total_steps: 600_000
  hidden: [32, 32]
  activation: relu
  epochs: 3
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: [1e-2, 0]
  entropy_weight: [0.02, 0, 0]
