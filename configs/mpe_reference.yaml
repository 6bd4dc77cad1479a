env: mpe_reference
num_envs: 256
train:
  total_steps: 2_000_000
  rollout_length: 25
  hidden: [64, 64]
  epochs: 2
  minibatches: 4
  gamma: 0.9
  gae_lambda: 0.8
  learning_rate: [1e-2, 0]
