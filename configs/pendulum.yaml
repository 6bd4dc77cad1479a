env: pendulum
num_envs: 64
settings:
  max_episode_steps: 200
  g: 10
