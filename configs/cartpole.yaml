env: cartpole
num_envs: 64
train:
  total_steps: 100_000
  epochs: 3
  minibatches: 2
  gamma: 0.995
  gae_lambda: 0.97
  learning_rate: [6e-3, 0]
