# The network and settings of JaxMARL's recurrent IPPO.
env: smax
num_envs: 128
settings:
  map: 2s3z
train:
  total_steps: 10_000_000
  rollout_length: 128
  hidden: [128]
  memory: gru
  memory_width: 128
  head_hidden: [128]
  activation: relu
  shared_trunk: true
  normalise_observations: false
  normalise_values: false
  epochs: 4
  minibatches: 4
  clip: 0.05
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: [4e-3, 0]
  entropy_weight: 0.01
  value_weight: 0.25
  max_grad_norm: 0.25
