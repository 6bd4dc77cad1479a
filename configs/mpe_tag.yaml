env: mpe_tag
num_envs: 256
settings:
  num_adversaries: 3
  num_good: 1
  num_obstacles: 2
  max_episode_steps: 25
