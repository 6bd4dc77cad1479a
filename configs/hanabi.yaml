env: hanabi
num_envs: 512
settings:
  shaped: true
train:
  total_steps: 50_000_000
  hidden: [128, 128]
  activation: relu
  shared_trunk: true
  normalise_observations: false
  epochs: 1
  minibatches: 8
  gamma: 0.95
  gae_lambda: 0.7
  learning_rate: [2e-3, 0]
  entropy_weight: [0.02, 0.005]
