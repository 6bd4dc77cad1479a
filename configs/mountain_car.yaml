env: mountain_car
num_envs: 64
settings:
  max_episode_steps: 200
  goal_velocity: 0
