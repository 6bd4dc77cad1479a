env: pendulum
num_envs: 64
settings:
  max_episode_steps: 200
  g: 10
train:
  total_steps: 800_000
  rollout_length: 64
  gamma: 0.95
  learning_rate: [4e-3, 0]
