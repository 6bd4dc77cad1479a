env: covid
settings:
  max_episode_steps: null
  calibration: null
  start_date: null
  episode_length: 12
  action_cooldown_period: 2
  subsidy_interval: 3
  num_subsidy_levels: 20
  max_annual_subsidy_per_person: 20000.0
  daily_vaccines_per_million_people: 3000.0
  delivery_interval: 1
  vaccine_delivery_start_date: '2021-01-12'
  pop_between_age_18_65: 0.6
  infection_too_sick_to_work_rate: 0.1
  risk_free_interest_rate: 0.03
  economic_reward_crra_eta: 2.0
  health_priority_scaling_agents: 1.0
  health_priority_scaling_planner: 1.0
  slope_multiplier_range: null
  intercept_multiplier_range: null
  unemployment_multiplier_range: null
num_envs: 1
train:
  hidden:
  - 2
  activation: tanh
  shared_trunk: false
  agent_embedding: 2
  central_critic: false
  normalise_observations: true
  normalise_values: true
  initial_std: 0.6
  model: null
  mode: train
  load: null
  action: 0.0
  script: null
  algorithm: ppo
  epochs: 2
  minibatches: 2
  clip: 0.2
  gamma: 1.0
  gae_lambda: 1.0
  learning_rate:
  - 0.003
  - 0.0
  entropy_weight:
  - 0.01
  - 0.0
  value_weight: 0.5
  max_grad_norm: 0.5
  normalise_advantages: true
  forced_critic_stride: 540
  total_steps: 32
  rollout_length: 8
  stack: 1
  groups:
    planner:
      agent_embedding: 0
      epochs: 4
      minibatches: 1
      learning_rate:
      - 0.001
      - 0
      entropy_weight:
      - 0.05
      - 0
      mode: random
  speed:
    precision: float32
    cuda_graphs: true
    compile: false
    pad_layers: true
    fused_adam: true
    skip_forced: true
    shuffle_block: 32
  self_play: null
  target_return: null
  max_seconds: null
  checkpoint_seconds: 60.0
  report_episodes: 4
  baselines:
  - level-1
