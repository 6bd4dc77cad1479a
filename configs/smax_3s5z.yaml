env: smax
num_envs: 64
settings:
  map: 3s5z
train:
  total_steps: 1_500_000
  rollout_length: 64
  hidden: [64, 64]
  activation: relu
  shared_trunk: true
  normalise_observations: false
  epochs: 2
  minibatches: 8
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: [3e-3, 0]
  entropy_weight: [0.01, 0]
