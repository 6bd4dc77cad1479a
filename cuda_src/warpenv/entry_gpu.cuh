#pragma once

#define WARPENV_KERNEL(name)                                                                    \
  extern "C" __global__ void __launch_bounds__(warpenv::Crew::SIZE* WARPENV_TILES_PER_BLOCK, 1)  \
      name(const __grid_constant__ warpenv::Data data, const __grid_constant__ warpenv::Outputs outputs, \
           const __grid_constant__ warpenv::Call call)

namespace warpenv {

WARPENV_FN int tile_in_block() { return WARPENV_TILES_PER_BLOCK > 1 ? threadIdx.x / Crew::SIZE : 0; }
WARPENV_FN int64_t tile_number() { return int64_t(blockIdx.x) * WARPENV_TILES_PER_BLOCK + tile_in_block(); }

}  // namespace warpenv

WARPENV_KERNEL(warpenv_run) {
  using namespace warpenv;
  struct alignas(16) Work { char bytes[WARPENV_WORK_BYTES]; };
  __shared__ Work work[WARPENV_TILES_PER_BLOCK];
  const Tile tile = tile_at(tile_number(), data, outputs, call, work[tile_in_block()].bytes);
  if (tile.first >= data.num_envs) return;
  if (tile.has(STEP)) verify_actions(tile);
  run_tile(tile);
}

WARPENV_KERNEL(warpenv_sample) {
  using namespace warpenv;
  const Tile tile = tile_at(tile_number(), data, outputs, call, nullptr);
  if (tile.first < data.num_envs) sample_actions(tile);
}
