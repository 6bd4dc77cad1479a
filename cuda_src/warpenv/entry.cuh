// The entry points, which follow the generated header and the environment's rules.
#pragma once
#if WARPENV_GPU
#include "warpenv/rows_gpu.cuh"
#else
#include "warpenv/rows_cpu.cuh"
#endif
#include "warpenv/rules.cuh"
#include "warpenv/actions.cuh"
#include "warpenv/observations.cuh"
#include "warpenv/episode.cuh"

namespace warpenv {

WARPENV_FN Tile tile_at(int64_t number, const Data& data, const Outputs& outputs, const Call& call, char* work) {
  int64_t first = number * WARPENV_TILE_SIZE, left = data.num_envs - first;
  return {data, outputs, call, work, first, NARROW && left < WARPENV_TILE_SIZE ? int(left) : WARPENV_TILE_SIZE};
}

}  // namespace warpenv

#if WARPENV_GPU
#include "warpenv/entry_gpu.cuh"
#else
#include "warpenv/entry_cpu.cuh"
#endif
