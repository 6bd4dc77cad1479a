env: cartpole
num_envs: 64
train:
  total_steps: 300_000
  rollout_length: 32
  learning_rate: [6e-3, 0]
  gamma: 0.98
  gae_lambda: 0.8
