env: mpe_speaker_listener
num_envs: 256
train:
  total_steps: 1_000_000
  rollout_length: 25
  hidden: [32, 32]
  activation: relu
  central_critic: true
  epochs: 2
  minibatches: 4
  gamma: 0.9
  gae_lambda: 0.95
  learning_rate: [1e-2, 0]
