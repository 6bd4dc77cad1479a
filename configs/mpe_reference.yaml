env: mpe_reference
num_envs: 256
train:
  total_steps: 2_500_000
  rollout_length: 25
  hidden: [48, 48]
  activation: relu
  central_critic: true
  epochs: 2
  minibatches: 4
  gamma: 0.9
  gae_lambda: 0.95
  learning_rate: [1e-2, 0]
  entropy_weight: [0.02, 0.01, 0]
