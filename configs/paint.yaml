# Self-play on the smallest built-in map.
env: paint
settings:
  map: courtyard
  layout: fitted
  hill_cell_reward: 0.1
num_envs: 256
train:
  total_steps: 5_000_000
  rollout_length: 64
  hidden: [128]
  activation: relu
  shared_trunk: true
  epochs: 1
  minibatches: 16
  learning_rate: [2e-3, 2e-4]
  entropy_weight: [0.03, 0.01]
  gamma: 0.98
  gae_lambda: 0.85
  report_episodes: 0  # a player's mean return against itself is always 0
  self_play:
    past_share: 1
    pool_size: 64
    save_every: 8
    against: [random, greedy]
    measure_every: 60
