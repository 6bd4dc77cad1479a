env: economy
num_envs: 64
settings:
  tax_model: free-market
train:
  total_steps: 2_500_000
  rollout_length: 25
  hidden: [32, 64]
  activation: relu
  shared_trunk: true
  epochs: 1
  minibatches: 8
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate: [1.5e-3, 1e-3, 0]
  entropy_weight: [0.05, 0.05, 0.05, 0.02]
  # Labor is free at first. At its full cost, workers would learn to stand still before they learn to earn.
  shaping: [1, 1, 0.5, 0.15, 0, 0]
  groups:
    planner: {mode: constant, action: 0}
  baselines: [random, scripted]
