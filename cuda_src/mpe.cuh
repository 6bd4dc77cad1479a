// What the particle environments share: discs of unit mass that push each other, and what an agent sees of them.
// The bodies are the agents, then the landmarks, which never move.
#pragma once

struct Build { float radius, acceleration, max_speed; };
__device__ Build build_of(const Env& env, int body);  // each scenario defines this

constexpr int first_landmark = decltype(Env::everyone)::size;

// body(0), body(1), … Written out when short, since an inner loop would stop replicas from being vectorised.
template <int Count, class Body> __device__ __forceinline__ void repeat(Body body) {
#ifndef __CUDACC__
#pragma GCC unroll 16
#endif
  for (int i = 0; i < Count; ++i) body(i);
}

__device__ float squared_length(float2 v) { return fmaf(v.x, v.x, v.y * v.y); }

__device__ float2 offset(const Env& env, int from, int to) {
  return {env.position[to][0] - env.position[from][0], env.position[to][1] - env.position[from][1]};
}

__device__ float touching_distance(const Env& env, int a, int b) { return build_of(env, a).radius + build_of(env, b).radius; }

__device__ bool overlap(const Env& env, int a, int b) {
  float touching = touching_distance(env, a, b);
  return squared_length(offset(env, a, b)) < touching * touching;
}

// An action is stay, left, right, down or up, or a strength for each.
__device__ float2 heading(int choice) { return {float((choice == 2) - (choice == 1)), float((choice == 4) - (choice == 3))}; }
template <class Strengths> __device__ float2 heading(Strengths of) { return {of[2] - of[1], of[4] - of[3]}; }

// The push on b from a. It grows with their overlap, which a softplus smooths over `contact_margin`.
__device__ __forceinline__ float2 contact(const Env& env, int a, int b) {
  float2 away = offset(env, a, b), back = offset(env, b, a);
  // Both bodies of a pair use one expression, so a compiler that sees them together works it out once.
  float distance = sqrtf(squared_length({a < b ? away.x : back.x, a < b ? away.y : back.y}));
  float depth = touching_distance(env, a, b) - distance;
  // The smoothing term is scaled by the margin, so the rough functions' error is far below the depth's own.
  float smooth_depth = max(depth, 0.f) + env.contact_margin * __logf(1 + __expf(-fabsf(depth) * (1 / env.contact_margin)));
  float per_distance = env.contact_force * smooth_depth / max(distance, 1e-18f);  // discs with one centre do not push
  return {away.x * per_distance, away.y * per_distance};
}

__device__ void scatter(Env& env, Team& team, float landmark_range) {
  team.each(num_bodies, [&](int body, Random& rng) {
    float range = body < first_landmark ? 1 : landmark_range;
    for (int axis = 0; axis < 2; ++axis) env.position[body][axis] = rng.uniform(-range, range);
  });
  team.each(first_landmark, [&](int agent) { env.velocity[agent][0] = env.velocity[agent][1] = 0; });
}

// One Euler step, in which the first `Solid` bodies collide.
template <int Solid> __device__ void move(Env& env, Team& team) {
  team.each(env.everyone, [&](auto agent) {
    float2 thrust = heading(agent.action);
    float acceleration = build_of(env, agent.id).acceleration;
    float2 force{thrust.x * acceleration, thrust.y * acceleration};
    repeat<Solid>([&](int other) {
      if (other == agent.id) return;
      float2 push = contact(env, other, agent.id);
      force.x += push.x, force.y += push.y;
    });
    env.force[agent.id][0] = force.x, env.force[agent.id][1] = force.y;
  });
  team.each(first_landmark, [&](int agent) {
    float dt = env.seconds_per_step, kept = 1 - env.damping, max_speed = build_of(env, agent).max_speed;
    float2 old{env.velocity[agent][0], env.velocity[agent][1]};
    float2 velocity{kept * old.x + dt * env.force[agent][0], kept * old.y + dt * env.force[agent][1]};
    float speed = sqrtf(squared_length(velocity)), brake = speed > max_speed ? max_speed / speed : 1;
    env.position[agent][0] += dt * old.x, env.position[agent][1] += dt * old.y;
    env.velocity[agent][0] = brake * velocity.x, env.velocity[agent][1] = brake * velocity.y;
  });
}

// The k-th of the agents from `first` on, leaving out `self`.
__device__ int other_agent(int self, int k, int first = 0) { return first + k + ((first <= self) & (self <= first + k)); }

template <class Pair> __device__ void write(Pair pair, float2 value) { pair.set(value.x, value.y); }

template <class Pair> __device__ void write_velocity(const Env& env, Pair pair, int agent) {
  pair.set(env.velocity[agent][0], env.velocity[agent][1]);
}

template <class Agent> __device__ __forceinline__ void observe_surroundings(const Env& env, Agent agent) {
  auto obs = agent.obs;
  write_velocity(env, obs.velocity, agent.id);
  obs.position.set(env.position[agent.id][0], env.position[agent.id][1]);
  repeat<num_bodies - first_landmark>([&](int k) { write(obs.landmarks[k], offset(env, agent.id, first_landmark + k)); });
  repeat<first_landmark - 1>([&](int k) { write(obs.others[k], offset(env, agent.id, other_agent(agent.id, k))); });
}
