env: mountain_car
num_envs: 128
settings:
  max_episode_steps: 200
  goal_velocity: 0
train:
  total_steps: 1_400_000
  hidden: [32, 32]
  epochs: 3
  learning_rate: [2e-2, 0]
