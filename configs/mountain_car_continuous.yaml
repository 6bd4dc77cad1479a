env: mountain_car_continuous
num_envs: 64
settings:
  max_episode_steps: 999
  goal_velocity: 0
train:
  total_steps: 600_000
  rollout_length: 128
  gamma: 0.995
  gae_lambda: 0.98
  learning_rate: [3e-3, 0]
  initial_std: 2  # wide enough to reach the goal before the cost of force teaches it to stand still
