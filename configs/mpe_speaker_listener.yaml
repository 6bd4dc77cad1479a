env: mpe_speaker_listener
num_envs: 256
train:
  total_steps: 2_000_000
  rollout_length: 25
  hidden: [32, 32]
  activation: relu
  central_critic: true
  epochs: 2
  minibatches: 4
  gamma: 0.9
  gae_lambda: 0.95
  learning_rate: [1e-2, 0]
  groups:
    # A speaker who settles before the listener understands it keeps one word for two goals.
    speaker: {learning_rate: [2e-3, 0], entropy_weight: [0.03, 0.03, 0]}
