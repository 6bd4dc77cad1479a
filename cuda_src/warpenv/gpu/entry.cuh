// The GPU's two kernels. A block holds one tile, or several of a warp each.
#pragma once

#define WARPENV_KERNEL(name)                                                                   \
  extern "C" __global__ void __launch_bounds__(WARPENV_TILES_PER_BLOCK* warpenv::Crew::SIZE)   \
      name(const __grid_constant__ warpenv::Data data, const __grid_constant__ warpenv::Outputs outputs, \
           const __grid_constant__ warpenv::Call call)

namespace warpenv {

// The shuffle tells the compiler that a warp agrees on this, so that its addresses can share registers.
WARPENV_FN int tile_in_block() {
  return WARPENV_TILES_PER_BLOCK > 1 ? __shfl_sync(~0u, int(threadIdx.x / Crew::SIZE), 0) : 0;
}

}  // namespace warpenv

WARPENV_KERNEL(warpenv_run) {
  using namespace warpenv;
  struct alignas(16) Work { char bytes[WARPENV_WORK_BYTES]; };
  __shared__ Work work[WARPENV_TILES_PER_BLOCK];
  const int place = tile_in_block();
  const Tile tile = tile_at(int64_t(blockIdx.x) * WARPENV_TILES_PER_BLOCK + place, data, outputs, call, work[place].bytes);
  if (tile.first >= data.num_envs) return;
  faults::begin_call();
  if (tile.has(STEP)) prefetch_state(tile), verify_actions(tile);
  run_tile(tile);
  faults::end_call(data.fault, tile.first);
}

WARPENV_KERNEL(warpenv_sample) {
  using namespace warpenv;
  const Tile tile = tile_at(int64_t(blockIdx.x) * WARPENV_TILES_PER_BLOCK + tile_in_block(), data, outputs, call, nullptr);
  if (tile.first < data.num_envs) sample_actions(tile);
}
