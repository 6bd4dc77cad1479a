env: mpe_spread
num_envs: 256
settings:
  num_agents: 3
  local_ratio: 0.5
  max_episode_steps: 25
