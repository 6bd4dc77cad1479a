// Taggers chase one runner on a grid; docs/envs/tag_gridworld.md has the rules.

constexpr int RUNNER = num_taggers, NUM_AGENTS = num_taggers + 1;
enum Move { STAY, RIGHT, LEFT, UP, DOWN };

// The pool has already put everyone on their starting cells.
__device__ void reset(Env& env, Team& team) {
  if (!env.scatter_taggers) return;
  team.each(num_taggers, [&](int i, Random& rng) {
    env.x[i] = rng.integer(1, max(env.grid_length, 2));
    env.y[i] = rng.integer(1, max(env.grid_length, 2));
  });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.everyone, [&](auto agent) {
    int x = env.x[agent.id] + (agent.action == RIGHT) - (agent.action == LEFT);
    int y = env.y[agent.id] + (agent.action == UP) - (agent.action == DOWN);
    agent.reward = (min(x, y) < 0) | (max(x, y) > env.grid_length) ? -env.wall_hit_penalty : 0.f;
    env.x[agent.id] = clamp(x, 0, env.grid_length);
    env.y[agent.id] = clamp(y, 0, env.grid_length);
  });
  const int runner_x = env.x[RUNNER], runner_y = env.y[RUNNER];
  const bool tag = team.any(num_taggers, [&](int i) { return (env.x[i] == runner_x) & (env.y[i] == runner_y); });
  team.each(env.taggers, [&](auto tagger) { tagger.reward += tag ? env.tag_reward_for_tagger : -env.step_cost_for_tagger; });
  team.each(env.runners, [&](auto runner) {
    runner.reward += tag ? -env.tag_penalty_for_runner : env.step_cost_for_tagger;
    env.metrics.tags += tag;
  });
  return tag | (env.t >= env.episode_length);
}

__device__ void observe(Env& env, Team& team) {
  const float per_cell = 1.f / env.grid_length, time = env.t / float(env.episode_length);
  const int runner_x = env.x[RUNNER], runner_y = env.y[RUNNER];
  const int chaser = use_full_observation ? 0 : team.argmin(num_taggers, [&](int i) {
    int dx = env.x[i] - runner_x, dy = env.y[i] - runner_y;
    return dx * dx + dy * dy;
  });
  const int chaser_x = env.x[chaser], chaser_y = env.y[chaser];
  team.each(env.everyone, [&](auto agent) {
    if constexpr (use_full_observation) {
      for (int other = 0; other < NUM_AGENTS; ++other) {
        agent.obs[other] = env.x[other] * per_cell;
        agent.obs[NUM_AGENTS + other] = env.y[other] * per_cell;
        agent.obs[2 * NUM_AGENTS + other] = other == RUNNER;
        agent.obs[3 * NUM_AGENTS + other] = other == agent.id;
      }
      agent.obs[4 * NUM_AGENTS] = time;
    } else {
      const bool runs = agent.id == RUNNER;
      const int opponent_x = runs ? chaser_x : runner_x, opponent_y = runs ? chaser_y : runner_y;
      agent.obs.set(env.x[agent.id] * per_cell, env.y[agent.id] * per_cell, opponent_x * per_cell, opponent_y * per_cell, runs, time);
    }
  });
}
