// On a GPU the threads that work on one tile: a warp, or a whole block.
#pragma once
#include "warpenv/api/platform.cuh"

namespace warpenv {

struct Crew {
  static constexpr int SIZE = WARPENV_TEAM_SIZE < 32 ? 32 : WARPENV_TEAM_SIZE;

  static WARPENV_FN int rank() { return threadIdx.x % SIZE; }

  static WARPENV_FN void barrier() {
    if constexpr (SIZE == 32) __syncwarp();
    else __syncthreads();
  }

  // Counting from 0 rather than from the rank keeps the number of rounds a constant, so that they unroll.
  template <class F> static WARPENV_FN void share(int count, F f) {
    for (int first = 0; first < count; first += SIZE)
      if (first + rank() < count) f(first + rank());
  }

  // `join` commutes, so the butterfly leaves every thread with the same bits.
  template <class T, class Term, class Join> static WARPENV_FN T reduce(int count, T total, Term term, Join join) {
    share(count, [&](int i) { total = join(total, term(i)); });
    WARPENV_UNROLL
    for (int distance = 16; distance > 0; distance /= 2) total = join(total, from_partner(total, distance));
    if constexpr (SIZE > 32) {
      T* of_warp = (T*)partial_results();
      if (rank() % 32 == 0) of_warp[rank() / 32] = total;
      __syncthreads();
      total = of_warp[0];
      for (int warp = 1; warp < SIZE / 32; ++warp) total = join(total, of_warp[warp]);
      __syncthreads();  // before the next reduction overwrites them
    }
    return total;
  }

 private:
  static WARPENV_FN void* partial_results() {
    __shared__ double results[2 * SIZE / 32];
    return results;
  }

  template <class T> static WARPENV_FN T from_partner(T value, int distance) {
    int words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    for (int& word : words) word = __shfl_xor_sync(~0u, word, distance);
    memcpy(&value, words, sizeof(T));
    return value;
  }
};

}  // namespace warpenv
