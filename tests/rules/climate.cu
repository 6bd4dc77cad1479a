// The rules of `Climate` in twins.py, written by hand.

__device__ void reset(Env& env, Team& team) {
  team.each(num_regions, [&](int i, Random& rng) {
    env.capital[i] = rng.uniform(1, 2);
    env.productivity[i] = env.output[i] = 1;
  });
  team.once([&] { env.carbon[0] = 0.85f, env.carbon[1] = 0.46f, env.carbon[2] = 1.74f, env.warming = 0.85f; });
}

__device__ bool step(Env& env, Team& team) {
  const float loss = 1 + env.damage * env.warming * env.warming;
  team.each(env.regions, [&](auto region) {
    const int i = region.index;
    env.gross[i] = env.productivity[i] * powf(env.capital[i], 0.3f) * powf(env.labour[i], 0.7f);
    env.output[i] = env.gross[i] * (1 - 0.05f * powf(region.action.abatement, 2.6f)) / loss;
    env.kept[i] = (1 - region.action.saving) * env.output[i];
  });
  team.each(env.regions, [&](auto region) {
    const int i = region.index;
    float imports = 0;
    WARPENV_UNROLL
    for (int from = 0; from < num_regions; ++from) imports += env.kept[from] * env.trade[from][i];
    region.reward = env.labour[i] * logf((0.8f * env.kept[i] + 0.2f * imports) / env.labour[i]);
    env.capital[i] = (1 - env.depreciation) * env.capital[i] + region.action.saving * env.output[i];
    env.productivity[i] *= 1.01f;
  });
  const float emitted = team.sum(env.regions, [&](auto region) { return (1 - region.action.abatement) * env.gross[region.index]; });
  team.once([&] {
    float carbon[3] = {};
    for (int to = 0; to < 3; ++to)
      for (int from = 0; from < 3; ++from) carbon[to] += env.cycle[to][from] * env.carbon[from];
    carbon[0] += 0.001f * emitted;
    for (int k = 0; k < 3; ++k) env.carbon[k] = carbon[k];
    env.warming += 0.1f * (4.3f * logf(carbon[0] / 0.588f) - env.warming);
  });
  return false;
}

__device__ void observe(Env& env, Team& team) {
  const float total = team.sum(num_regions, [&](int i) { return env.output[i]; });
  team.each(num_regions, [&](int i) { env.share[i] = env.output[i] / total; });
  team.each(env.regions, [&](auto region) {
    const int i = region.index;
    region.obs.own.set(env.capital[i], env.productivity[i], env.output[i]);
    for (int other = 0; other < num_regions; ++other) region.obs.shares[other] = env.share[other];
    region.obs.climate.set(env.carbon[0], env.carbon[1], env.carbon[2], env.warming);
  });
}
