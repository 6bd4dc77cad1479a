// Just enough of CUDA to run a GPU build with one host thread for each GPU thread, a block at a time.
#include <pthread.h>
#include <stdint.h>

#include <thread>
#include <vector>

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

static thread_local struct { unsigned x; } threadIdx, blockIdx;
static pthread_barrier_t block_barrier, warp_barriers[32];
static int exchanged[1024];
struct __attribute__((aligned(16), may_alias)) uint4 { unsigned x, y, z, w; };

inline void __trap() { __builtin_trap(); }
inline void __syncthreads() { pthread_barrier_wait(&block_barrier); }
inline void __syncwarp() { pthread_barrier_wait(&warp_barriers[threadIdx.x / 32]); }

template <class Read> int exchange(int mine, Read read) {
  exchanged[threadIdx.x] = mine;
  __syncwarp();
  int result = read(exchanged + threadIdx.x / 32 * 32);
  __syncwarp();
  return result;
}
inline int __shfl_xor_sync(unsigned, int value, int distance) {
  return exchange(value, [=](int* warp) { return warp[threadIdx.x % 32 ^ distance]; });
}
inline int __shfl_sync(unsigned, int value, int lane) {
  return exchange(value, [=](int* warp) { return warp[lane]; });
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  return exchange(vote, [](int* warp) {
    unsigned votes = 0;
    for (int lane = 0; lane < 32; ++lane) votes |= unsigned(warp[lane]) << lane;
    return votes;
  });
}

template <class T, class Update> T atomically(T* target, Update update) {
  for (;;)
    if (T found = __atomic_load_n(target, __ATOMIC_RELAXED); __sync_bool_compare_and_swap(target, found, update(found))) return found;
}
inline int atomicAdd(int* target, int value) { return atomically(target, [=](int x) { return x + value; }); }
inline int atomicMin(int* target, int value) { return atomically(target, [=](int x) { return value < x ? value : x; }); }
inline int atomicMax(int* target, int value) { return atomically(target, [=](int x) { return value > x ? value : x; }); }
inline unsigned atomicOr(unsigned* target, unsigned bits) { return __sync_fetch_and_or(target, bits); }
inline unsigned atomicAnd(unsigned* target, unsigned bits) { return __sync_fetch_and_and(target, bits); }

template <class Kernel> void launch(int blocks, int threads, Kernel kernel) {
  pthread_barrier_init(&block_barrier, nullptr, threads);
  for (auto& barrier : warp_barriers) pthread_barrier_init(&barrier, nullptr, 32);
  std::vector<std::thread> crew;
  for (int thread = 0; thread < threads; ++thread)
    crew.emplace_back([=] {
      threadIdx.x = thread;
      for (blockIdx.x = 0; blockIdx.x < unsigned(blocks); ++blockIdx.x) kernel(), __syncthreads();
    });
  for (auto& member : crew) member.join();
}
