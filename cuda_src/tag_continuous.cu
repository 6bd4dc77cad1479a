// Taggers chase runners in a square; docs/envs/tag_continuous.md has the rules.
#include "warpenv/neighbours.cuh"

constexpr int NUM_AGENTS = num_taggers + num_runners, FEATURES = 7;
constexpr float TWO_PI = 6.28318531f, SQRT_2 = 1.41421356f;

__device__ bool is_tagger(int id) { return id < num_taggers; }
__device__ float given_or(float given, float drawn) { return given >= 0 ? given : drawn; }

__device__ void reset(Env& env, Team& team) {
  team.each(NUM_AGENTS, [&](int i, Random& rng) {
    env.x[i] = given_or(env.start_x[i], rng.uniform(0, env.grid_length));
    env.y[i] = given_or(env.start_y[i], rng.uniform(0, env.grid_length));
    env.direction[i] = given_or(env.start_direction[i], rng.integer(4) * (TWO_PI / 4));
    env.speed[i] = env.acceleration[i] = 0;
    env.in_game[i] = 1;
    env.just_left[i] = 0;
  });
}

template <class Agent> __device__ void move(const Env& env, Agent agent, float skill, float step_reward) {
  const int i = agent.id;
  const bool playing = env.in_game[i];
  const float cap = env.max_speed * skill;
  const float turned = env.direction[i] + env.turn_table[agent.action[1]];
  const float direction = playing ? turned - TWO_PI * floorf(turned / TWO_PI) : 0.f;
  const float acceleration = env.acceleration[i] + env.acceleration_table[agent.action[0]];
  const float speed = clamp(env.speed[i] + acceleration, 0, playing ? cap : 0.f);
  float sine, cosine;
  sincosf(direction, &sine, &cosine);
  const float x = env.x[i] + speed * cosine, y = env.y[i] + speed * sine;
  const bool hits_wall = (min(x, y) < 0) | (max(x, y) > env.grid_length);

  env.direction[i] = direction;
  env.acceleration[i] = (speed == 0) | (speed == cap) ? 0.f : acceleration;
  env.speed[i] = speed;
  env.x[i] = clamp(x, 0, env.grid_length);
  env.y[i] = clamp(y, 0, env.grid_length);
  agent.reward = playing ? step_reward + (hits_wall ? env.edge_hit_penalty : 0.f) : 0.f;
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.taggers, [&](auto tagger) {
    move(env, tagger, env.skill_level_tagger, env.step_penalty_for_tagger);
    env.tags_made[tagger.index] = 0;
  });
  team.each(env.runners, [&](auto runner) { move(env, runner, env.skill_level_runner, env.step_reward_for_runner); });

  auto can_be_tagged = [&](int i) { return env.in_game[i] & !is_tagger(i); };
  auto can_tag = [](int i) { return is_tagger(i); };
  find_nearest(env, team, env.tagged_by, env.x, env.y, can_be_tagged, can_tag, env.tagging_distance * env.grid_length);

  const bool last_step = env.t >= env.episode_length;
  team.each(env.runners, [&](auto runner) {
    const int i = runner.id, tagger = env.tagged_by[0][i];
    if (tagger >= 0) {
      runner.reward += env.tag_penalty_for_runner;
      atomic_add(env.tags_made[tagger], 1);
    }
    env.just_left[i] = tagger >= 0 && env.runner_exits_game_after_tagged;
    const bool stays = env.in_game[i] && !env.just_left[i];
    env.in_game[i] = stays;
    runner.alive = stays;
    if (last_step && runner.alive) runner.reward += env.end_of_game_reward_for_runner;
  });
  const int tags = team.sum(env.taggers, [&](auto tagger) {
    tagger.reward += env.tags_made[tagger.index] * env.tag_reward_for_tagger;
    return env.tags_made[tagger.index];
  });
  team.once([&] { env.metrics.tags += tags; });
  return last_step || !team.any(env.runners, [&](auto runner) { return env.in_game[runner.id]; });
}

__device__ void observe(Env& env, Team& team) {
  // Observations come before the step's tags: a runner that has just left still sees and is seen.
  auto present = [&](int i) { return env.in_game[i] | env.just_left[i]; };
  if constexpr (!use_full_observation) find_nearest(env, team, env.nearest, env.x, env.y, present, present);

  const float per_length = 1 / (env.grid_length * SQRT_2), per_speed = 1 / (env.max_speed + 1e-10f);
  const float time = env.t / float(env.episode_length);
  team.each(env.everyone, [&](auto agent) {
    const int i = agent.id;
    const bool sees = present(i);
    for (int slot = 0; slot < slots; ++slot) {
      const int other = use_full_observation ? slot + (slot >= i) : env.nearest[slot][i];
      if (other < 0) break;
      auto difference = [&](auto field, float scale) { return sees ? (field[other] - field[i]) * scale : 0.f; };
      const float features[FEATURES] = {difference(env.x, per_length),
                                        difference(env.y, per_length),
                                        difference(env.speed, per_speed),
                                        difference(env.acceleration, per_speed),
                                        difference(env.direction, 1 / TWO_PI),
                                        float(is_tagger(other)),
                                        float(present(other))};
      if constexpr (as_set) {
        auto item = agent.obs.others.push();
        for (int k = 0; k < FEATURES; ++k) item[k] = features[k];
      } else {
        for (int k = 0; k < FEATURES; ++k) agent.obs[k * slots + slot] = features[k];
      }
    }
    if constexpr (as_set) agent.obs.time = sees ? time : 0.f;
    else agent.obs[FEATURES * slots] = sees ? time : 0.f;
  });
}
