#pragma once
#include <omp.h>

namespace warpenv {

// Decaying sums reach denormals, which are slow. A GPU build flushes them too.
struct FlushDenormals {
#if defined(__SSE__)
  const unsigned saved = __builtin_ia32_stmxcsr();
  FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

template <bool Small = (WARPENV_WORK_BYTES <= 65536)> struct Workspace {
  alignas(64) char bytes[WARPENV_WORK_BYTES];
};
template <> struct Workspace<false> {
  Workspace<true>* heap = new Workspace<true>;
  char* bytes = heap->bytes;
  ~Workspace() { delete heap; }
};

// The tables are copies, so that the compiler knows that no store changes a pointer in them.
template <class Job>
__attribute__((flatten, noinline)) static void for_tiles(const Data data, const Outputs outputs, const Call call,
                                                         int64_t begin, int64_t end, Job job) {
  Workspace<> work;
  for (int64_t number = begin; number < end; ++number) {
    Tile tile = tile_at(number, data, outputs, call, work.bytes);  // g++ keeps a const one in memory
    faults::begin_tile(tile.first);
    job(tile);
  }
}

static void run_share(const Data& data, const Outputs& outputs, const Call& call, int thread, int threads) {
  [[maybe_unused]] FlushDenormals flushed;
  int64_t tiles = (data.num_envs + WARPENV_TILE_SIZE - 1) / WARPENV_TILE_SIZE;
  auto run = [&](auto job) { for_tiles(data, outputs, call, tiles * thread / threads, tiles * (thread + 1) / threads, job); };
  if (call.flags & SAMPLE) return run([](const Tile& tile) { sample_actions(tile); });
  if (call.flags & STEP) {  // one bad action refuses the whole step, so that nothing is lost
    run([](const Tile& tile) { verify_actions(tile); });
    bool refused = false;
    if (threads > 1) {
#pragma omp barrier
      refused = data.fault->kind;
#pragma omp barrier
    } else refused = data.fault->kind;
    if (refused) return;
  }
  run([](const Tile& tile) { prefetch_outputs(tile), run_tile(tile); });
  faults::end_call(data.fault);
}

static void run(const Data& data, const Outputs& outputs, const Call& call, int threads) {
  if (threads == 1) return run_share(data, outputs, call, 0, 1);
#pragma omp parallel num_threads(threads)
  run_share(data, outputs, call, omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace warpenv

extern "C" __attribute__((externally_visible)) void warpenv_run(const warpenv::Data* data, const warpenv::Outputs* outputs,
                                                                const warpenv::Call* call, int threads) {
  warpenv::run(*data, *outputs, *call, threads);
}
