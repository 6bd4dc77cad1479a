# The settings of WarpDrive's run of the same name, with new starts for each episode: from its fixed
# ones the taggers need all 100 steps to reach the runner's corner, and so learn nothing.
env: tag_gridworld
num_envs: 2000
settings:
  num_taggers: 4
  grid_length: 100
  tag_penalty_for_runner: 5.0
  scatter_taggers: true
train:
  total_steps: 4_000_000
  rollout_length: 16
  hidden: [32, 32]
  epochs: 1
  minibatches: 8
  gamma: 0.98
  learning_rate: [5e-3, 0]
  entropy_weight: [0.02, 0]
