# A GPU's time follows the number of steps and minibatches more than their size.
env: smax
num_envs: 1024
settings:
  map: 2s3z
train:
  total_steps: 3_000_000
  rollout_length: 32
  hidden: [64, 64]
  activation: relu
  shared_trunk: true
  normalise_observations: false
  epochs: 4
  minibatches: 4
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: [1e-2, 0]
  entropy_weight: [0.025, 0]
