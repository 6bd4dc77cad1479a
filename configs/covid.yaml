env: covid
num_envs: 16
train:
  total_steps: 1_000_000
  rollout_length: 540
  gamma: 1
  gae_lambda: 1
  agent_embedding: 16
  epochs: 2
  minibatches: 8
  learning_rate: [3e-3, 0]
  entropy_weight: [0.01, 0]
  forced_critic_stride: 540
  speed: {precision: float32}
