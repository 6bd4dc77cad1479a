# A smaller game than WarpDrive's run of the same name, which either side can win.
# docs/envs/tag_gridworld.md gives the reasons.
env: tag_gridworld
num_envs: 512
settings:
  num_taggers: 2
  grid_length: 20
  episode_length: 50
  use_full_observation: false
  tag_penalty_for_runner: 5.0
  wall_hit_penalty: 0.02
  scatter_taggers: true
train:
  total_steps: 2_500_000
  rollout_length: 16
  hidden: [32, 32]
  activation: relu
  shared_trunk: true
  epochs: 1
  minibatches: 4
  gamma: 0.95
  gae_lambda: 0.8
  learning_rate: [1e-2, 0]
  entropy_weight: [0.1, 0.03, 0.02, 0.01]
  baselines: [random, scripted]
