// Tells the authors' own run, which must match their kernels, from a what-if run.
#pragma once

// The published fit is known by its figures and not by its file, so that a snapshot of it counts and an edited
// copy does not. A total weighs the state with index i by i + 1, and is exact in a double.
constexpr float PUBLISHED_FIRST_SLOPE = -0.005233703f, PUBLISHED_RECOVERY_RATE = 1. / 14;
constexpr double PUBLISHED_SLOPE_TOTAL = -14.257997118867934, PUBLISHED_INTERCEPT_TOTAL = 186.48728723078966;

// Whether the epidemic has the published figures, and all three multipliers are 1.
__device__ bool is_published_run(const Env& env, Team& team) {
  if (env.beta_slope[0] != PUBLISHED_FIRST_SLOPE) return false;  // spares every other fit the totals
  if (env.slope_multiplier != 1 || env.intercept_multiplier != 1 || env.unemployment_multiplier != 1) return false;
  auto total = [&](auto figures) { return team.sum(env.states.size, [&](int i) { return (i + 1.) * figures[i]; }); };
  return env.recovery_rate == PUBLISHED_RECOVERY_RATE && total(env.beta_slope) == PUBLISHED_SLOPE_TOTAL &&
         total(env.beta_intercept) == PUBLISHED_INTERCEPT_TOTAL;
}
