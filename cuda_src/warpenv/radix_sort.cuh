// Stable sorting by a team, in linear time. Each member takes a chunk of consecutive items.
#pragma once
#include "warpenv/api/team.cuh"
#include "warpenv/api/views.cuh"

namespace warpenv {

// A stretch of scratch. Only a narrow team's has a stride, so code that is not inlined still vectorises.
struct Slice {
  Cursor<int> at;
  int size;

  WARPENV_FN int& operator[](Index index) const {
    int i = WARPENV_DEBUG ? at.site.checked(index, size) : index.value;  // only the framework indexes it
    return NARROW ? at[i] : at.first[i];
  }
  WARPENV_FN Slice part(int first, int count) const { return {{&(*this)[first], at.stride, at.site}, count}; }
};

// One pass of a radix sort of N items, with SPACE ints of scratch.
template <int N, int Digits> struct RadixPass {
  static constexpr int SHORTEST_CHUNK = Digits > 16 ? Digits : 16, MOST_CHUNKS = 256;
  static constexpr int CHUNK = N > SHORTEST_CHUNK * MOST_CHUNKS ? N / MOST_CHUNKS + 1 : SHORTEST_CHUNK;
  static constexpr int CHUNKS = (N + CHUNK - 1) / CHUNK, SPACE = (Digits + 1) * CHUNKS;
  const Slice space;  // counts by (digit, chunk), then a subtotal for each chunk

  // place(i, position) for each item, with positions in order of digit_of(i) and then of i.
  template <class DigitOf, class Place> WARPENV_FN void run(Team& team, DigitOf digit_of, Place place) const {
    const Slice counts = space.part(0, Digits * CHUNKS), subtotals = space.part(Digits * CHUNKS, CHUNKS);
    auto each_item = [&](auto visit) {
      team.each(CHUNKS, [&](int chunk) {
        for (int i = chunk * CHUNK; i < min(N, (chunk + 1) * CHUNK); ++i) visit(i, counts[digit_of(i) * CHUNKS + chunk]++);
      });
    };
    team.each(Digits * CHUNKS, [&](int k) { counts[k] = 0; });
    each_item([](int, int) {});
    // Counts become first positions, by a prefix sum in stretches of `Digits`.
    team.each(CHUNKS, [&](int stretch) {
      int total = 0;
      for (int k = 0; k < Digits; ++k) total += counts[stretch * Digits + k];
      subtotals[stretch] = total;
    });
    team.each(CHUNKS, [&](int stretch) {
      int position = 0;
      for (int before = 0; before < stretch; ++before) position += subtotals[before];
      WARPENV_NO_UNROLL
      for (int k = stretch * Digits; k < (stretch + 1) * Digits; ++k) {
        int items = counts[k];
        counts[k] = position;
        position += items;
      }
    });
    each_item(place);
  }
};

}  // namespace warpenv
