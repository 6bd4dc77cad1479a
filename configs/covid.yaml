env: covid
num_envs: 32
train:
  total_steps: 2_000_000
  rollout_length: 540  # one episode
  # A level takes 29 days to act, and the levels still pending are not observed. A critic would misjudge
  # them and a discount would slight them, so each decision is judged by all the rewards that follow it.
  gamma: 1
  gae_lambda: 1
  forced_critic_stride: 540  # whole episodes need no values of forced steps
  activation: relu
  agent_embedding: 16
  epochs: 2
  minibatches: 16
  learning_rate: [5e-3, 0]
  entropy_weight: [0.01, 0]
  groups:
    planner: {agent_embedding: 0, epochs: 4, minibatches: 1, learning_rate: [2e-3, 0], entropy_weight: [0.05, 0]}
  baselines: [random, level-1, level-6, level-10]
  speed: {precision: float32, compile: false}
