// Acrobot: Runge–Kutta steps of two equal links, with a motor at the elbow (Sutton and Barto's equations).
// The shoulder's angle is taken from straight down, and the elbow's from the upper link.
#include "angles.cuh"

// The state, or its rate of change.
struct Joints { float shoulder, elbow, shoulder_velocity, elbow_velocity; };

__device__ Joints advanced(Joints from, Joints rate, float time) {
  return {fmaf(time, rate.shoulder, from.shoulder), fmaf(time, rate.elbow, from.elbow),
          fmaf(time, rate.shoulder_velocity, from.shoulder_velocity), fmaf(time, rate.elbow_velocity, from.elbow_velocity)};
}

struct Directions {
  float shoulder_sine, shoulder_cosine, elbow_sine, elbow_cosine;

  // Within a few turns of zero, the rough functions err about as much as the angle's own rounding does.
  __device__ __forceinline__ Directions(float shoulder, float elbow)
      : shoulder_sine(__sinf(shoulder)), shoulder_cosine(__cosf(shoulder)), elbow_sine(__sinf(elbow)), elbow_cosine(__cosf(elbow)) {}

  // Of the lower link, from straight down.
  __device__ float lower_sine() const { return shoulder_sine * elbow_cosine + shoulder_cosine * elbow_sine; }
  __device__ float lower_cosine() const { return shoulder_cosine * elbow_cosine - shoulder_sine * elbow_sine; }
};

// Solves (inertia matrix) × (accelerations) = (torques). Each link's centre of mass is at its middle.
__device__ __forceinline__ Joints rate_of(const Env& env, Joints at, float motor) {
  Directions to(at.shoulder, at.elbow);
  float coupling = 0.5f * env.link_mass * env.link_length * env.link_length;
  float weight = 0.5f * env.link_mass * env.link_length * env.gravity;
  float elbow_inertia = 0.5f * coupling + env.link_inertia;
  float shared_inertia = elbow_inertia + coupling * to.elbow_cosine;
  float shoulder_inertia = 2 * (shared_inertia + coupling);

  float lower_weight = weight * to.lower_sine(), swing = coupling * to.elbow_sine;
  float shoulder_torque = swing * at.elbow_velocity * (at.elbow_velocity + 2 * at.shoulder_velocity) -
                          3 * weight * to.shoulder_sine - lower_weight;
  float elbow_torque = motor - swing * at.shoulder_velocity * at.shoulder_velocity - lower_weight;

  float inverse = 1 / (shoulder_inertia * elbow_inertia - shared_inertia * shared_inertia);
  return {at.shoulder_velocity, at.elbow_velocity, (elbow_inertia * shoulder_torque - shared_inertia * elbow_torque) * inverse,
          (shoulder_inertia * elbow_torque - shared_inertia * shoulder_torque) * inverse};
}

__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) {
    env.shoulder = rng.uniform(-0.1f, 0.1f);
    env.elbow = rng.uniform(-0.1f, 0.1f);
    env.shoulder_velocity = rng.uniform(-0.1f, 0.1f);
    env.elbow_velocity = rng.uniform(-0.1f, 0.1f);
  });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    float motor = (agent.action - 1) * env.torque, dt = env.seconds_per_step;
    Joints now{env.shoulder, env.elbow, env.shoulder_velocity, env.elbow_velocity};
    Joints k1 = rate_of(env, now, motor);
    Joints k2 = rate_of(env, advanced(now, k1, dt / 2), motor);
    Joints k3 = rate_of(env, advanced(now, k2, dt / 2), motor);
    Joints k4 = rate_of(env, advanced(now, k3, dt), motor);
    Joints next = advanced(now, advanced(advanced(advanced(k1, k2, 2), k3, 2), k4, 1), dt / 6);
    env.shoulder = wrap_angle(next.shoulder);
    env.elbow = wrap_angle(next.elbow);
    env.shoulder_velocity = clamp(next.shoulder_velocity, -env.max_shoulder_speed, env.max_shoulder_speed);
    env.elbow_velocity = clamp(next.elbow_velocity, -env.max_elbow_speed, env.max_elbow_speed);
  });
  Directions to(env.shoulder, env.elbow);
  bool high_enough = -to.shoulder_cosine - to.lower_cosine() > env.goal_height;
  team.each(env.agent, [&](auto agent) { agent.reward = high_enough ? 0.f : -1.f; });
  return high_enough;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    Directions to(env.shoulder, env.elbow);
    agent.obs.set(to.shoulder_cosine, to.shoulder_sine, to.elbow_cosine, to.elbow_sine, env.shoulder_velocity, env.elbow_velocity);
  });
}
