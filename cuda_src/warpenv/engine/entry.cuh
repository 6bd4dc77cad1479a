// The entry points, which follow the generated header and the environment's rules.
#pragma once
#if WARPENV_GPU
#include "warpenv/gpu/rows.cuh"
#else
#include "warpenv/cpu/rows.cuh"
#endif
#include "warpenv/engine/rules.cuh"
#include "warpenv/engine/actions.cuh"
#include "warpenv/engine/observations.cuh"
#include "warpenv/engine/episode.cuh"

namespace warpenv {

WARPENV_FN Tile tile_at(int64_t number, const Data& data, const Outputs& outputs, const Call& call, char* work) {
  int64_t first = number * WARPENV_TILE_SIZE, left = data.num_envs - first;
  return {data, outputs, call, work, first, NARROW && left < WARPENV_TILE_SIZE ? int(left) : WARPENV_TILE_SIZE};
}

}  // namespace warpenv

#if WARPENV_GPU
#include "warpenv/gpu/entry.cuh"
#else
#include "warpenv/cpu/entry.cuh"
#endif
