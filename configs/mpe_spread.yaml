env: mpe_spread
num_envs: 256
settings:
  num_agents: 3
  local_ratio: 0.5
  max_episode_steps: 25
train:
  total_steps: 1_150_000
  rollout_length: 25
  hidden: [48, 48]
  epochs: 2
  minibatches: 8
  gamma: 0.9
  gae_lambda: 0.8
  learning_rate: [1.5e-2, 0]
