// On a CPU the members of a team are the lanes of a vectorised loop.
#pragma once
#include "warpenv/cpu/faults.cuh"

namespace warpenv {

// f(0) to f(count − 1), which do not depend on each other.
template <class F> WARPENV_FN void vectorised(int count, F f) {
#pragma GCC ivdep
  for (int i = 0; i < count; ++i) f(i);
}

// f(first, size) on consecutive chunks of 0 to count − 1. Where `count` is a constant that fits one chunk, a loop of
// this shape is gone early enough for the compiler to prove the indices in it, and drop their checks.
template <int Chunk, class F> WARPENV_FN void in_chunks(int count, F f) {
  for (int first = 0;; first += Chunk) {
    f(first, min(count - first, Chunk));
    if (count - first <= Chunk) return;
  }
}

struct Crew {
  static WARPENV_FN void barrier() {}

  // The items of a wide team's phase. Each has a slot in which to note a fault.
  template <class F> static WARPENV_FN void share(int count, F f) {
    in_chunks<faults::SLOTS>(count, [&](int first, int size) {
      vectorised(size, [&](int i) {
        faults::use_slot(i);
        f(first + i);
      });
    });
    faults::use_slot(0);
  }

  // The order of joins depends on `count` alone, not on the CPU's vector width.
  template <class T, class Term, class Join> static WARPENV_FN T reduce(int count, T identity, Term term, Join join) {
    constexpr int LANES = 16, CHUNK = 256;
    alignas(64) T lanes[LANES], terms[CHUNK];
    for (T& lane : lanes) lane = identity;
    in_chunks<CHUNK>(max(count, 0), [&](int first, int size) {
      const int whole = size / LANES * LANES;
      share(size, [&](int i) { terms[i] = term(first + i); });
      for (int start = 0; start < whole; start += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; ++lane) lanes[lane] = join(lanes[lane], terms[start + lane]);
      }
      for (int i = whole; i < size; ++i) identity = join(identity, terms[i]);
    });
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
