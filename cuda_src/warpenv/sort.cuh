// Stable sorting by a team, in linear time. Each member takes a chunk of consecutive items.
#pragma once
#include "warpenv/team.cuh"

namespace warpenv {

// Part of a scratch array, from `first` on.
template <class Space> struct Slice {
  Space space;
  int first;
  WARPENV_FN int& operator[](int i) const { return space[first + i]; }
};

// Sorts up to Capacity items, with SPACE ints of scratch.
template <int Capacity, class Space> struct Sorter {
  static constexpr int DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS;
  static constexpr int CHUNKS = Capacity < 256 * DIGITS ? Capacity / DIGITS + 1 : 256;
  static constexpr int SPACE = (DIGITS + 1) * CHUNKS;
  Team& team;
  Slice<Space> counts;  // (digits, chunks), then a subtotal for each chunk

  // place(i, position) for each item, with positions in order of digit_of(i) and then of i. Returns how many had digit 0.
  template <int Digits, class DigitOf, class Place> WARPENV_FN int distribute(int count, DigitOf digit_of, Place place) const {
    const int length = (count + CHUNKS - 1) / CHUNKS;
    const Slice<Space> subtotals{counts.space, counts.first + DIGITS * CHUNKS};
    team.each(Digits * CHUNKS, [&](int k) { counts[k] = 0; });
    team.each(CHUNKS, [&](int chunk) {
      for (int i = chunk * length; i < min(count, (chunk + 1) * length); ++i) ++counts[digit_of(i) * CHUNKS + chunk];
    });
    // Counts become first positions, by a prefix sum in stretches of `Digits`.
    team.each(CHUNKS, [&](int stretch) {
      int total = 0;
      for (int k = 0; k < Digits; ++k) total += counts[stretch * Digits + k];
      subtotals[stretch] = total;
    });
    team.each(CHUNKS, [&](int stretch) {
      int position = 0;
      for (int before = 0; before < stretch; ++before) position += subtotals[before];
      for (int k = stretch * Digits; k < (stretch + 1) * Digits; ++k) {
        int items = counts[k];
        counts[k] = position;
        position += items;
      }
    });
    team.each(CHUNKS, [&](int chunk) {
      for (int i = chunk * length; i < min(count, (chunk + 1) * length); ++i) place(i, counts[digit_of(i) * CHUNKS + chunk]++);
    });
    return counts[CHUNKS - 1];
  }

  // The numbers 0 to count − 1 in order of `codes`, which have `bits` bits. They end up in `order` or `spare`, which is returned.
  WARPENV_FN Slice<Space> sorted(int count, Slice<Space> codes, int bits, Slice<Space> order, Slice<Space> spare) const {
    team.each(count, [&](int i) { order[i] = i; });
    for (int shift = 0; shift < bits; shift += DIGIT_BITS) {
      distribute<DIGITS>(
          count, [&](int i) { return codes[order[i]] >> shift & DIGITS - 1; }, [&](int i, int position) { spare[position] = order[i]; });
      int filled = spare.first;
      spare.first = order.first, order.first = filled;
    }
    return order;
  }
};

}  // namespace warpenv
