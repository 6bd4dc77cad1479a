# The settings of WarpDrive's run of the same name.
env: tag_continuous
num_envs: 100
settings:
  num_taggers: 10
  num_runners: 100
  grid_length: 20.0
  episode_length: 500
  min_acceleration: -0.1
  max_acceleration: 0.1
  num_acceleration_levels: 20
  min_turn: -2.356
  max_turn: 2.356
  num_turn_levels: 20
  use_full_observation: false
  num_other_agents_observed: 10
  tagging_distance: 0.02
  tag_reward_for_tagger: 10.0
  tag_penalty_for_runner: -10.0
train:
  total_steps: 600_000
  rollout_length: 16
  shared_trunk: true
  epochs: 1
  minibatches: 16
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: [3e-3, 0]
  entropy_weight: [0.01, 0]
  report_episodes: 16
