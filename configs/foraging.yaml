env: foraging
num_envs: 512
settings:
  task: 8x8-2p-2f-coop
train:
  total_steps: 10_000_000
  rollout_length: 25
  hidden: [64, 64]
  activation: relu
  shared_trunk: true
  epochs: 1
  minibatches: 4
  gamma: 0.95
  gae_lambda: 0.8
  learning_rate: [5e-3, 0]
  entropy_weight: [0.01, 0.001]
