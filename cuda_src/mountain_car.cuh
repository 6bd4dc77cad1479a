// What both mountain cars share: everything but the meaning of an action, and the reward.
#pragma once

// Moves the car along a valley of height sin(3 × position). `throttle` is from −1 to 1.
__device__ void drive(const Env& env, float throttle) {
  float velocity = env.velocity + (throttle * env.force - env.gravity * cosf(3 * env.position));
  velocity = clamp(velocity, -env.max_speed, env.max_speed);
  float position = clamp(env.position + velocity, env.min_position, env.max_position);
  env.position = position;
  env.velocity = (position == env.min_position) & (velocity < 0) ? 0.f : velocity;  // the left wall stops it
}

__device__ bool at_goal(const Env& env) { return (env.position >= env.goal_position) & (env.velocity >= env.goal_velocity); }

__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) {
    env.position = rng.uniform(-0.6f, -0.4f);
    env.velocity = 0;
  });
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) { agent.obs.set(env.position, env.velocity); });
}
