// Spread: agents cover as many landmarks, and try not to bump into each other.
#include "mpe.cuh"

__device__ Build build_of(const Env& env, int) { return {env.agent_radius, env.acceleration, INFINITY}; }

__device__ float gap_to_nearest_agent(const Env& env, int landmark) {
  float least = INFINITY;
  repeat<num_agents>([&](int agent) { least = min(least, squared_length(offset(env, agent, first_landmark + landmark))); });
  return sqrtf(least);
}

__device__ void reset(Env& env, Team& team) { scatter(env, team, 1); }

__device__ bool step(Env& env, Team& team) {
  move<num_agents>(env, team);
  team.each(num_agents, [&](int landmark) { env.gap[landmark] = gap_to_nearest_agent(env, landmark); });
  float gaps = team.sum(num_agents, [&](int landmark) { return env.gap[landmark]; });
  team.each(env.agents, [&](auto agent) {
    int collisions = 0;
    repeat<num_agents>([&](int other) { collisions += (other != agent.id) & overlap(env, other, agent.id); });
    agent.reward = -((1 - env.local_ratio) * gaps + env.local_ratio * collisions);
  });
  if constexpr (!terminate_on_success) return false;
  return team.max(num_agents, [&](int landmark) { return env.gap[landmark]; }) < env.cover_radius;
}

// Nobody speaks, so `messages` stays zero.
__device__ void observe(Env& env, Team& team) {
  team.each(env.agents, [&](auto agent) { observe_surroundings(env, agent); });
}
