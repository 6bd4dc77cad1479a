// Take one to three from the heap, and the last one to win.
__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) { env.heap = 9 + rng.integer(3), env.mover = rng.integer(2); });
}

__device__ bool step(Env& env, Team& team) {
  team.once([&] {
    env.heap -= 1 + env.players[env.mover].action;
    if (env.heap <= 0) env.players[env.mover].reward = 1, env.players[1 - env.mover].reward = -1;
    env.mover = 1 - env.mover;
  });
  return env.heap <= 0;
}

__device__ void observe(Env& env, Team& team) {
  team.each(env.players, [&](auto player) {
    player.obs = max(env.heap, 0);
    if (player.index != env.mover) player.mask.allow_only(0);
  });
}
