env: mountain_car_continuous
num_envs: 64
settings:
  max_episode_steps: 999
  goal_velocity: 0
