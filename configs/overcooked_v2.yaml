env: overcooked_v2
num_envs: 64
settings:
  layout: cramped_room_v2
  sample_recipe_on_delivery: true
train:
  total_steps: 600_000
  rollout_length: 32
  hidden: [64, 64]
  activation: relu
  shared_trunk: true
  epochs: 3
  minibatches: 4
  gamma: 0.97
  gae_lambda: 0.8
  learning_rate: [4e-3, 0]
  entropy_weight: [0.02, 0]
  shaping: [1, 1, 0, 0]
