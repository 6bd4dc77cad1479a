env: hanabi
num_envs: 448
settings:
  shaped: true
train:
  total_steps: 50_000_000
  hidden: [128, 128]
  activation: relu
  shared_trunk: true
  normalise_observations: false
  epochs: 1
  minibatches: 16
  gamma: 0.9
  gae_lambda: 0.3
  learning_rate: [2e-3, 0]
  entropy_weight: [0.05, 0.01]
  shaping: [1, 0.75, 0.5, 0]
  report_episodes: 1024
