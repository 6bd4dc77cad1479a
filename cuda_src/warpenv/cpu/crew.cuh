// On a CPU the members of a team are the lanes of a vectorised loop.
#pragma once
#include "warpenv/api/platform.cuh"

namespace warpenv {

struct Crew {
  static WARPENV_FN void barrier() {}

  template <class F> static WARPENV_FN void share(int count, F f) {
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) f(i);
  }

  // The order of joins depends on `count` alone, not on the CPU's vector width.
  template <class T, class Term, class Join> static WARPENV_FN T reduce(int count, T identity, Term term, Join join) {
    constexpr int LANES = 16, CHUNK = 256;
    alignas(64) T lanes[LANES], terms[CHUNK];
    for (T& lane : lanes) lane = identity;
    for (int first = 0; first < count; first += CHUNK) {
      int size = min(count - first, CHUNK), whole = size / LANES * LANES;
      share(size, [&](int i) { terms[i] = term(first + i); });
      for (int start = 0; start < whole; start += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; ++lane) lanes[lane] = join(lanes[lane], terms[start + lane]);
      }
      for (int i = whole; i < size; ++i) identity = join(identity, terms[i]);
    }
    if (count < LANES) return identity;
    WARPENV_UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
      WARPENV_UNROLL
      for (int lane = 0; lane < half; ++lane) lanes[lane] = join(lanes[lane], lanes[lane + half]);
    }
    return join(lanes[0], identity);
  }
};

}  // namespace warpenv
