env: mountain_car
num_envs: 64
settings:
  max_episode_steps: 200
  goal_velocity: 0
train:
  total_steps: 1_000_000
  gae_lambda: 0.98
  learning_rate: [3e-3, 0]
