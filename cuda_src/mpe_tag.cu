// Tag: slow adversaries chase quick agents among obstacles. The adversaries are the first bodies.
#include "mpe.cuh"

__device__ Build build_of(const Env& env, int body) {
  bool adversary = body < num_adversaries;
  return {adversary ? env.adversary_radius : body < first_landmark ? env.agent_radius : env.obstacle_radius,
          adversary ? env.adversary_acceleration : env.agent_acceleration,
          adversary ? env.adversary_max_speed : env.agent_max_speed};
}

// Along one axis: nothing within 0.9 of the centre, 1 at the edge, and at most 10 beyond it.
__device__ __forceinline__ float straying_cost(float coordinate) {
  float out = fabsf(coordinate), inside = max(10 * (out - 0.9f), 0.f), outside = min(expf(2 * out - 2), 10.f);
  return out < 1 ? inside : outside;
}

__device__ void reset(Env& env, Team& team) { scatter(env, team, 0.9f); }

__device__ bool step(Env& env, Team& team) {
  move<num_bodies>(env, team);
  team.each(env.agents, [&](auto agent) {
    int tags = 0;
    repeat<num_adversaries>([&](int adversary) { tags += overlap(env, adversary, agent.id); });
    env.tags[agent.index] = tags;
    agent.reward = -env.tag_reward * tags - straying_cost(env.position[agent.id][0]) - straying_cost(env.position[agent.id][1]);
  });
  int tags = team.sum(num_good, [&](int i) { return env.tags[i]; });
  team.each(env.adversaries, [&](auto adversary) { adversary.reward = env.tag_reward * tags; });
  if constexpr (!terminate_on_success) return false;
  return team.min(num_good, [&](int i) { return env.tags[i]; }) > 0;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.everyone, [&](auto agent) {
    observe_surroundings(env, agent);
    auto velocities = agent.obs.agent_velocities;
    repeat<decltype(velocities)::size>([&](int k) { write_velocity(env, velocities[k], other_agent(agent.id, k, num_adversaries)); });
  });
}
