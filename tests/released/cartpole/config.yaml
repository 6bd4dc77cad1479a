env: cartpole
settings:
  max_episode_steps: 500
  gravity: 5.0
  cart_mass: 1.0
  pole_mass: 0.1
  pole_half_length: 0.5
  force: 10.0
  seconds_per_step: 0.02
  max_position: 2.4
  max_angle: 0.20943951023931956
  sutton_barto_reward: false
num_envs: 4
train:
  hidden:
  - 8
  activation: tanh
  shared_trunk: false
  agent_embedding: 0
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
  epochs: 3
  minibatches: 2
  clip: 0.2
  gamma: 0.995
  gae_lambda: 0.97
  learning_rate:
  - 0.006
  - 0.0
  entropy_weight:
  - 0.0
  value_weight: 0.5
  max_grad_norm: 0.5
  normalise_advantages: true
  forced_critic_stride: 16
  total_steps: 128
  rollout_length: 8
  stack: 2
  groups: {}
  speed:
    precision: auto
    cuda_graphs: true
    compile: auto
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
  - random
