# Self-play on the smallest built-in map.
env: paint
settings:
  map: courtyard
  layout: fitted
  hill_cell_reward: 0.1
num_envs: 256
train:
  total_steps: 2_400_000
  rollout_length: 32
  hidden: [128]
  activation: relu
  shared_trunk: true
  epochs: 1
  minibatches: 8
  learning_rate: [1.5e-3, 1.5e-3, 1e-4]
  entropy_weight: [0.03, 0.01]
  gamma: 0.95
  gae_lambda: 0.8
  report_episodes: 0  # a player's mean return against itself is always 0
  self_play:
    past_share: 1
    pool_size: 64
    save_every: 8
    against: [random, greedy]
    measure_every: 100
