# WarpDrive's run of the same name, with shorter episodes, fewer choices and fewer neighbours.
# docs/envs/tag_continuous.md gives the reasons.
env: tag_continuous
num_envs: 64
settings:
  num_taggers: 10
  num_runners: 100
  grid_length: 20.0
  episode_length: 150
  min_acceleration: -0.1
  max_acceleration: 0.1
  num_acceleration_levels: 2
  min_turn: -2.356
  max_turn: 2.356
  num_turn_levels: 6
  use_full_observation: false
  num_other_agents_observed: 6
  tagging_distance: 0.02
  tag_reward_for_tagger: 10.0
  tag_penalty_for_runner: -10.0
train:
  total_steps: 250_000
  rollout_length: 16
  activation: relu
  shared_trunk: true
  epochs: 1
  minibatches: 4
  gamma: 0.9
  gae_lambda: 0.8
  learning_rate: [5e-3, 0]
  entropy_weight: [0.005, 0]
  report_episodes: 16
  baselines: [random, scripted]
