env: warehouse
num_envs: 256
settings:
  task: tiny-2ag
train:
  total_steps: 10_000_000
  rollout_length: 64
  hidden: [64, 64]
  activation: relu
  shared_trunk: true
  epochs: 1
  minibatches: 8
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate: [3e-3, 0]
  entropy_weight: [0.01, 0.001]
