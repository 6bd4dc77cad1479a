// Pendulum: semi-implicit Euler steps of a uniform rod, with the angle taken from upright.
#include "angles.cuh"

__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) {
    env.angle = rng.uniform(-PI, PI);
    env.angular_velocity = rng.uniform(-1, 1);
  });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    // Wrapping keeps the angle's precision however often the rod goes round, and the quick sine's too.
    float angle = wrap_angle(env.angle), velocity = env.angular_velocity, torque = agent.action;
    agent.reward = -(angle * angle + 0.1f * velocity * velocity + 0.001f * torque * torque);
    float acceleration = 1.5f * env.g / env.length * __sinf(angle) + 3 / (env.mass * env.length * env.length) * torque;
    velocity = clamp(velocity + env.seconds_per_step * acceleration, -env.max_speed, env.max_speed);
    env.angle = angle + env.seconds_per_step * velocity;
    env.angular_velocity = velocity;
  });
  return false;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) { agent.obs.set(__cosf(env.angle), __sinf(env.angle), env.angular_velocity); });
}
