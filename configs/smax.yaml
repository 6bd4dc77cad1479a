env: smax
num_envs: 128
settings:
  map: 2s3z
train:
  total_steps: 1_000_000
  rollout_length: 16
  hidden: [64, 64]
  activation: relu
  shared_trunk: true
  normalise_observations: false
  epochs: 2
  minibatches: 4
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate: [3e-3, 0]
  entropy_weight: [0.01, 0]
