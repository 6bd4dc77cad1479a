env: overcooked
num_envs: 64
settings:
  layout: cramped_room
train:
  total_steps: 300_000
  rollout_length: 32
  hidden: [64]
  activation: relu
  shared_trunk: true
  epochs: 3
  minibatches: 4
  gamma: 0.97
  gae_lambda: 0.8
  learning_rate: [8e-3, 0]
  entropy_weight: [0.02, 0]
