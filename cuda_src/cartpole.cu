// CartPole: Euler steps of a frictionless pole on a cart.

__device__ bool has_failed(const Env& env) {
  return (fabsf(env.position) > env.max_position) | (fabsf(env.angle) > env.max_angle);
}

__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) {
    env.position = rng.uniform(-0.05f, 0.05f);
    env.velocity = rng.uniform(-0.05f, 0.05f);
    env.angle = rng.uniform(-0.05f, 0.05f);
    env.angular_velocity = rng.uniform(-0.05f, 0.05f);
  });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) {
    float sine, cosine, dt = env.seconds_per_step;
    sincosf(env.angle, &sine, &cosine);
    float per_mass = 1 / (env.cart_mass + env.pole_mass), moment = env.pole_mass * env.pole_half_length;
    float force = agent.action == 1 ? env.force : -env.force;
    float push = (force + moment * env.angular_velocity * env.angular_velocity * sine) * per_mass;
    float angular_acceleration = (env.gravity * sine - cosine * push) /
                                 (env.pole_half_length * (4 / 3.f - env.pole_mass * cosine * cosine * per_mass));
    env.position += dt * env.velocity;
    env.velocity += dt * (push - moment * angular_acceleration * cosine * per_mass);
    env.angle += dt * env.angular_velocity;
    env.angular_velocity += dt * angular_acceleration;
    agent.reward = !sutton_barto_reward ? 1.f : has_failed(env) ? -1.f : 0.f;
  });
  return has_failed(env);
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) { agent.obs.set(env.position, env.velocity, env.angle, env.angular_velocity); });
}
