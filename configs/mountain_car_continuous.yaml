env: mountain_car_continuous
num_envs: 128
settings:
  max_episode_steps: 999
  goal_velocity: 0
train:
  total_steps: 500_000
  rollout_length: 64
  hidden: [32, 32]
  epochs: 2
  gamma: 0.999
  gae_lambda: 0.98
  learning_rate: [1.5e-2, 0]
  initial_std: 2  # wide enough to reach the goal before the cost of force teaches it to stand still
