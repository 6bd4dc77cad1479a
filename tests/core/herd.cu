// Walkers step towards a cliff and fall off it. A shepherd may call the episode off.

__device__ void reset(Env& env, Team& team) {
  team.each(num_walkers, [&](int i, Random& rng) { env.place[i] = rng.integer(5); });
}

__device__ bool step(Env& env, Team& team) {
  team.each(env.walkers, [&](auto walker) {
    if (walker.alive) env.place[walker.index] += walker.action[0];
    walker.reward = env.place[walker.index] + env.bonus * walker.action[1];
    walker.alive = env.place[walker.index] < env.cliff;
  });
  int strides = team.sum(env.walkers, [](auto walker) { return walker.action[0]; });
  team.each(env.shepherd, [&](auto shepherd) {
    shepherd.reward = shepherd.action.lean[0] - shepherd.action.lean[1];
    env.metrics.strides += strides;
  });
  bool anyone_left = team.any(env.walkers, [](auto walker) { return walker.alive; });
  return !anyone_left || env.shepherd[0].action.call == 7;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.walkers, [&](auto walker) {
    int place = env.place[walker.index];
    walker.obs.place = place;
    walker.obs.parity = place % 2;
    walker.mask[0].set(0, place % 2 == 0);
    if (place % 3 == 0)
      for (int choice = 0; choice < 35; ++choice) walker.mask[1].forbid(choice);
  });
  team.each(num_walkers, [&](int i) { env.shepherd[0].obs[i].set(env.place[i], env.t); });
  int furthest = team.max(num_walkers, [&](int i) { return env.place[i]; });
  team.once([&] { env.global_state = furthest; });
}
