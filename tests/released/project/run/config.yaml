env: /tmp/files/project/nim.py:Nim
settings:
  max_episode_steps: null
num_envs: 8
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
  epochs: 4
  minibatches: 4
  clip: 0.2
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate:
  - 0.001
  entropy_weight:
  - 0.0
  value_weight: 0.5
  max_grad_norm: 0.5
  normalise_advantages: true
  forced_critic_stride: 16
  total_steps: 256
  rollout_length: 8
  stack: 1
  groups: {}
  speed:
    precision: auto
    cuda_graphs: true
    compile: auto
    pad_layers: true
    fused_adam: true
    skip_forced: true
    shuffle_block: 32
  self_play:
    past_share: 0.5
    pool_size: 2
    save_every: 2
    against:
    - random
    measure_every: 2
    games: 8
  target_return: null
  max_seconds: null
  checkpoint_seconds: 60.0
  report_episodes: 4
  baselines:
  - random
