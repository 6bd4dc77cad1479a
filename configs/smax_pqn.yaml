env: smax
num_envs: 128
settings:
  map: 2s3z
train:
  algorithm: pqn
  mixer: vdn
  total_steps: 1_500_000
  rollout_length: 16
  hidden: [64, 64]
  normalise_observations: false
  epochs: 2
  minibatches: 4
  gamma: 0.99
  q_lambda: 0.85
  epsilon: [1, 0.01]
  epsilon_decay: 0.2
  learning_rate: [2e-3, 0]
