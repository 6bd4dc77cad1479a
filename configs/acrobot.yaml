env: acrobot
num_envs: 64
settings:
  max_episode_steps: 500
